find_package(ONNX 1.22 REQUIRED CONFIG)

atlas_add_library(AtlasBuilder LINK AtlasImport MLIRBytecodeWriter)
target_link_libraries(AtlasBuilder
  PRIVATE AtlasArrays AtlasFormat ONNX::onnx ONNX::onnx_proto protobuf::libprotobuf)
