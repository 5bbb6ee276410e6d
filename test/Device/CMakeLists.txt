# These tests include no MLIR, so they take the source folder alone.
add_executable(atlas-device-tests DeviceTest.cpp)
target_include_directories(atlas-device-tests PRIVATE ${PROJECT_SOURCE_DIR})
target_include_directories(atlas-device-tests SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
target_link_libraries(atlas-device-tests
  PRIVATE $<LINK_ONLY:AtlasDevice> GTest::gtest_main)
add_test(NAME device COMMAND atlas-device-tests)
