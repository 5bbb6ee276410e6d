//===- Swap.h - Replaces parameters, all or none ----------------*- C++ -*-===//
//
// The new values are first checked and brought to the device, while runs go on.
// Then the gate closes, and `prepare` reads them where they lie. If it refuses
// them, it runs again on the old ones; otherwise they replace those.
//
//   Swap swap(parameters);
//   ATLAS_TRY(swap.begin(stream));
//   ATLAS_TRY(swap.add("fc.weight", tensor));
//   return swap.commit();
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_RUNTIME_CORE_SWAP_H
#define ATLAS_RUNTIME_CORE_SWAP_H

#include "runtime/core/Context.h"
#include "runtime/core/Parameters.h"

namespace atlas::rt {

class Swap {
public:
  /// Where values from the host wait. Only a model that is still being loaded
  /// has nothing to lose by InPlace.
  enum class Staging : uint8_t { Apart, InPlace };
  /// What a file must have. Any other tensor is refused: it may be a new value
  /// of a weight that has been compiled in.
  enum class Coverage : uint8_t { SomeParameters, EveryParameter };

  explicit Swap(Parameters &parameters, Staging staging = Staging::Apart)
      : parameters(parameters), staging(staging),
        sources(parameters.entries.size()) {}

  /// Its work follows that on `stream`, unless that is null.
  Status begin(void *stream);

  /// The tensor's data must last until commit() returns.
  Status add(std::string_view name, const atlas_tensor &tensor);
  /// Copies `data`, which has the parameter's size.
  Status addFromHost(size_t index, const void *data);
  Status addFile(const std::string &path, Coverage coverage);

  Status commit();

private:
  Result<size_t> find(std::string_view name, std::string_view type,
                      std::span<const int64_t> shape) const;
  Result<Address> reserve(size_t index);
  Status addFromDevice(size_t index, Address data);
  Status runPrepare(bool withNewValues);
  Status replace();

  Parameters &parameters;
  Staging staging;
  /// Each parameter's new value on the device, if it has one.
  std::vector<std::optional<Address>> sources;
  /// Declared before the queues, so that those are drained before it is freed.
  std::vector<MemoryPool::Block> temporaries;
  std::unique_ptr<Executor> queue;
  std::optional<Context> preparing;
};

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_CORE_SWAP_H
