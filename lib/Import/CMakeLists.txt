find_package(ONNX 1.22 REQUIRED CONFIG)

atlas_add_library(AtlasImport
  SOURCES
    CustomOps.cpp
    Fourier.cpp
    GraphImporter.cpp
    Node.cpp
    Onnx.cpp
    ShapeArithmetic.cpp
    ShapeFolder.cpp
    Signature.cpp
    Tensor.cpp
    TensorReader.cpp
    Text.cpp
    Operators/Activations.cpp
    Operators/Constants.cpp
    Operators/Contractions.cpp
    Operators/Elementwise.cpp
    Operators/GridSample.cpp
    Operators/Indexing.cpp
    Operators/Normalizations.cpp
    Operators/Operators.cpp
    Operators/Quantization.cpp
    Operators/Recurrent.cpp
    Operators/Reductions.cpp
    Operators/Resize.cpp
    Operators/Shapes.cpp
    Operators/Windows.cpp
  LINK AtlasDialect)
target_link_libraries(AtlasImport
  PRIVATE AtlasArrays ONNX::onnx ONNX::onnx_proto protobuf::libprotobuf)
