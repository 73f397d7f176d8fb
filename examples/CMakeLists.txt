add_executable(train_table train_table.cpp)
target_link_libraries(train_table PRIVATE rowkit::rowkit rowkit_warnings)

add_test(NAME example.train_table COMMAND train_table)
set_tests_properties(example.train_table PROPERTIES LABELS example)
