//===- Expr.h - Sizes and index arithmetic --------------------------------===//
//
// One value type serves shapes, index maps, grids and buffer sizes. An Expr is
// an integer polynomial over atoms: named dimensions, index variables, and
// floordiv, mod, min and max of other Exprs. Every operation returns a
// canonical form, using the atoms' bounds, so `==` is a useful (if incomplete)
// test of equality.
//
// Reading a [batch, 12, 64] tensor through a reshape to [batch, 768]:
//
//   Expr batch = Expr::dimension("batch", 1, 32);
//   Expr row = Expr::index(0, batch), column = Expr::index(1, 768);
//   Expr head = floorDiv(column, 64), channel = mod(column, 64);
//   Expr offset = row * 768 + head * 64 + channel;    // d0 * 768 + d1
//   offset.upperBound();                              // 24575
//   floorDiv(offset, 768) == row;                     // true
//
// Ask a size what it is needed for. A proof uses the bounds and `isMultipleOf`,
// and holds for every run. A cost uses `hint`. An allocation keeps the Expr.
// What must be unrolled or laid out for the worst case uses `maximum`, and
// needs another way where there is none.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_SUPPORT_EXPR_H
#define ATLAS_LIB_SUPPORT_EXPR_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/Hashing.h"
#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/ADT/SmallVector.h"
#include "llvm/ADT/StringRef.h"

#include <compare>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace llvm {
class raw_ostream;
} // namespace llvm

namespace atlas {

struct Atom;
using AtomRef = std::shared_ptr<const Atom>;

/// The `max` of an open dimension: one that takes any size that fits in memory.
constexpr int64_t unbounded = int64_t(1) << 48;

/// A coefficient times a sorted, non-empty product of atoms.
struct Term {
  int64_t coefficient;
  llvm::SmallVector<AtomRef, 2> factors;
};

class Expr {
public:
  // NOLINTNEXTLINE(google-explicit-constructor): an integer is an Expr.
  Expr(int64_t value = 0) : offset(value) {}
  explicit Expr(AtomRef atom);
  explicit Expr(const Term &term);

  /// A size that is known only at run time: a multiple of `divisor` in
  /// [min, max], both of which are multiples too, unless `max` is `unbounded`
  /// or more. Costs are estimated at `hint`, or without one at `max`; for an
  /// open dimension, at 512.
  static Expr dimension(llvm::StringRef name, int64_t min, int64_t max,
                        int64_t divisor = 1,
                        std::optional<int64_t> hint = std::nullopt);
  /// The variable `d<id>`, in [0, extent). It is 0 where the extent is 1.
  static Expr index(unsigned id, const Expr &extent);
  /// The sum of `terms` and `constant`, sorted, with like terms merged.
  static Expr sum(std::vector<Term> terms, int64_t constant);
  /// Reads what `str` writes, less index variables, whose extents it takes from
  /// `extents`. Consumes the expression from the front of `text`.
  static std::optional<Expr> parse(llvm::StringRef &text,
                                   llvm::ArrayRef<Expr> extents = {});

  bool isConstant() const { return !termList; }
  std::optional<int64_t> asConstant() const {
    return isConstant() ? std::optional(offset) : std::nullopt;
  }
  /// The atom, if the expression is nothing more.
  const Atom *asAtom() const;
  int64_t constantTerm() const { return offset; }
  llvm::ArrayRef<Term> terms() const {
    return termList ? llvm::ArrayRef<Term>(*termList) : llvm::ArrayRef<Term>();
  }

  /// Inclusive bounds. They saturate at the limits of int64_t.
  int64_t lowerBound() const;
  int64_t upperBound() const;
  /// The upper bound, unless an open dimension sets it. `min(n, 100)` has one.
  std::optional<int64_t> maximum() const;
  /// The value to estimate costs at: the upper bound over the runs in which no
  /// dimension exceeds its hint, but at least 1 if the real upper bound is. No
  /// proof may rest on it.
  int64_t hint() const;

  /// Whether every value is provably a multiple of `factor`.
  bool isMultipleOf(int64_t factor) const;
  /// Whether the index variable or dimension `variable` occurs.
  bool dependsOn(const Expr &variable) const;
  /// The c for which this is `c * variable + rest`, where neither c nor rest
  /// depends on `variable`; none if there is no such c.
  std::optional<Expr> strideOf(const Expr &variable) const;

  /// Calls `visit` on each occurrence of a dimension or an index variable.
  void forEachVariable(llvm::function_ref<void(const AtomRef &)> visit) const;
  /// Replaces the dimensions and index variables that `replace` has a value
  /// for, and simplifies.
  Expr substitute(
      llvm::function_ref<std::optional<Expr>(const Atom &)> replace) const;
  Expr substitute(const Expr &variable, const Expr &value) const;
  /// Replaces each `d<i>` by `values[i]`.
  Expr compose(llvm::ArrayRef<Expr> values) const;

  /// `batch * 768 + 1`, or with bounds `batch[1:32] * 768 + 1`. An open
  /// dimension is `batch[1:@32]`.
  std::string str(bool withBounds = false) const;

  Expr &operator+=(const Expr &other);
  Expr &operator*=(const Expr &other);
  friend bool operator==(const Expr &a, const Expr &b);
  /// An arbitrary but reproducible order, for sorted containers. To compare
  /// values, see provablyLess.
  struct Order {
    bool operator()(const Expr &a, const Expr &b) const;
  };

private:
  int64_t offset = 0;
  std::shared_ptr<const std::vector<Term>> termList;
};

/// A factor that a polynomial can't break down further.
struct Atom {
  enum Kind : uint8_t { Index, FloorDiv, Mod, Min, Max, Dimension };

  Kind kind;
  int64_t lowerBound, upperBound;
  /// The operands. An Index keeps its extent in `lhs`.
  Expr lhs, rhs;
  unsigned id = 0;  // of an Index
  std::string name; // of a Dimension
  /// Every value is a multiple of this.
  int64_t divisor = 1;
  /// Of a Dimension: a multiple of the divisor, within the bounds, and not 0.
  int64_t hint = 0;

  bool isVariable() const { return kind == Index || kind == Dimension; }
  bool isOpenDimension() const {
    return kind == Dimension && upperBound > unbounded - divisor;
  }
};

/// `dimension` without its values above `limit`, or its least if that is above.
Expr limitDimension(const Atom &dimension, int64_t limit);

std::strong_ordering compare(const Atom &a, const Atom &b);
std::strong_ordering compare(const Expr &a, const Expr &b);

Expr operator+(const Expr &a, const Expr &b);
Expr operator-(const Expr &a, const Expr &b);
Expr operator-(const Expr &a);
Expr operator*(const Expr &a, const Expr &b);

/// Division rounds toward negative infinity, and `mod` is never negative. The
/// divisor must be positive wherever the result is used.
Expr floorDiv(const Expr &a, const Expr &b);
Expr ceilDiv(const Expr &a, const Expr &b);
Expr mod(const Expr &a, const Expr &b);
Expr min(const Expr &a, const Expr &b);
Expr max(const Expr &a, const Expr &b);
/// a / b, if b divides a as a polynomial.
std::optional<Expr> exactDiv(const Expr &a, const Expr &b);

/// A size, in terms of the dimensions alone, that is no less than the magnitude
/// of any of `values`, or of any sum of some of one's terms. For d0 in [0, n),
/// that of `d0 * 4 - 1` and `n + 3` is `n * 4 + 3`.
Expr magnitudeBound(llvm::ArrayRef<Expr> values);

/// True only if the relation holds for every value of the variables.
bool provablyLess(const Expr &a, const Expr &b);
inline bool provablyAtMost(const Expr &a, const Expr &b) {
  return provablyLess(a, b + 1);
}

llvm::hash_code hash_value(const Expr &expr); // NOLINT: LLVM's spelling
llvm::raw_ostream &operator<<(llvm::raw_ostream &os, const Expr &expr);

/// The extents of a tensor, and the coordinates of one of its elements.
using Shape = llvm::SmallVector<Expr, 4>;
using Index = llvm::SmallVector<Expr, 4>;

Expr product(llvm::ArrayRef<Expr> values);
/// The row-major offset of `index` in a tensor of `shape`, and its inverse.
Expr linearize(llvm::ArrayRef<Expr> index, llvm::ArrayRef<Expr> shape);
Index delinearize(const Expr &offset, llvm::ArrayRef<Expr> shape);
/// The variables d0, d1... that range over `shape`.
Index identityIndex(llvm::ArrayRef<Expr> shape);
/// Expr::compose on each coordinate of `map`.
Index compose(llvm::ArrayRef<Expr> map, llvm::ArrayRef<Expr> values);
/// `[batch, 768]`
std::string toString(llvm::ArrayRef<Expr> values);

} // namespace atlas

#endif // ATLAS_LIB_SUPPORT_EXPR_H
