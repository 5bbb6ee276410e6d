//===- Parameters.h - The weights that can be replaced ----------*- C++ -*-===//
//
// One block of the device's memory holds each parameter as the caller gave it,
// and all that `prepare` makes of them. No address ever changes, so recorded
// graphs stay valid. The originals are kept because a swap may name only some
// of those that were merged or folded together, and may be refused. Swap.h
// changes them.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_RUNTIME_CORE_PARAMETERS_H
#define ATLAS_RUNTIME_CORE_PARAMETERS_H

#include "runtime/core/Model.h"
#include "runtime/core/RunGate.h"

namespace atlas::rt {

class Parameters {
public:
  struct Entry {
    const fb::TensorT *tensor;
    std::vector<int64_t> shape;
    size_t bytes;
    Address address = 0;
    bool isSet = false;

    /// As it would be at `data`.
    atlas_tensor describe(Address data) const {
      return {pointerTo(data), ATLAS_DEVICE_MEMORY,
              static_cast<atlas_type>(tensor->type), shape.size(),
              shape.data()};
    }
  };

  /// With the first values that the artifact has or names. Its metadata and the
  /// program must outlive the result.
  static Result<std::unique_ptr<Parameters>> load(const Artifact &artifact,
                                                  const Program &program);
  explicit Parameters(const Program &program) : program(program) {}

  RunGate &gate() { return runGate; }

  // These need a pass of the gate.

  /// Fills in the weights' addresses. Fails unless they are ready for a run.
  Status place(Addresses &addresses) const;
  /// Fails unless it has a value.
  Result<atlas_tensor> view(size_t index) const;

private:
  friend class Swap;

  Status allocate(const fb::ModuleT &module);
  Status loadPrepare();
  Status setFirstValues(const Artifact &artifact);

  const Program &program;
  RunGate runGate;
  MemoryPool::Block memory;
  std::vector<Entry> entries;
  std::unordered_map<std::string_view, size_t> positions;
  std::vector<Address> originals, prepared;

  /// Null if there is nothing to prepare.
  std::shared_ptr<const Model> prepare;
  /// The entry that each of its inputs is.
  std::vector<size_t> prepareInputs;
  /// Whether every entry is set, and `prepared` was made from them.
  bool isReady = false;
};

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_CORE_PARAMETERS_H
