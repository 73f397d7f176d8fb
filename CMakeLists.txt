cmake_minimum_required(VERSION 3.22)
project(rowkit VERSION 0.1.0 LANGUAGES C CXX)

option(ROWKIT_TESTS "Build the C++ tests and examples" OFF)
option(ROWKIT_PYTHON "Build the Python extension" OFF)
option(ROWKIT_CUDA "Build the CUDA back end if nvcc is found" ON)
option(ROWKIT_WERROR "Treat warnings as errors" OFF)
set(ROWKIT_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

include(cmake/dependencies.cmake)

if(ROWKIT_SANITIZE)
  add_compile_options(-fsanitize=${ROWKIT_SANITIZE} -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${ROWKIT_SANITIZE})
endif()

add_library(rowkit_warnings INTERFACE)
target_compile_options(rowkit_warnings INTERFACE
  -Wall -Wextra -Wshadow -Wno-psabi $<$<BOOL:${ROWKIT_WERROR}>:-Werror>)

add_subdirectory(src)
include(cmake/vendors.cmake)
if(ROWKIT_PYTHON)
  add_subdirectory(bindings)
endif()
if(ROWKIT_TESTS)
  enable_testing()
  add_subdirectory(tests/cpp)
  add_subdirectory(examples)
endif()
