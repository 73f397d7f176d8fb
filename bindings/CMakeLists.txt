find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_core NOMINSIZE NB_SUPPRESS_WARNINGS
  arguments.cpp
  arrays.cpp
  containers.cpp
  device_array.cpp
  dlpack.cpp
  exchange.cpp
  module.cpp
  numpy.cpp
  operators.cpp
  optim.cpp
  optim_options.cpp
  pooled.cpp
  registry.cpp
  remote.cpp
  runtime.cpp
  table_grads.cpp)
target_include_directories(_core PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(_core PRIVATE rowkit Python::NumPy ${CMAKE_DL_LIBS} rowkit_warnings)
target_compile_definitions(_core PRIVATE ROWKIT_VERSION="${PROJECT_VERSION}")
