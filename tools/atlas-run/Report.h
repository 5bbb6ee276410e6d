//===- Report.h - Measurements, for people and for programs -----*- C++ -*-===//

#ifndef ATLAS_RUN_REPORT_H
#define ATLAS_RUN_REPORT_H

#include "Measure.h"

namespace atlas::run {

std::string reportAsText(const atlas_model_info &model,
                         const Measurements &measured);

/// One object, on one line.
std::string reportAsJson(const atlas_model_info &model,
                         const Measurements &measured);

} // namespace atlas::run

#endif // ATLAS_RUN_REPORT_H
