# Defines hwy::hwy and pthreadpool: the system's if it has them, else a download pinned by hash.
include(FetchContent)
find_package(Threads REQUIRED)

function(rowkit_download name debian_package url sha256)
  message(STATUS "Downloading ${name}; to avoid that, install ${debian_package}")
  FetchContent_Declare(${name} URL ${url} URL_HASH SHA256=${sha256})
  FetchContent_MakeAvailable(${name})
endfunction()

find_package(hwy 1.0.3 CONFIG QUIET)
if(NOT hwy_FOUND)
  foreach(part CONTRIB EXAMPLES INSTALL TESTS)
    set(HWY_ENABLE_${part} OFF CACHE BOOL "")
  endforeach()
  rowkit_download(highway libhwy-dev
    https://github.com/google/highway/archive/refs/tags/1.3.0.tar.gz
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
  set(PTHREADPOOL_BUILD_TESTS OFF CACHE BOOL "")
  set(PTHREADPOOL_BUILD_BENCHMARKS OFF CACHE BOOL "")
  rowkit_download(pthreadpool libpthreadpool-dev
    https://github.com/google/pthreadpool/archive/15a6644ba1c45f1acc16ac1e883efc3e56c6bed2.zip
    9b9fb1179b71021c0c048504eab636424c58e9c8374404754ece6d7cd90f26d4)
endif()
