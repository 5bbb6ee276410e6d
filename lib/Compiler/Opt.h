//===- Opt.h - atlas-opt --------------------------------------------------===//

#ifndef ATLAS_LIB_COMPILER_OPT_H
#define ATLAS_LIB_COMPILER_OPT_H

namespace atlas {

/// Takes the flags of mlir-opt, and returns the exit status.
int runOpt(int argc, char **argv);

} // namespace atlas

#endif // ATLAS_LIB_COMPILER_OPT_H
