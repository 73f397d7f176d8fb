# The back end's own sources, built for the host against an emulation of CUDA. This needs no nvcc.
set(backend ${PROJECT_SOURCE_DIR}/src/backends/cuda)
get_target_property(sources rowkit_cuda_sources FILES)
list(TRANSFORM sources PREPEND ${backend}/)
set_source_files_properties(${sources} PROPERTIES LANGUAGE CXX)
set_source_files_properties(emulation/fiber.cpp PROPERTIES
  COMPILE_OPTIONS "-fno-sanitize=all;-fcf-protection=none")

add_library(rowkit_cuda_emulated SHARED ${sources}
  emulation/exact_memory.cpp
  emulation/fiber.cpp
  emulation/grid.cpp
  emulation/runtime.cpp
  emulation/sort.cpp)
target_include_directories(rowkit_cuda_emulated PUBLIC emulation/include)
target_link_libraries(rowkit_cuda_emulated PRIVATE rowkit_test_settings)
target_compile_options(rowkit_cuda_emulated
  # GCC does not know `#pragma unroll`, and Clang warns where it cannot obey.
  PUBLIC -Wno-unknown-pragmas $<$<CXX_COMPILER_ID:Clang>:-Wno-pass-failed>
  PRIVATE -O1 -ffp-contract=off -fno-strict-aliasing -fno-semantic-interposition)
# PyTorch brings the real runtime, with the same names.
target_link_options(rowkit_cuda_emulated PRIVATE -Wl,-Bsymbolic-functions)
rowkit_add_conformance_test(cuda rowkit_cuda_emulated)

rowkit_add_test_program(rowkit_cuda_tests async_test.cpp harness_test.cpp limits_test.cpp)
target_link_libraries(rowkit_cuda_tests PRIVATE rowkit_cuda_emulated GTest::gtest_main)
target_compile_definitions(rowkit_cuda_tests PRIVATE
  EMULATED_BACKEND="$<TARGET_FILE:rowkit_cuda_emulated>")
rowkit_add_test(cuda.emulated_host_side cuda rowkit_cuda_tests)

# What needs nvcc or a GPU is reported as skipped where that is missing.
if(TARGET rowkit_cuda)
  add_test(NAME cuda.ptx COMMAND ${CMAKE_COMMAND} -DFOLDER=$<TARGET_PROPERTY:rowkit_cuda,BINARY_DIR>
    -P ${CMAKE_CURRENT_SOURCE_DIR}/check_ptx.cmake)
  rowkit_add_conformance_test(gpu rowkit_cuda)
else()
  foreach(name cuda.ptx conformance.gpu)
    add_test(NAME ${name} COMMAND ${CMAKE_COMMAND} -E echo "the CUDA back end is not built")
  endforeach()
endif()
set_tests_properties(cuda.ptx PROPERTIES LABELS cuda SKIP_REGULAR_EXPRESSION "is not built")
set_tests_properties(conformance.gpu PROPERTIES
  LABELS gpu SKIP_REGULAR_EXPRESSION "is not built;finding a CUDA driver and device failed")
