# These tests include no MLIR, so they take the source folder alone.
add_executable(atlas-support-tests ExprTest.cpp ExprRandomTest.cpp)
target_include_directories(atlas-support-tests PRIVATE ${PROJECT_SOURCE_DIR})
target_include_directories(atlas-support-tests SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
target_link_libraries(atlas-support-tests
  PRIVATE $<LINK_ONLY:AtlasSupport> GTest::gtest_main)
add_test(NAME support COMMAND atlas-support-tests)
