//===- OnnxState.h - What ONNX's operators remember -----------------------===//

#ifndef ATLAS_LIB_IMPORT_ONNXSTATE_H
#define ATLAS_LIB_IMPORT_ONNXSTATE_H

#include "lib/Frontend/Tensor.h"
#include "llvm/ADT/StringSet.h"

namespace atlas::importer {

class RandomSource;
class Sequence;

/// The operands of a DequantizeLinear that has a scale for the whole tensor, or
/// for each index of `axis`.
struct Quantized {
  mlir::Value codes, scale, zeroPoint;
  std::optional<int64_t> axis;
};

struct OnnxState {
  static OnnxState &of(Graph &graph) {
    if (!graph.frontEndState.has_value())
      graph.frontEndState = OnnxState();
    return std::any_cast<OnnxState &>(graph.frontEndState);
  }

  /// The constants that the model stores in 4 bits, and that take 8 here.
  llvm::DenseSet<mlir::Value> nibbles;
  llvm::DenseMap<mlir::Value, Quantized> dequantized;
  /// The channels in a block of the NCHWc layout, once a node has needed it.
  std::optional<int64_t> channelBlock;
  /// By the placeholder values that stand for them.
  llvm::DenseMap<mlir::Value, std::shared_ptr<const Sequence>> sequences;
  /// Null unless a whole model is being imported.
  RandomSource *random = nullptr;
  /// Whether a Slice from `i` to `i + n`, where `i` is data, is taken to fit
  /// its axis; and whether there was one that this would change.
  bool assumesWindowsFit = false, hasWindows = false;
  /// Whether a run fails where a Reshape would copy an extent, for a size that
  /// is 0 in that run; and whether there was one that this would change.
  bool forbidsCopiedExtents = false, hasCopiedExtents = false;
  /// The names of the Loop nodes to unroll, and of the others so far that could
  /// be. Unrolled, a loop gives results whose shapes later nodes can know.
  llvm::StringSet<> unrolledLoops;
  std::vector<std::string> shortLoops;
  /// For each unrolled or peeled loop around the node being imported, which
  /// copy of the body it is in.
  Integers bodyCopies;
};

} // namespace atlas::importer

#endif // ATLAS_LIB_IMPORT_ONNXSTATE_H
