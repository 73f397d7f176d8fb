# What is installed: the Python package's binaries under ROWKIT_PYTHON, else the CMake package.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# librowkit.so looks for these in its own folder.
set(modules)
foreach(module IN ITEMS rowkit_ascend rowkit_cuda rowkit_kunlun rowkit_remote)
  if(TARGET ${module})
    list(APPEND modules ${module})
  endif()
endforeach()
set_target_properties(${modules} PROPERTIES LIBRARY_OUTPUT_DIRECTORY $<TARGET_FILE_DIR:rowkit>)

# Before 1.0, each minor version has its own ABI. The name is the same in every kind of build, or a
# back end from one would load a second copy of the library into a process that has another.
set_target_properties(rowkit PROPERTIES SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

if(ROWKIT_PYTHON)
  install(TARGETS _core rowkit ${modules}
    LIBRARY DESTINATION rowkit COMPONENT python NAMELINK_SKIP)
  if(TARGET rowkit-serve)
    install(TARGETS rowkit-serve DESTINATION rowkit COMPONENT python)
  endif()
  install(FILES src/remote/table_v1.proto DESTINATION rowkit COMPONENT python)
  return()
endif()

write_basic_package_version_file(rowkit-config-version.cmake COMPATIBILITY SameMinorVersion)

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/rowkit)
install(TARGETS rowkit EXPORT rowkit INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS ${modules} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
if(TARGET rowkit-serve)
  file(RELATIVE_PATH to_libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  set_target_properties(rowkit-serve PROPERTIES INSTALL_RPATH $ORIGIN/${to_libraries})
  install(TARGETS rowkit-serve)
endif()
install(FILES src/remote/table_v1.proto DESTINATION ${CMAKE_INSTALL_DATADIR}/rowkit)
install(DIRECTORY include/rowkit TYPE INCLUDE)
install(EXPORT rowkit NAMESPACE rowkit:: FILE rowkit-targets.cmake DESTINATION ${package})
install(FILES cmake/rowkit-config.cmake ${PROJECT_BINARY_DIR}/rowkit-config-version.cmake
  DESTINATION ${package})
install(FILES LICENSE TYPE DOC)
