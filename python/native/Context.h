//===- Context.h - Runs, state and counters ---------------------*- C++ -*-===//

#ifndef ATLAS_PYTHON_NATIVE_CONTEXT_H
#define ATLAS_PYTHON_NATIVE_CONTEXT_H

#include "Request.h"

#include <optional>

namespace atlas::python {

/// An atlas.Tiling.
struct Tiling {
  Tiling(int64_t tileSize, double overlap, int window, bool channelsLast,
         bool onlyIfNeeded)
      : tiles{sizeof tiles, tileSize, overlap, atlas_window(window),
              channelsLast},
        onlyIfNeeded(onlyIfNeeded) {}

  atlas_tiling tiles;
  bool onlyIfNeeded;
};

/// A CUstream of the caller's, or none for the context's own.
using Stream = std::optional<uintptr_t>;

/// Runs a model, for one thread at a time. ContextPool in atlas/_native.pyi
/// describes the methods.
class Context {
public:
  Context(const Model &model, size_t threads);

  nb::list run(const nb::list &values, const nb::dict &given,
               nb::handle library, Stream stream, bool waits,
               const Tiling *tiling);
  double benchmark(const nb::list &values, nb::handle library, Stream stream);
  void checkEarlierRuns();
  void synchronize();
  void setWorkspace(uintptr_t address, size_t bytes);

  void resetState();
  nb::list readState(nb::handle library);
  void writeState(const nb::dict &given, nb::handle library);

  nb::dict counters();
  nb::list memberCounters();

private:
  atlas_context *get() const { return handle.get(); }

  Request makeRequest(nb::handle library, Stream stream) const;
  Dimensions bindDimensions(const Request &request);
  nb::list runTiled(Request &request, const nb::dict &given,
                    const atlas_tiling &tiles);
  /// Binds the outputs of an untiled run, and has `request` allocate those that
  /// are deferred.
  void bindOutputs(Request &request, const nb::dict &given);
  void trimGiven(Request &request, const nb::dict &given);

  void useStream(void *stream);
  /// Lets runs tile when they are short of memory, unless `tiling` is null.
  void allowTiling(const Tiling *tiling);

  const Model &model;
  Owner<atlas_context, atlas_context_free> handle;
  void *ownStream = nullptr;
  void *currentStream = nullptr;
  bool allowsTiling = false;
};

} // namespace atlas::python

#endif // ATLAS_PYTHON_NATIVE_CONTEXT_H
