//===- Windows.h - The geometry of sliding windows ------------------------===//
//
// ONNX lays tensors out as [N, C, spatial...]. The dialect's convolution is
// channels-last, so it stands between two transposes, which cancel against
// those of its neighbours. Pools are laid out alike, to keep such chains
// unbroken.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_IMPORT_OPERATORS_WINDOWS_H
#define ATLAS_LIB_IMPORT_OPERATORS_WINDOWS_H

#include "lib/Import/Node.h"

namespace atlas::importer {

/// How a window slides along one spatial axis.
struct Slide {
  int64_t size, stride, dilation;
  Expr input, before, after, output;

  /// The span from the window's first element to its last.
  int64_t reach() const { return (size - 1) * dilation + 1; }
};
using Slides = llvm::SmallVector<Slide, 3>;

Tensor channelsLast(const Tensor &x);
Tensor channelsFirst(const Tensor &x);
int64_t spatialRank(const Tensor &x);

/// An attribute with `count` entries, each at least `minValue`, which is its
/// default.
Integers readList(const Node &node, llvm::StringRef name, int64_t count,
                  int64_t minValue);
llvm::StringRef autoPad(const Node &node);
/// Puts `total` before and after the input, as `auto_pad` says.
void sharePadding(const Node &node, Slide &slide, const Expr &total);

/// All that the attributes say directly.
Slides readSlides(const Node &node, const Tensor &x, Axes sizes);
/// The same with the outputs' extents. A pool's only window may pass the end of
/// its input by less than a stride, as in ONNX Runtime, whose division rounds
/// toward zero.
Slides slideOver(const Node &node, const Tensor &x, Axes sizes,
                 bool isPool = false);

/// `x` is channels-last. The dialect's windows have fixed padding, so padding
/// that depends on a dimension is done here, with `fill`.
Window toWindow(const Slides &slides, Tensor &x, double fill);
Shape outputExtents(const Slides &slides);

} // namespace atlas::importer

#endif // ATLAS_LIB_IMPORT_OPERATORS_WINDOWS_H
