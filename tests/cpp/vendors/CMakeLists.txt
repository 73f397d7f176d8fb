# Fakes of the vendors' libraries, and the Ascend and Kunlun back ends on them. None is installed.

function(rowkit_add_fake name)
  add_library(${name} SHARED ${ARGN})
  target_include_directories(${name} PUBLIC .. fakes ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(${name} PRIVATE rowkit_warnings)
  # GCC 12's LeakSanitizer can crash on the dynamic thread-local storage of a loaded library.
  target_compile_options(${name} PRIVATE -ftls-model=initial-exec)
endfunction()

rowkit_add_fake(fake_device fakes/arithmetic.cpp fakes/device.cpp ../support/numbers.cpp)
target_compile_options(fake_device PRIVATE -O2 -ffp-contract=off -fno-semantic-interposition)
# The long loops. Each view that they follow has been checked against its allocation.
set_source_files_properties(fakes/arithmetic.cpp ../support/numbers.cpp PROPERTIES
  COMPILE_OPTIONS -fno-sanitize=all)
rowkit_add_fake(ascendcl fakes/acl.cpp)
rowkit_add_fake(opapi fakes/aclnn.cpp)
rowkit_add_fake(xpurt fakes/xre.cpp)
rowkit_add_fake(xpuapi fakes/xdnn.cpp)
foreach(library ascendcl opapi xpurt xpuapi)
  target_link_libraries(${library} PUBLIC fake_device)
  target_compile_options(${library} PRIVATE -O0)
endforeach()
target_link_libraries(opapi PRIVATE ascendcl)

# Lays out a CANN installation in a folder. Its libraries other than the runtime are all `fake`.
function(rowkit_fake_cann folder fake)
  set(here ${CMAKE_CURRENT_BINARY_DIR})
  file(MAKE_DIRECTORY ${here}/${folder})
  file(CREATE_LINK ${here}/libascendcl.so ${here}/${folder}/libascendcl.so SYMBOLIC)
  foreach(name nnopbase ${ARGN})
    file(CREATE_LINK ${here}/lib${fake}.so ${here}/${folder}/lib${name}.so SYMBOLIC)
  endforeach()
endfunction()
rowkit_fake_cann(cann8 opapi opapi)
rowkit_fake_cann(cann9 opapi opapi_math opapi_nn)
rowkit_fake_cann(cann_without_operators ascendcl opapi)

add_library(kunlun_on_fakes MODULE ${ROWKIT_KUNLUN_SOURCES})
target_link_libraries(kunlun_on_fakes PRIVATE rowkit_vendor xpuapi xpurt)

# Only has to compile: the SDKs that have renamed `gather`.
add_library(kunlun_on_newer_sdk OBJECT ${ROWKIT_BACKENDS}/kunlun/kunlun.cpp)
target_link_libraries(kunlun_on_newer_sdk PRIVATE rowkit_vendor xpuapi)
target_compile_definitions(kunlun_on_newer_sdk PRIVATE FAKE_GATHER=paddle_gather)
target_compile_options(kunlun_on_newer_sdk PRIVATE -O0)
set_target_properties(kunlun_on_newer_sdk PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

# What the Python tests load.
add_custom_target(rowkit_fakes DEPENDS kunlun_on_fakes opapi)

rowkit_add_test_program(rowkit_vendor_tests fakes_test.cpp vendor_test.cpp)
target_link_libraries(rowkit_vendor_tests PRIVATE fake_device GTest::gtest_main)
target_compile_definitions(rowkit_vendor_tests PRIVATE
  ASCEND_BACKEND="$<TARGET_FILE:rowkit_ascend>"
  KUNLUN_BACKEND="$<TARGET_FILE:kunlun_on_fakes>")
add_dependencies(rowkit_vendor_tests rowkit_ascend rowkit_fakes)

rowkit_add_conformance_test(ascend rowkit_ascend)
rowkit_add_conformance_test(kunlun kunlun_on_fakes)
rowkit_add_test(vendor.ascend ascend rowkit_vendor_tests --gtest_filter=*/ascend)
rowkit_add_test(vendor.kunlun kunlun rowkit_vendor_tests --gtest_filter=*/kunlun)
rowkit_add_test(vendor.fakes core rowkit_vendor_tests --gtest_filter=Fake*)
set_property(TEST conformance.ascend vendor.ascend APPEND PROPERTY ENVIRONMENT_MODIFICATION
  "LD_LIBRARY_PATH=path_list_prepend:${CMAKE_CURRENT_BINARY_DIR}/cann8")
