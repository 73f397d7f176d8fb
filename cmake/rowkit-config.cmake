include(${CMAKE_CURRENT_LIST_DIR}/rowkit-targets.cmake)
