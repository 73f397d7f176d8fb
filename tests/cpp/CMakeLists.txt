find_package(GTest REQUIRED)
find_package(Threads REQUIRED)

add_library(rowkit_test_settings INTERFACE)
target_include_directories(rowkit_test_settings INTERFACE . ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(rowkit_test_settings INTERFACE rowkit::rowkit rowkit_warnings)

# The reference and the test device hold the long loops, so they are optimised in every build.
add_library(rowkit_test_support STATIC
  support/array.cpp
  support/expect.cpp
  support/numbers.cpp
  support/placed.cpp
  support/random.cpp
  support/reference.cpp
  support/reference_optimizer.cpp
  support/reference_pooled.cpp)
target_link_libraries(rowkit_test_support PUBLIC rowkit_test_settings GTest::gtest Threads::Threads)
target_compile_options(rowkit_test_support PRIVATE -O2 -ffp-contract=off)

add_library(rowkit_test_backend MODULE test_backend/backend.cpp test_backend/kernels.cpp)
target_link_libraries(rowkit_test_backend PRIVATE rowkit_test_settings)
target_compile_options(rowkit_test_backend PRIVATE -O2)

add_library(rowkit_stale_backend MODULE test_backend/stale_backend.cpp)
target_link_libraries(rowkit_stale_backend PRIVATE rowkit_test_settings)

add_library(rowkit_thread_per_task_pool OBJECT EXCLUDE_FROM_ALL support/thread_per_task_pool.cpp)
target_link_libraries(rowkit_thread_per_task_pool PRIVATE rowkit_warnings)

# Optimising a test's body costs far more time than it saves.
function(rowkit_add_test_program name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE rowkit_test_support)
  target_compile_options(${name} PRIVATE -O0)
  if(ROWKIT_SANITIZE MATCHES thread)
    target_link_libraries(${name} PRIVATE rowkit_thread_per_task_pool)
  endif()
endfunction()

function(rowkit_add_test name label)
  add_test(NAME ${name} COMMAND ${ARGN} --gtest_brief=1)
  # Some tests ask for more memory than there is, and expect an error.
  set_tests_properties(${name} PROPERTIES
    LABELS ${label}
    TIMEOUT 900
    ENVIRONMENT_MODIFICATION "ASAN_OPTIONS=string_append::allocator_may_return_null=1")
endfunction()

rowkit_add_test_program(rowkit_conformance
  conformance/binary_test.cpp
  conformance/conformance.cpp
  conformance/errors_test.cpp
  conformance/features_test.cpp
  conformance/finite_difference_test.cpp
  conformance/known_faults_test.cpp
  conformance/lookup_grad_test.cpp
  conformance/lookup_test.cpp
  conformance/main.cpp
  conformance/optimizer_state_test.cpp
  conformance/optimizer_test.cpp
  conformance/out_test.cpp
  conformance/pooled_test.cpp
  conformance/rounding_test.cpp
  conformance/routing_test.cpp
  conformance/run_op_test.cpp
  conformance/streaming_test.cpp
  conformance/strides_test.cpp
  conformance/sum_test.cpp
  conformance/table_grad_test.cpp
  conformance/tile_test.cpp)

# Runs the conformance suite on the back end that a MODULE target builds: `ctest -L <label>`.
function(rowkit_add_conformance_test label module)
  rowkit_add_test(conformance.${label} ${label}
    rowkit_conformance --backend=$<TARGET_FILE:${module}>)
endfunction()

rowkit_add_test(conformance.cpu cpu rowkit_conformance)
rowkit_add_conformance_test(test_device rowkit_test_backend)

rowkit_add_test_program(rowkit_core_tests
  core/backend_test.cpp
  core/cache_test.cpp
  core/reference_test.cpp
  core/registry_test.cpp
  core/tensor_test.cpp
  core/threads_test.cpp)
target_link_libraries(rowkit_core_tests PRIVATE GTest::gtest_main)
target_compile_definitions(rowkit_core_tests PRIVATE
  ROWKIT_LIBRARY="$<TARGET_FILE:rowkit::rowkit>"
  STALE_BACKEND="$<TARGET_FILE:rowkit_stale_backend>"
  TEST_BACKEND="$<TARGET_FILE:rowkit_test_backend>")
add_dependencies(rowkit_core_tests rowkit_stale_backend rowkit_test_backend)
rowkit_add_test(core core rowkit_core_tests)

add_subdirectory(cuda)
add_subdirectory(remote)
add_subdirectory(vendors)
