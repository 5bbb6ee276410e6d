//===- Model.h - An artifact loaded for one device --------------*- C++ -*-===//

#ifndef ATLAS_RUNTIME_CORE_MODEL_H
#define ATLAS_RUNTIME_CORE_MODEL_H

#include "runtime/core/RunGate.h"
#include "runtime/format/Artifact.h"

namespace atlas::rt {

class Parameters;

/// Immutable but for its parameters, so threads share it freely.
class Model {
public:
  /// `device` is "auto", "cpu", "cuda" or "cuda:N".
  static Result<std::shared_ptr<const Model>> load(Artifact artifact,
                                                   std::string_view device);

  explicit Model(Artifact artifact, std::unique_ptr<Program> program = nullptr);
  ~Model();

  const fb::ModuleT &module() const { return artifact.module(); }
  /// For the constants that state starts as.
  Bytes constant(size_t index) const { return artifact.constant(index); }
  const Program &program() const { return *loaded; }
  const fb::VariantT &variant() const { return *loaded->describe().variant; }

  const atlas_device_profile &profile() const {
    return loaded->describe().profile;
  }

  /// Null if it has none, or is on several devices.
  Parameters *parameters() const { return replaceable.get(); }
  /// Null likewise.
  RunGate *gate() const;
  /// No swap starts while the result lasts. Hold it until all of a request has
  /// been enqueued.
  RunGate::Pass holdWeights() const {
    return replaceable ? gate()->admitRun() : RunGate::Pass();
  }

  /// Why "auto" chose the CPU; empty if it did not.
  const std::string &fallbackReason() const { return reason; }

  /// Whether a fork has left its device behind. The model and its contexts must
  /// then be neither used nor destroyed.
  bool isOrphaned() const {
    return origin.isInherited() && !loaded->survivesFork();
  }
  /// Fails if it is orphaned.
  Status checkProcess() const;

private:
  Status loadProgram(std::string_view device);
  Status loadOnBestDevice();
  /// Takes a program, and loads the parameters on its device.
  Status adopt(Result<std::unique_ptr<Program>> made);

  Artifact artifact;
  std::unique_ptr<Program> loaded;
  std::unique_ptr<Parameters> replaceable;
  std::string reason;
  ProcessTag origin;
};

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_CORE_MODEL_H
