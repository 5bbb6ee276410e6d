# The suite finds the tools on PATH, so that it also runs against a bundle.
find_package(Python3 REQUIRED COMPONENTS Interpreter)
add_test(NAME numeric
  COMMAND Python3::Interpreter -m pytest --quiet --numprocesses auto
    -p no:cacheprovider ${CMAKE_CURRENT_SOURCE_DIR})
set_tests_properties(numeric PROPERTIES
  RUN_SERIAL ON
  TIMEOUT 3600
  ENVIRONMENT_MODIFICATION PATH=path_list_prepend:${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
