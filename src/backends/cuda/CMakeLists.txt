# The host emulation under tests/ builds these same files, all but sort.cu.
set(host_sources backend.cpp faults.cpp runtime.cpp)
set(kernels
  distinct find_keys gather long_runs map pool pool_dots reduce row_grads runs screen update upload)
list(TRANSFORM kernels APPEND .cu OUTPUT_VARIABLE kernel_sources)
add_library(rowkit_cuda_sources INTERFACE)
set_target_properties(rowkit_cuda_sources PROPERTIES FILES "${host_sources};${kernel_sources}")

if(ROWKIT_CUDA)
  find_package(CUDAToolkit 12 QUIET)
endif()
if(NOT ROWKIT_CUDA OR NOT CUDAToolkit_FOUND OR NOT CUDAToolkit_NVCC_EXECUTABLE)
  message(STATUS "The CUDA back end is not built")
  return()
endif()

# The kernels use nothing newer than sm_80, so one PTX serves every target and nvcc's slow front
# end runs once. Without fused multiply-adds, every path gives the same bits for the same values.
set(nvcc_flags -std=c++20 -O3 -DNDEBUG --expt-relaxed-constexpr --fmad=false
  -gencode=arch=compute_80,code=[sm_80,sm_90,compute_80]
  -ccbin=${CMAKE_CXX_COMPILER} -Xcompiler=-fPIC,-fvisibility-inlines-hidden
  -I${PROJECT_SOURCE_DIR}/include -I${PROJECT_SOURCE_DIR}/src)
if(ROWKIT_WERROR)
  list(APPEND nvcc_flags -Werror=all-warnings)
endif()

# A command of our own, since CMake before 3.25.2 cannot ask nvcc for C++20.
set(objects)
foreach(name IN LISTS kernels ITEMS sort)
  set(checks -Xptxas=--warn-on-spills)
  if(ROWKIT_TESTS)
    list(APPEND checks --keep)  # A test reads the PTX.
  endif()
  add_custom_command(OUTPUT ${name}.o
    COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} ${nvcc_flags} ${checks} -MD -MF ${name}.d
      -c ${CMAKE_CURRENT_SOURCE_DIR}/${name}.cu -o ${CMAKE_CURRENT_BINARY_DIR}/${name}.o
    DEPENDS ${name}.cu
    DEPFILE ${name}.d
    COMMENT "Building CUDA object ${name}.o"
    VERBATIM)
  list(APPEND objects ${CMAKE_CURRENT_BINARY_DIR}/${name}.o)
endforeach()

# The runtime is linked in and hidden, so it cannot be mixed up with a framework's own copy.
add_library(rowkit_cuda MODULE ${host_sources} ${objects})
target_include_directories(rowkit_cuda PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(rowkit_cuda PRIVATE rowkit CUDA::cudart_static rowkit_warnings)
target_link_options(rowkit_cuda PRIVATE -Wl,--exclude-libs,ALL -Wl,-Bsymbolic)
