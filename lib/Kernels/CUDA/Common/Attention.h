//===- Attention.h - The problem that attention kernels solve -------------===//
//
// Three kernel families compute an `atlas.attention` on a GPU, all in the
// manner of FlashAttention:
//
//   attention_wgmma   16-bit operands that TMA can read
//   attention_mma     16-bit or TF32 operands in any layout
//   attention_simt    any operands, in fp32 and without tensor cores
//
// A block takes a work item, which is a tile of query rows of one batch, and
// goes through the keys and values a tile at a time. A batch here is one head
// of one sequence.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_KERNELS_CUDA_COMMON_ATTENTION_H
#define ATLAS_LIB_KERNELS_CUDA_COMMON_ATTENTION_H

#include "lib/Kernels/CUDA/Common/Roofline.h"
#include "lib/Kernels/CUDA/CudaFamily.h"

#include <array>
#include <optional>

namespace atlas {

/// Q, K or V: a batch of matrices of tokens by features. The inner axis is the
/// one along which elements are neighbours in memory.
struct AttentionOperand {
  /// Where a stored operand is, in elements.
  struct Placement {
    mlir::Value buffer;
    /// A matrix's first element, as a function of the flat batch `d0`.
    Expr origin;
    Expr outerStride;
  };

  mlir::Value tensor;
  Expr tokens, features;
  /// Whether the tokens are the inner axis.
  bool transposed = false;
  /// None unless the operand is a strided view with a contiguous axis.
  std::optional<Placement> placement;

  static AttentionOperand of(mlir::Value tensor);

  const Expr &outerExtent() const { return transposed ? features : tokens; }
  const Expr &innerExtent() const { return transposed ? tokens : features; }
  /// The elements in 16 bytes.
  int64_t chunk() const;
  /// Whether the operand is stored, with its origins and its outer stride
  /// multiples of 16 bytes.
  bool isAligned() const;
};

struct AttentionProblem : Problem {
  /// The fusion's anchor must be an attention.
  AttentionProblem(const StageGraph &graph, const Device &device);

  /// An op is a handle, whose accessors aren't const.
  mutable AttentionOp op;
  /// Q, K and V.
  std::array<AttentionOperand, 3> operands;
  Expr batches, rows, keys;
  /// The head dimension of Q and K, and that of V and the result.
  Expr headDim, headDimV;
  StreamingWork work;

  /// The diagonal after which keys are masked, or mostly can be skipped.
  std::optional<Expr> diagonal() const;

  mlir::Type element() const { return elementTypeOf(operands[0].tensor); }
  /// Rounded up to whole tensor-core instructions.
  int64_t paddedHeadDim() const {
    return llvm::alignTo(headDim.upperBound(), 16);
  }
  int64_t paddedHeadDimV() const {
    return llvm::alignTo(headDimV.upperBound(), 16);
  }
  /// The keys that a tile of `count` rows sees at the hints, from row `first`.
  int64_t visibleKeys(int64_t first, int64_t count) const;
};

/// The fields that every attention schedule has.
struct AttentionTiling {
  /// The queries of a work item, and the keys in a tile.
  int64_t rows = 0, keys = 0;
  /// Causal items are ordered by cost within sections of this many batches,
  /// whose keys and values fit in L2 together.
  int64_t section = 0;

  Expr workItems(const AttentionProblem &problem) const {
    return problem.batches * ceilDiv(problem.rows, rows);
  }
};

/// The index of `tensor[batch][row][column]`, where `batch` is flat.
Index matrixIndex(mlir::Value tensor, const Expr &batch, const Expr &row,
                  const Expr &column);

/// How all three families take an operand of an attention.
OperandAccess attentionAccess(mlir::OpOperand &operand);

template <typename Schedule>
class AttentionFamily : public CudaFamily<AttentionProblem, Schedule> {
public:
  std::optional<OperandAccess> access(mlir::OpOperand &operand,
                                      const Device &) const final {
    if (!mlir::isa<AttentionOp>(operand.getOwner()))
      return std::nullopt;
    return attentionAccess(operand);
  }

  Match match(const StageGraph &graph, const Device &device) const final {
    if (!mlir::isa_and_present<AttentionOp>(graph.fusion().getAnchor()))
      return Refusal{"needs an attention"};
    AttentionProblem problem(graph, device);
    if (std::optional<Refusal> refusal = findRefusal(problem))
      return *refusal;
    return problem;
  }

private:
  /// Why the family can't compute this attention, if it can't.
  virtual std::optional<Refusal>
  findRefusal(const AttentionProblem &problem) const {
    return std::nullopt;
  }
};

} // namespace atlas

#endif // ATLAS_LIB_KERNELS_CUDA_COMMON_ATTENTION_H
