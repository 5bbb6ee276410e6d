//===- Broadcasting.h - Extents that may be 1 in some runs ----------------===//
//
// `a[n] + b[m]` is valid where n == m, where n is 1, and where m is 1. There
// are two ways to compile it:
//
//  - Stretch. The result has the extent max(n, m), and each operand is read at
//    an index that is clamped to its own. That takes every valid run, but a
//    clamped read is no view: it ends an epilogue, and hides attention.
//  - Guard that n == m. Other sizes then need a compile of their own.
//
// Extents are stretched if they have no dimension in common, unless they have
// a rigid one. Those that share a dimension, as the levels of an image pyramid
// do, are meant to be equal.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_FRONTEND_BROADCASTING_H
#define ATLAS_LIB_FRONTEND_BROADCASTING_H

#include "lib/Support/Expr.h"

#include <map>
#include <set>
#include <string>

namespace atlas::importer {

class Tensor;

class Broadcasting {
public:
  using Names = std::set<std::string>;

  /// Which of two extents that are guarded to be equal the result has, unless
  /// one is a number. The other's tensor is read through a view.
  enum Preference : uint8_t { Simpler, First };

  /// What two shapes broadcast to, supposing that they do.
  Shape commonShape(llvm::ArrayRef<Expr> a, llvm::ArrayRef<Expr> b,
                    Preference preference = Simpler);
  /// `x` with the extents of `shape`, but for those that are 1 in every run.
  /// None if it never broadcasts to that.
  std::optional<Tensor> fit(const Tensor &x, llvm::ArrayRef<Expr> shape);

  /// The dimensions whose extents are not stretched; if absent, all.
  std::optional<Names> rigid = Names();
  /// The dimensions of each pair of extents that was kept from being stretched.
  std::set<Names> unstretched;

private:
  Expr commonExtent(const Expr &a, const Expr &b, Preference preference);
  bool mayStretch(const Expr &a, const Expr &b);
  Shape operandsOf(const Expr &extent) const;
  bool includes(const Expr &extent, const Expr &other) const;

  /// For each extent that stretching made, those that it was made from, sorted.
  std::map<Expr, Shape, Expr::Order> operands;
};

} // namespace atlas::importer

#endif // ATLAS_LIB_FRONTEND_BROADCASTING_H
