# Defines hwy::hwy and pthreadpool: the system's if it has them, else a download pinned by hash.
include(FetchContent)
find_package(Threads REQUIRED)

set(ROWKIT_MIRROR https://github.com CACHE STRING "Where missing dependencies are downloaded from")

# FetchContent could download too, but its error would not say which package to install.
function(rowkit_download_archive url archive sha256 problem)
  if(FETCHCONTENT_FULLY_DISCONNECTED)
    set(${problem} "downloads are off" PARENT_SCOPE)
    return()
  endif()
  file(DOWNLOAD ${url} ${archive}.part STATUS status INACTIVITY_TIMEOUT 60)
  list(POP_FRONT status failed)
  if(failed)
    set(${problem} "its download failed with ${status}" PARENT_SCOPE)
    return()
  endif()
  file(SHA256 ${archive}.part received)
  if(received STREQUAL sha256)
    file(RENAME ${archive}.part ${archive})
  else()
    set(${problem} "its download has the wrong hash" PARENT_SCOPE)
  endif()
endfunction()

function(rowkit_download name debian_package path sha256)
  cmake_path(GET path FILENAME file)
  set(archive ${PROJECT_BINARY_DIR}/downloads/${name}-${file})
  string(TOUPPER FETCHCONTENT_SOURCE_DIR_${name} given_source)
  if(NOT EXISTS ${archive} AND NOT ${given_source})
    message(STATUS "Downloading ${name}; to avoid that, install ${debian_package}")
    rowkit_download_archive(${ROWKIT_MIRROR}/${path} ${archive} ${sha256} problem)
    if(NOT EXISTS ${archive})
      message(FATAL_ERROR "${name} is missing, and ${problem}. "
        "Install ${debian_package} (Debian, Ubuntu) or its equivalent, and build again.")
    endif()
  endif()
  FetchContent_Declare(${name} URL ${archive} URL_HASH SHA256=${sha256})
  FetchContent_MakeAvailable(${name})
endfunction()

find_package(hwy 1.0.3 CONFIG QUIET)
if(NOT hwy_FOUND)
  foreach(part CONTRIB EXAMPLES INSTALL TESTS)
    set(HWY_ENABLE_${part} OFF CACHE BOOL "")
  endforeach()
  rowkit_download(Highway libhwy-dev google/highway/archive/refs/tags/1.3.0.tar.gz
    07b3c1ba2c1096878a85a31a5b9b3757427af963b1141ca904db2f9f4afe0bc2)
  if(NOT TARGET hwy::hwy)
    add_library(hwy::hwy ALIAS hwy)
  endif()
endif()

find_library(PTHREADPOOL_LIBRARY pthreadpool)
find_path(PTHREADPOOL_INCLUDE_DIR pthreadpool.h)
if(PTHREADPOOL_LIBRARY AND PTHREADPOOL_INCLUDE_DIR)
  add_library(pthreadpool UNKNOWN IMPORTED)
  set_target_properties(pthreadpool PROPERTIES
    IMPORTED_LOCATION ${PTHREADPOOL_LIBRARY}
    INTERFACE_INCLUDE_DIRECTORIES ${PTHREADPOOL_INCLUDE_DIR})
else()
  foreach(part FXDIV_BUILD_BENCHMARKS FXDIV_BUILD_TESTS PTHREADPOOL_BUILD_BENCHMARKS
      PTHREADPOOL_BUILD_TESTS)
    set(${part} OFF CACHE BOOL "")
  endforeach()
  # pthreadpool would otherwise clone the newest FXdiv.
  rowkit_download(FXdiv libpthreadpool-dev
    Maratyszcza/FXdiv/archive/63058eff77e11aa15bf531df5dd34395ec3017c8.zip
    3d7b0e9c4c658a84376a1086126be02f9b7f753caa95e009d9ac38d11da444db)
  FetchContent_GetProperties(FXdiv SOURCE_DIR FXDIV_SOURCE_DIR)
  rowkit_download(pthreadpool libpthreadpool-dev
    google/pthreadpool/archive/15a6644ba1c45f1acc16ac1e883efc3e56c6bed2.zip
    9b9fb1179b71021c0c048504eab636424c58e9c8374404754ece6d7cd90f26d4)
endif()
