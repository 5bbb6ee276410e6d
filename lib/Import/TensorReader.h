//===- TensorReader.h - ONNX's element types and stored tensors -----------===//
//
// A constant borrows its bytes from the parsed model, or from the contents of
// an external file, and keeps them alive.
//
// A model is only data, so external files must lie under its folder. Hugging
// Face's cache links both the model and its weights into a folder of blobs; so
// the folder of the model's real path counts too.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_IMPORT_TENSORREADER_H
#define ATLAS_LIB_IMPORT_TENSORREADER_H

#include "lib/Frontend/FileReader.h"
#include "lib/Frontend/Tensor.h"

namespace onnx {
class TensorProto;
} // namespace onnx

namespace atlas::importer {

/// The element type for a TensorProto.DataType. `what` names the tensor, should
/// the type be unsupported.
mlir::Type importType(mlir::Builder &builder, int64_t dataType,
                      llvm::StringRef what);
int exportType(mlir::Type element);
/// Whether it is int4 or uint4, which stand as the 8-bit types here.
bool isNibble(int64_t dataType);
/// importType for the types of quantised tensors, which include those two.
mlir::Type importCodeType(mlir::Builder &builder, int64_t dataType,
                          llvm::StringRef what);
/// The bytes that an element of a TensorProto.DataType takes in a file.
size_t storedWidth(int64_t dataType);
/// The elements that lie in `proto` itself, whichever of its fields has them.
std::vector<char> inlineBytes(const onnx::TensorProto &proto);

class TensorReader {
public:
  TensorReader(Graph &graph, FileReader &files, std::filesystem::path modelPath,
               std::string externalData = {})
      : graph(graph), files(files), modelPath(std::move(modelPath)),
        externalData(std::move(externalData)) {}

  struct Bytes {
    llvm::ArrayRef<char> data;
    std::shared_ptr<const void> owner;
  };

  /// The elements as a raw file has them. They may lie in `proto`, which
  /// `owner` keeps alive.
  Bytes storedBytes(const onnx::TensorProto &proto,
                    std::shared_ptr<const void> owner);
  /// A constant that borrows from `proto`, which `owner` keeps alive.
  Tensor borrow(const onnx::TensorProto &proto, llvm::StringRef name,
                std::shared_ptr<const void> owner);
  Tensor copy(const onnx::TensorProto &proto, llvm::StringRef name) {
    return borrow(proto, name, nullptr);
  }
  /// A constant from a .npy or .pb file.
  Tensor readFile(const std::string &path, llvm::StringRef name);

  /// Whether to read only each tensor's own part of an external file.
  bool readsParts = false;

private:
  Tensor constant(mlir::Type element, Sizes shape, const Bytes &bytes,
                  llvm::StringRef name);
  Bytes externalBytes(const onnx::TensorProto &proto, size_t expected);
  void checkLocation(const std::filesystem::path &location) const;

  Graph &graph;
  FileReader &files;
  std::filesystem::path modelPath;
  /// The caller's file, which stands for all that the model names.
  std::string externalData;
  llvm::StringMap<std::shared_ptr<const rt::Mapping>> externalFiles;
};

} // namespace atlas::importer

#endif // ATLAS_LIB_IMPORT_TENSORREADER_H
