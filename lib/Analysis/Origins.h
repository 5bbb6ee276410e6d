//===- Origins.h - Weights that are others in a new layout ----------------===//
//
// Each target has the weights stored as its kernels read them. A pass that
// makes such a constant notes here which elements went where, so that an
// artifact for several targets can hold one layout, and describe the rest. The
// driver attaches this interface to the dialect.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_ANALYSIS_ORIGINS_H
#define ATLAS_LIB_ANALYSIS_ORIGINS_H

#include "lib/Dialect/Ops.h"
#include "mlir/IR/DialectInterface.h"

#include <variant>

namespace atlas {

/// See Rearrangement in runtime/format/artifact.fbs.
struct Rearrangement {
  struct Copy {
    llvm::ArrayRef<char> source;
    int64_t sourceOffset, destinationOffset;
    std::vector<int64_t> extents, sourceStrides, destinationStrides;
  };
  enum Conversion : uint8_t { None, Tf32, Tf32AsF16 };

  int64_t elementBytes = 0;
  Conversion conversion = None;
  int exponentShift = 0;
  std::vector<Copy> copies;
};

/// Where the elements at an index come from, for all values of its variables.
struct Origin {
  struct Unknown {};
  struct Zero {};
  struct Element {
    ConstantOp constant;
    Expr offset;
  };
  /// It depends on the value of `position`, as at the edge of padding.
  struct Varies {
    Expr position;
  };

  /// None if `position` is always from 0 to below `extent`, Zero if it never
  /// is, and else Varies.
  static std::optional<Origin> outside(const Expr &position,
                                       const Expr &extent);
  /// Follows views, zero padding and concatenation.
  static Origin of(mlir::Value value, llvm::ArrayRef<Expr> index);

  std::variant<Unknown, Zero, Element, Varies> kind;
};

class Origins : public mlir::DialectInterface::Base<Origins> {
public:
  using Trace = llvm::function_ref<Origin(llvm::ArrayRef<Expr> index)>;

  explicit Origins(mlir::Dialect *dialect) : Base(dialect) {}

  /// Notes where the elements of `made` come from, if a few strided copies can
  /// say so. `form` has the conversion.
  static void record(mlir::ElementsAttr made, Trace trace,
                     Rearrangement form = {});

  /// Null if nothing was noted of the constant that has these very bytes.
  const Rearrangement *find(llvm::ArrayRef<char> bytes) const;

private:
  llvm::DenseMap<const char *, Rearrangement> known;
};

} // namespace atlas

#endif // ATLAS_LIB_ANALYSIS_ORIGINS_H
