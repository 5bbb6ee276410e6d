//===- Listings.h - What --emit prints ------------------------------------===//

#ifndef ATLAS_TOOLS_COMPILE_LISTINGS_H
#define ATLAS_TOOLS_COMPILE_LISTINGS_H

#include "lib/Compiler/Compile.h"

namespace atlas {

enum class Listing : uint8_t { Mlir, Cuda, Ptx, Plan, Dot };

/// Lists each part's first variant: to the file at `path`, or to the standard
/// output if that is empty.
absl::Status writeListing(Listing listing, const CompileResult &result,
                          const std::string &path);

} // namespace atlas

#endif // ATLAS_TOOLS_COMPILE_LISTINGS_H
