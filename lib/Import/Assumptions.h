//===- Assumptions.h - What a model leaves unsaid of its dimensions -------===//
//
// Exporters often give one dimension two names, or a mask's length a name of
// its own where it is `past + seq`. And a range that was only assumed may pass
// the end of a table of positions. The import then fails at a node whose
// refusal names the extents that disagree. Each guess below would make two of
// those equal; the importer keeps the first that gets it past the node.
//
// A wrong guess cannot give a wrong number. It only narrows the inputs that the
// artifact takes, and the runtime checks every extent.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_IMPORT_ASSUMPTIONS_H
#define ATLAS_LIB_IMPORT_ASSUMPTIONS_H

#include "lib/Analysis/IndexChecks.h"
#include "lib/Frontend/Refusal.h"
#include "lib/Import/Onnx.h"

#include <variant>

namespace atlas::importer {

/// The inputs' named extents, in order, and what each stands for.
using NamedExtents = std::vector<std::pair<std::string, Expr>>;

struct Assumption {
  std::string name;
  std::variant<Expr, DimensionRange> value;

  ImportOptions appliedTo(ImportOptions options) const;
  /// For the node that needs it.
  mlir::Diagnostic warning(mlir::Location node) const;
};

/// The likeliest first.
std::vector<Assumption> guessAssumptions(const Mismatches &mismatches,
                                         const NamedExtents &extents,
                                         const ImportOptions &options);

/// The narrower range that keeps a table's index within it, where the index
/// grows with one dimension, whose range `options` leave open.
std::optional<Assumption> assumeInRange(const IndexCheck &check,
                                        const ImportOptions &options);

} // namespace atlas::importer

#endif // ATLAS_LIB_IMPORT_ASSUMPTIONS_H
