//===- Run.h - What atlas-run does ------------------------------*- C++ -*-===//

#ifndef ATLAS_RUN_RUN_H
#define ATLAS_RUN_RUN_H

#include "Options.h"

namespace atlas::run {

/// Does what the options ask, and returns the text for standard output.
std::string execute(const Options &options);

} // namespace atlas::run

#endif // ATLAS_RUN_RUN_H
