if(NOT TARGET rowkit-serve)
  return()
endif()

rowkit_add_test_program(rowkit_remote_tests formats_test.cpp remote_table_test.cpp)
target_link_libraries(rowkit_remote_tests PRIVATE rowkit_remote_formats GTest::gtest_main)
target_compile_definitions(rowkit_remote_tests PRIVATE
  ROWKIT_SERVE="$<TARGET_FILE:rowkit-serve>"
  TEST_BACKEND="$<TARGET_FILE:rowkit_test_backend>")
add_dependencies(rowkit_remote_tests rowkit-serve rowkit_remote rowkit_test_backend)
rowkit_add_test(remote remote rowkit_remote_tests)
