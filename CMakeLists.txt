cmake_minimum_required(VERSION 3.22...3.25)

file(STRINGS pyproject.toml version REGEX "^version = ")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version}")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS pyproject.toml)
project(rowkit VERSION ${version} LANGUAGES C CXX)

if(CMAKE_CXX_COMPILER_ID STREQUAL Clang AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 16)
  message(FATAL_ERROR "rowkit needs GCC, or Clang 16 or later; found ${CMAKE_CXX_COMPILER_VERSION}")
endif()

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
# An installed file finds librowkit.so beside it, and other libraries where the build found them.
set(CMAKE_INSTALL_RPATH $ORIGIN)
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)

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
include(cmake/install.cmake)
if(ROWKIT_TESTS)
  enable_testing()
  add_subdirectory(tests/cpp)
  add_subdirectory(examples)
endif()
