find_package(ONNX 1.22 REQUIRED CONFIG)

atlas_add_library(AtlasImport LINK AtlasFrontend)
target_link_libraries(AtlasImport
  PRIVATE AtlasArrays ONNX::onnx ONNX::onnx_proto protobuf::libprotobuf)
