//===- Reshaping.h - Element counts that agree only in some runs ----------===//

#ifndef ATLAS_LIB_FRONTEND_RESHAPING_H
#define ATLAS_LIB_FRONTEND_RESHAPING_H

#include "lib/Frontend/Tensor.h"

namespace atlas::importer {

/// Tensor::reshape, where the two counts differ as expressions. It guards the
/// simplest thing that makes them equal, and leaves alone the axes that it can.
Tensor reshapeIfCountsAgree(const Tensor &x, Sizes shape);

/// The extent that makes a tensor of the `others` as large as `x`. The run
/// checks that there is one.
Expr inferExtent(const Tensor &x, Sizes others);

} // namespace atlas::importer

#endif // ATLAS_LIB_FRONTEND_RESHAPING_H
