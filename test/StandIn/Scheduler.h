//===- Scheduler.h - Runs a launch's threads --------------------*- C++ -*-===//
//
// Clusters run one at a time, last first, each on freshly poisoned shared
// memory. A thread is a fiber that runs until it must wait, a warp runs until
// all of it waits for other warps, and a block until all of it waits for other
// blocks. So threads drift as far apart as their barriers allow, and a missing
// barrier gives a wrong result. Neighbouring clusters take their blocks and
// threads in opposite orders, to expose it whichever side is early.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_TEST_STANDIN_SCHEDULER_H
#define ATLAS_TEST_STANDIN_SCHEDULER_H

#include "Fault.h"
#include "Kernel.h"

namespace standin {

/// Explains a fault, an assertion, a trap or a deadlock on stderr. A bad access
/// ends the process with the sanitizer's report. One caller at a time.
CUresult execute(const Launch &launch);

} // namespace standin

#endif // ATLAS_TEST_STANDIN_SCHEDULER_H
