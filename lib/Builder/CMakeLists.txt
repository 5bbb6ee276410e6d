find_package(ONNX 1.22 REQUIRED CONFIG)

atlas_add_library(AtlasBuilder
  SOURCES
    Api.cpp
    Builder.cpp
    Call.cpp
    OnnxOps.cpp
    Primitives.cpp
    Weights.cpp
  LINK AtlasImport MLIRBytecodeWriter)
target_link_libraries(AtlasBuilder
  PRIVATE AtlasArrays ONNX::onnx ONNX::onnx_proto protobuf::libprotobuf)
