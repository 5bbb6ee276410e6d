add_subdirectory(StandIn)
add_subdirectory(Runtime)
if(ATLAS_BUILD_COMPILER)
  add_subdirectory(numeric)

  # Every .mlir and .test file below this folder.
  find_program(ATLAS_LIT lit REQUIRED)
  find_path(ATLAS_FILECHECK_DIR FileCheck REQUIRED
    HINTS ${LLVM_TOOLS_BINARY_DIR} ${LLVM_INSTALL_PREFIX}/libexec/llvm)
  add_test(NAME lit COMMAND ${ATLAS_LIT} --succinct --verbose --no-progress-bar
    --path ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} --path ${ATLAS_FILECHECK_DIR}
    --param output=${CMAKE_CURRENT_BINARY_DIR}/lit ${CMAKE_CURRENT_SOURCE_DIR})
endif()
