//===- Constants.h - Making and reading constant tensors ------------------===//
//
// Bytes are row-major and little-endian, and a Boolean takes one. Small tensors
// live in the IR as dense attributes, and large ones outside it as resources.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_DIALECT_CONSTANTS_H
#define ATLAS_LIB_DIALECT_CONSTANTS_H

#include "lib/Dialect/Ops.h"

#include <memory>
#include <optional>
#include <vector>

namespace atlas {

// "Constant" can mean several things, each implied by the one before it. These
// queries look through views, and from a fusion's arguments to its operands.

/// Whether the compiler has the elements, so that a rewrite may inspect them.
bool hasKnownValue(mlir::Value value);

/// Whether every run sees the same elements, so that work on them alone can be
/// done ahead of time: packing, merging and folding.
bool isRunInvariant(mlir::Value value);

/// Whether the elements are the model's own, and not its data: also those of an
/// `atlas.weight` argument. Work on such an argument is repeated in each run,
/// so a rewrite may add only a little.
bool isWeight(mlir::Value value);

/// Whether nothing writes the elements while a kernel that reads them is
/// resident, so that it may load them before its dependency wait: also the
/// results of the prelude.
///
/// This is not true of other arguments, even those that no launch writes. A run
/// that isn't replayed as a graph launches its first kernel as a programmatic
/// dependent of whatever precedes it on the stream. That may be the caller's
/// kernel, an earlier run or an earlier segment, still writing them. A model
/// with `atlas.weight` arguments gives that up.
bool isReadOnlyInRun(mlir::Value value);

/// The attribute for an `atlas.constant`. If `owner` is given it keeps `bytes`
/// alive, and large tensors are not copied. `bytes` needs no alignment. `name`
/// is the weight's name in listings and artifacts.
mlir::ElementsAttr makeElements(mlir::RankedTensorType type,
                                llvm::ArrayRef<char> bytes,
                                llvm::StringRef name = "constant",
                                std::shared_ptr<const void> owner = nullptr);

/// Read access to the elements of an `atlas.constant`.
class ConstantData {
public:
  explicit ConstantData(ConstantOp op);
  /// Over bytes that outlive it.
  ConstantData(mlir::Type element, llvm::ArrayRef<char> bytes)
      : element(element), count(std::ssize(bytes) / byteWidth(element)),
        mapped(bytes) {}

  int64_t size() const { return count; }
  /// Every element's bytes. They live as long as this object.
  llvm::ArrayRef<char> bytes() const {
    return owned.empty() ? mapped : llvm::ArrayRef<char>(owned);
  }
  /// The element at a row-major offset.
  double asDouble(int64_t offset) const;
  /// Likewise, for integer and Boolean tensors.
  int64_t asInteger(int64_t offset) const;

private:
  mlir::Type element;
  int64_t count;
  llvm::ArrayRef<char> mapped;
  std::vector<char> owned;
};

/// The FloatAttr or IntegerAttr that every element of `value` equals, if it is
/// a view of a uniform constant; else null.
mlir::TypedAttr matchSplat(mlir::Value value);
/// The same as a number.
std::optional<double> matchScalar(mlir::Value value);

/// What a reduction of no elements gives.
mlir::TypedAttr reductionIdentity(ReduceKind kind, mlir::Type element);

} // namespace atlas

#endif // ATLAS_LIB_DIALECT_CONSTANTS_H
