//===- ContextPool.cpp - A session's contexts, and who has which ----------===//
//
// Each thread that is running has a context to itself. State lives in the first
// context, so with state the threads take turns at that one.
//
//===----------------------------------------------------------------------===//

#include "Context.h"
#include "Module.h"

#include <nanobind/stl/optional.h>

#include <algorithm>
#include <list>

namespace atlas::python {
namespace {

/// The GIL guards it.
class ContextPool {
  struct Entry {
    Context context;
    bool isLent = false;
  };

  /// Keeps other threads from an entry. Unlike a context manager in Python, it
  /// leaves no moment at which a signal could stop the entry's return.
  class Lease {
  public:
    /// Takes over `heldLock`, a threading.Lock, if there is one.
    explicit Lease(Entry &entry, nb::object heldLock = {})
        : entry(entry), heldLock(std::move(heldLock)) {
      entry.isLent = true;
    }
    Lease(const Lease &) = delete;
    Lease &operator=(const Lease &) = delete;
    ~Lease() {
      entry.isLent = false;
      if (heldLock)
        callMethod(heldLock, "release");
    }

    Context &context() const { return entry.context; }

  private:
    Entry &entry;
    nb::object heldLock;
  };

public:
  /// `turn` is an atlas._locks.ProcessLock.
  ContextPool(const Model &model, size_t threads, nb::object turn)
      : model(model), threads(threads), turn(std::move(turn)) {
    addEntry();
  }
  ContextPool(const ContextPool &) = delete;
  ContextPool &operator=(const ContextPool &) = delete;

  /// Prefers the first context, so that a lone thread always has the same one,
  /// and hears of the bad data that its captured runs have met.
  Lease lend() {
    if (!model.states.empty()) {
      nb::object lock = callMethod(turn, "get");
      callMethod(lock, "acquire");
      return Lease(entries.front(), std::move(lock));
    }
    auto idle = std::ranges::find(entries, false, &Entry::isLent);
    return Lease(idle != entries.end() ? *idle : addEntry());
  }

  void checkEarlierRuns() {
    if (!model.states.empty())
      return lend().context().checkEarlierRuns();
    for (Entry &entry : entries)
      if (!entry.isLent)
        Lease(entry).context().checkEarlierRuns();
  }

private:
  Entry &addEntry() {
    Context context(model, threads); // Other threads may add theirs meanwhile.
    return entries.emplace_back(std::move(context));
  }

  const Model &model;
  size_t threads;
  nb::object turn;
  std::list<Entry> entries;
};

/// Makes a method of the pool from one of Context.
template <typename Result, typename... Arguments>
auto onLentContext(Result (Context::*method)(Arguments...)) {
  return [method](ContextPool &pool, Arguments... arguments) {
    return (pool.lend().context().*method)(arguments...);
  };
}

} // namespace

void defineContextPool(nb::module_ &module) {
  using namespace nb::literals;

  nb::class_<Tiling>(module, "Tiling")
      .def(nb::init<int64_t, double, int, bool, bool>());

  nb::class_<ContextPool>(module, "ContextPool")
      .def(nb::init<const Model &, size_t, nb::object>(),
           nb::keep_alive<1, 2>())
      .def("run", onLentContext(&Context::run), "values"_a, "given"_a,
           "library"_a, "stream"_a.none(), "waits"_a, "tiling"_a.none())
      .def("benchmark", onLentContext(&Context::benchmark), "values"_a,
           "library"_a, "stream"_a.none())
      .def("check", &ContextPool::checkEarlierRuns)
      .def("synchronize", onLentContext(&Context::synchronize))
      .def("set_workspace", onLentContext(&Context::setWorkspace))
      .def("reset_state", onLentContext(&Context::resetState))
      .def("read_state", onLentContext(&Context::readState))
      .def("write_state", onLentContext(&Context::writeState))
      .def("counters", onLentContext(&Context::counters))
      .def("member_counters", onLentContext(&Context::memberCounters));
}

} // namespace atlas::python
