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
# The families' headers too.
atlas_embed_files(AtlasCodegen DeviceHeaders.inc ${PROJECT_SOURCE_DIR}/lib/*.cuh)
