//===- Squeeze.h - Removing the axes that turn out to have one element ----===//

#ifndef ATLAS_LIB_IMPORT_SQUEEZE_H
#define ATLAS_LIB_IMPORT_SQUEEZE_H

#include "lib/Import/Cases.h"

namespace atlas::importer {

/// Squeeze with no axes. Each extent that may be 1 makes two cases.
Cases squeezeAll(const Tensor &x);

} // namespace atlas::importer

#endif // ATLAS_LIB_IMPORT_SQUEEZE_H
