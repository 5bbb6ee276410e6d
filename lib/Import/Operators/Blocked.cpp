//===- Blocked.cpp - ONNX Runtime's operators on blocks of channels -------===//
//
// At its default level, ONNX Runtime's optimiser saves convolutional networks
// in the NCHWc layout. A tensor keeps the shape [N, C, H, W], with C padded to
// whole blocks of c channels, but its elements are in the order of
// [N, C / c, H, W, c]. Standard operators see that order too, so it is kept
// between nodes, and each one here undoes it and redoes it with views.
//
// The file does not record c. ONNX Runtime takes it from the processor that it
// runs on, and so does the compiler.
//
//===----------------------------------------------------------------------===//

#include "lib/Import/OnnxState.h"
#include "lib/Import/Operators/Operators.h"
#include "llvm/TargetParser/Host.h"

namespace atlas::importer {

static int64_t blockSize(Graph &graph) {
  std::optional<int64_t> &size = OnnxState::of(graph).channelBlock;
  if (!size) {
    size = llvm::sys::getHostCPUFeatures().lookup("avx512f") ? 16 : 8;
    mlir::InFlightDiagnostic warning =
        mlir::emitWarning(graph.builder.getUnknownLoc());
    warning << "ONNX Runtime optimised this model for one kind of processor, "
               "which is taken to be this machine's, with blocks of "
            << *size << " channels";
    warning.attachNote() << "on another kind its results are wrong; save it at "
                            "the level ORT_ENABLE_EXTENDED instead";
  }
  return *size;
}

static Shape imageShape(const Tensor &x) {
  require(x.rank() == 4, "its tensors must have rank 4, not {0}", x.rank());
  return x.shape();
}

static int64_t countBlocks(Graph &graph, const Expr &extent) {
  int64_t channels = fixed(extent, "the number of channels");
  require(channels % blockSize(graph) == 0,
          "{0} channels do not make blocks of {1}, so ONNX Runtime optimised "
          "the model for another kind of processor",
          channels, blockSize(graph));
  return channels / blockSize(graph);
}

static Tensor blocked(const Tensor &x) {
  Shape s = imageShape(x);
  return x
      .reshape({s[0], countBlocks(x.graph(), s[1]), blockSize(x.graph()), s[2],
                s[3]})
      .moveAxis(2, 4)
      .reshape(s);
}

static Tensor unblocked(const Tensor &x) {
  Shape s = imageShape(x);
  return x
      .reshape({s[0], countBlocks(x.graph(), s[1]), s[2], s[3],
                blockSize(x.graph())})
      .moveAxis(4, 2)
      .reshape(s);
}

static Results reorderInput(const Node &node) {
  Tensor x = node.input(0).moveAxis(node.integer("channels_last") ? -1 : 1, 1);
  Shape shape = imageShape(x);
  shape[1] = ceilDiv(shape[1], blockSize(node.graph)) * blockSize(node.graph);
  return blocked(x.pad(0, Shape(4), shape));
}

static Results reorderOutput(const Node &node) {
  Tensor x = unblocked(node.input(0));
  int64_t channels = node.integer("channels");
  int64_t padded = x.extent(1).constantTerm();
  require(channels <= padded && channels > padded - blockSize(node.graph),
          "{0} channels are not padded to {1} in blocks of {2}, so ONNX "
          "Runtime optimised the model for another kind of processor",
          channels, padded, blockSize(node.graph));
  return x.slice(1, 0, channels)
      .moveAxis(1, node.integer("channels_last") ? -1 : 1);
}

/// A filter is [O / c, I / c, H, W, c of I, c of O]. With under a block of
/// inputs, it is [O / c, I, H, W, c of O], and the input is plain NCHW unless
/// the convolution is depthwise.
static Results conv(const Node &node) {
  Graph &graph = node.graph;
  Tensor x = node.input(0), filter = node.input(1);
  Shape s = imageShape(filter);
  int64_t block = blockSize(graph), outputs = countBlocks(graph, s[0]);
  bool isWide = fixed(s[1], "the number of channels") >= block;
  filter =
      isWide
          ? filter
                .reshape({outputs, countBlocks(graph, s[1]), s[2], s[3], block,
                          block})
                .transpose({0, 5, 1, 4, 2, 3})
          : filter.reshape({outputs, s[1], s[2], s[3], block}).moveAxis(4, 1);
  bool isDepthwise = s[1] == 1 && s[0] == node.integer("group");
  require(isWide || isDepthwise || node.integer("group") == 1,
          "its groups are not blocks of {0} channels, so ONNX Runtime "
          "optimised the model for another kind of processor",
          block);
  std::optional<Tensor> addend = node.optionalInput(3);
  return blocked(
      convertAs("com.microsoft.FusedConv",
                node.withInputs({isWide || isDepthwise ? unblocked(x) : x,
                                 filter.reshape(s), node.optionalInput(2),
                                 addend ? unblocked(*addend) : addend})));
}

static Results pool(llvm::StringRef name, const Node &node) {
  return blocked(convertAs(name, node.withInputs({unblocked(node.input(0))})));
}

static Results upsample(const Node &node) {
  Tensor scales =
      node.graph.vector(node.graph.builder.getF32Type(),
                        llvm::to_vector_of<double>(node.integers("scales")));
  return blocked(convertAs("Resize", node.withInputs({unblocked(node.input(0)),
                                                      std::nullopt, scales})));
}

OperatorTable blockedOperators() {
  using std::bind_front;
  return {
      {"com.microsoft.nchwc.AveragePool", bind_front(pool, "AveragePool")},
      {"com.microsoft.nchwc.Conv", conv},
      {"com.microsoft.nchwc.GlobalAveragePool",
       bind_front(pool, "GlobalAveragePool")},
      {"com.microsoft.nchwc.GlobalMaxPool", bind_front(pool, "GlobalMaxPool")},
      {"com.microsoft.nchwc.MaxPool", bind_front(pool, "MaxPool")},
      {"com.microsoft.nchwc.ReorderInput", reorderInput},
      {"com.microsoft.nchwc.ReorderOutput", reorderOutput},
      {"com.microsoft.nchwc.Upsample", upsample},
  };
}

} // namespace atlas::importer
