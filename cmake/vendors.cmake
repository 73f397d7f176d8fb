# The Ascend and Kunlun back ends: modules that lie beside librowkit.so and load on demand.
set(ROWKIT_KUNLUN_SDK "" CACHE STRING
  "Folders that hold Kunlun's XRE and XDNN. If set, the Kunlun back end is built")

set(ROWKIT_BACKENDS ${PROJECT_SOURCE_DIR}/src/backends)

add_library(rowkit_vendor STATIC
  ${ROWKIT_BACKENDS}/vendor/arithmetic.cpp
  ${ROWKIT_BACKENDS}/vendor/backend.cpp
  ${ROWKIT_BACKENDS}/vendor/gather.cpp
  ${ROWKIT_BACKENDS}/vendor/layouts.cpp
  ${ROWKIT_BACKENDS}/vendor/scatter_add.cpp)
target_include_directories(rowkit_vendor PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(rowkit_vendor PUBLIC rowkit rowkit_warnings)

# The tests build these against their fake SDK too.
set(ROWKIT_KUNLUN_SOURCES ${ROWKIT_BACKENDS}/kunlun/kunlun.cpp ${ROWKIT_BACKENDS}/kunlun/runner.cpp)

function(rowkit_add_vendor_module name)
  add_library(${name} MODULE ${ARGN})
  target_link_libraries(${name} PRIVATE rowkit_vendor)
endfunction()

rowkit_add_vendor_module(rowkit_ascend
  ${ROWKIT_BACKENDS}/ascend/ascend.cpp
  ${ROWKIT_BACKENDS}/ascend/cann.cpp
  ${ROWKIT_BACKENDS}/ascend/runner.cpp)
target_link_libraries(rowkit_ascend PRIVATE ${CMAKE_DL_LIBS})

if(ROWKIT_KUNLUN_SDK)
  set(within_sdk PATHS ${ROWKIT_KUNLUN_SDK} NO_DEFAULT_PATH NO_CACHE REQUIRED)
  find_path(xre_headers xpu/runtime.h PATH_SUFFIXES include ${within_sdk})
  find_path(xdnn_headers xpu/xdnn.h PATH_SUFFIXES include ${within_sdk})
  find_library(xre_library xpurt PATH_SUFFIXES so lib lib64 ${within_sdk})
  find_library(xdnn_library xpuapi PATH_SUFFIXES so lib lib64 ${within_sdk})
  rowkit_add_vendor_module(rowkit_kunlun ${ROWKIT_KUNLUN_SOURCES})
  target_include_directories(rowkit_kunlun SYSTEM PRIVATE ${xre_headers} ${xdnn_headers})
  target_link_libraries(rowkit_kunlun PRIVATE ${xdnn_library} ${xre_library})
endif()
