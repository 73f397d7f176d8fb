# The module that reaches table servers, and the server. Only these two link gRPC.
option(ROWKIT_REMOTE "Build the remote module and rowkit-serve if gRPC is found" ON)
if(NOT ROWKIT_REMOTE)
  return()
endif()

# gRPC's CMake package would also want protobuf and its compiler, which nothing here uses.
find_package(PkgConfig QUIET)
if(PkgConfig_FOUND)
  pkg_check_modules(GRPC QUIET IMPORTED_TARGET grpc++>=1.51)
endif()
find_package(nlohmann_json 3 QUIET)
find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_reader.hpp)
if(NOT (GRPC_FOUND AND nlohmann_json_FOUND AND PROTOZERO_INCLUDE_DIR))
  message(STATUS "No remote module or rowkit-serve; they need libgrpc++-dev, libprotozero-dev "
    "and nlohmann-json3-dev")
  return()
endif()

# What reads bytes from outside, apart from gRPC so that the tests can fuzz it.
add_library(rowkit_remote_formats STATIC messages.cpp safetensors.cpp)
target_include_directories(rowkit_remote_formats
  PUBLIC ${PROJECT_SOURCE_DIR}/src
  PRIVATE ${PROTOZERO_INCLUDE_DIR})
target_link_libraries(rowkit_remote_formats
  PUBLIC rowkit rowkit_warnings
  PRIVATE nlohmann_json::nlohmann_json)

add_library(rowkit_remote MODULE client.cpp)
target_link_options(rowkit_remote PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

add_executable(rowkit-serve main.cpp mapped_file.cpp server.cpp service.cpp)

foreach(target IN ITEMS rowkit_remote rowkit-serve)
  target_link_libraries(${target} PRIVATE rowkit_remote_formats PkgConfig::GRPC)
  target_link_options(${target} PRIVATE LINKER:--as-needed)
  # Abseil's inline code in gRPC's headers must match the library, which is a release build.
  target_compile_definitions(${target} PRIVATE NDEBUG)
endforeach()
