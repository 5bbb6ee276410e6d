# These are built as a user's programs are: with the public headers alone.
add_executable(atlas-builder-tests BuilderTest.cpp)
target_link_libraries(atlas-builder-tests
  PRIVATE Atlas::Compiler Atlas::Runtime GTest::gtest_main)
add_test(NAME builder COMMAND atlas-builder-tests)

add_executable(builder-example ${PROJECT_SOURCE_DIR}/examples/builder.cpp)
target_link_libraries(builder-example PRIVATE Atlas::Compiler Atlas::Runtime)
add_test(NAME builder-example COMMAND builder-example)
set_tests_properties(builder-example PROPERTIES PASS_REGULAR_EXPRESSION
  "^y = 2.00 -1.00 x [+-]0.00 x.2 \\+3.00 x.3\n$")
