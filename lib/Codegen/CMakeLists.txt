# The compiler carries the text of every device header, the families' included.
file(GLOB_RECURSE device_headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/lib/*.cuh)
add_custom_command(OUTPUT DeviceHeaders.inc
  COMMAND ${CMAKE_COMMAND} "-DFILES=${device_headers}" -DOUTPUT=DeviceHeaders.inc
    -P ${PROJECT_SOURCE_DIR}/cmake/EmbedHeaders.cmake
  DEPENDS ${device_headers} ${PROJECT_SOURCE_DIR}/cmake/EmbedHeaders.cmake
  VERBATIM)

atlas_add_library(AtlasCodegen
  LINK
    AtlasAnalysis
    AtlasDevice
    AtlasRuntimeSupport
    MLIRArithDialect
    MLIRArithToLLVM
    MLIRArithTransforms
    MLIRBuiltinToLLVMIRTranslation
    MLIRControlFlowDialect
    MLIRControlFlowToLLVM
    MLIRLLVMToLLVMIRTranslation
    MLIRMathDialect
    MLIRMathToLLVM
    MLIRMemRefDialect
    MLIRMemRefToLLVM
    MLIRSCFDialect
    MLIRSCFToControlFlow
    MLIRUBToLLVM
    MLIRVectorDialect
    MLIRVectorToLLVM
    MLIRVectorTransforms
    ${ATLAS_LLVM_LIBRARIES})
target_sources(AtlasCodegen PRIVATE DeviceHeaders.inc)
target_include_directories(AtlasCodegen SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
