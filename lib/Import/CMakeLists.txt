find_package(ONNX 1.22 REQUIRED CONFIG)

atlas_add_library(AtlasImport
  SOURCES
    Agreement.cpp
    Assumptions.cpp
    ContribSchemas.cpp
    Control.cpp
    CustomOps.cpp
    DataSizes.cpp
    Fourier.cpp
    GraphImporter.cpp
    Node.cpp
    Onnx.cpp
    Positions.cpp
    ShapeArithmetic.cpp
    ShapeFolder.cpp
    Signature.cpp
    Subgraphs.cpp
    Tensor.cpp
    TensorReader.cpp
    Text.cpp
    Operators/Activations.cpp
    Operators/Bits.cpp
    Operators/Constants.cpp
    Operators/Contractions.cpp
    Operators/Detection.cpp
    Operators/Elementwise.cpp
    Operators/Fused.cpp
    Operators/GridSample.cpp
    Operators/Indexing.cpp
    Operators/IntegerProducts.cpp
    Operators/NGrams.cpp
    Operators/Normalizations.cpp
    Operators/Operators.cpp
    Operators/Quantization.cpp
    Operators/Recurrent.cpp
    Operators/Reductions.cpp
    Operators/Resize.cpp
    Operators/Scatters.cpp
    Operators/Shapes.cpp
    Operators/Signals.cpp
    Operators/Sorting.cpp
    Operators/Transformers.cpp
    Operators/Windows.cpp
  LINK AtlasAnalysis)
target_link_libraries(AtlasImport
  PRIVATE AtlasArrays ONNX::onnx ONNX::onnx_proto protobuf::libprotobuf)
