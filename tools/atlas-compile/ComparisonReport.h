//===- ComparisonReport.h - What --compare prints -------------------------===//

#ifndef ATLAS_TOOLS_COMPILE_COMPARISONREPORT_H
#define ATLAS_TOOLS_COMPILE_COMPARISONREPORT_H

#include "lib/Compiler/Comparison/Comparison.h"

namespace atlas {

void printComparison(llvm::raw_ostream &os, const Comparison &result);
void printComparisonAsJson(llvm::raw_ostream &os, const Comparison &result);

} // namespace atlas

#endif // ATLAS_TOOLS_COMPILE_COMPARISONREPORT_H
