//===- Meter.h - Counts, times and traces a context's work ------*- C++ -*-===//

#ifndef ATLAS_RUNTIME_CORE_METER_H
#define ATLAS_RUNTIME_CORE_METER_H

#include "runtime/core/Model.h"

namespace atlas::rt {

class Meter {
public:
  Meter(const Model &model, Executor &executor)
      : model(model), executor(executor) {}

  /// Executor::enqueue, measured as far as the user has asked.
  Status enqueue(const BoundPlan &plan, const Addresses &addresses);

  void countRun(const Transfers &transfers);
  void countShortage() { ++totals.shortages; }
  void setTiming(bool enabled) { timing = enabled; }

  /// All but the counters of memory.
  Result<atlas_counters> read() const;

private:
  Status trace(const BoundPlan &plan, const Addresses &addresses);

  const Model &model;
  Executor &executor;
  /// Its row in a trace; 0 until it has one.
  unsigned track = 0;
  bool timing = false;
  atlas_counters totals{sizeof totals};
  Work work;
  Work timedWork;
};

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_CORE_METER_H
