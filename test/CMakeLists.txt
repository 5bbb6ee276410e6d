# docs/testing.md describes the suites.

find_package(GTest REQUIRED)
find_package(Python3 REQUIRED COMPONENTS Interpreter)

# scripts/test sums the JUnit reports in this folder.
set(reports ${CMAKE_CURRENT_BINARY_DIR}/reports)

# atlas_add_pytest(FOLDER [ARGUMENT...])
#
# A suite finds the tools on PATH, so that it also runs against a bundle.
function(atlas_add_pytest folder)
  add_test(NAME ${folder}
    COMMAND Python3::Interpreter -m pytest --quiet --numprocesses auto
      -p no:cacheprovider --junitxml ${reports}/${folder}.xml ${ARGN}
      ${CMAKE_CURRENT_SOURCE_DIR}/${folder})
  set_tests_properties(${folder} PROPERTIES RUN_SERIAL ON TIMEOUT 3600
    ENVIRONMENT_MODIFICATION
    "PATH=path_list_prepend:${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")
endfunction()

add_subdirectory(Fuzz)
if(ATLAS_FUZZ)
  return()
endif()

add_subdirectory(StandIn)
add_subdirectory(Runtime)
if(NOT ATLAS_BUILD_COMPILER)
  return()
endif()
add_subdirectory(Builder)
add_subdirectory(Device)
add_subdirectory(Support)
add_subdirectory(walkthrough)

# Every .mlir and .test file below this folder.
find_program(ATLAS_LIT lit REQUIRED)
find_path(ATLAS_FILECHECK_DIR FileCheck REQUIRED
  HINTS ${LLVM_TOOLS_BINARY_DIR} ${LLVM_INSTALL_PREFIX}/libexec/llvm)
add_test(NAME lit COMMAND ${ATLAS_LIT} --succinct --verbose --no-progress-bar
  --path ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} --path ${ATLAS_FILECHECK_DIR}
  --xunit-xml-output ${reports}/lit.xml
  --param output=${CMAKE_CURRENT_BINARY_DIR}/lit ${CMAKE_CURRENT_SOURCE_DIR})

atlas_add_pytest(applications --numprocesses 0)
atlas_add_pytest(docs)
atlas_add_pytest(install)
atlas_add_pytest(numeric)
atlas_add_pytest(scripts)
atlas_add_pytest(walkthrough --numprocesses 0)
atlas_add_pytest(workloads)
atlas_add_pytest(models --numprocesses 0)

add_test(NAME pytorch COMMAND ${PROJECT_SOURCE_DIR}/scripts/test-pytorch
  --junitxml ${reports}/pytorch.xml)
set_tests_properties(pytorch PROPERTIES RUN_SERIAL ON TIMEOUT 3600
  ENVIRONMENT ATLAS_BUILD_DIR=${PROJECT_BINARY_DIR})
