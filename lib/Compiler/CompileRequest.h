//===- CompileRequest.h - What to compile, and how ------------------------===//

#ifndef ATLAS_LIB_COMPILER_COMPILEREQUEST_H
#define ATLAS_LIB_COMPILER_COMPILEREQUEST_H

#include "lib/Artifact/Variant.h"
#include "lib/Compiler/Progress.h"
#include "lib/Compiler/Targets.h"
#include "lib/Import/Onnx.h"

namespace atlas {

/// How far a compile goes. Those that make a listing are of the first target
/// alone.
enum class Goal : uint8_t {
  /// The model as it is imported, for no target.
  Check,
  /// The IR after `lastPhase`.
  Ir,
  /// The plan, and each kernel's CUDA source or CPU code.
  Kernels,
  /// Also what NVRTC makes of that source.
  Binaries,
  /// Every target's variant, in the file `output`.
  Artifact,
  /// A run of the first target that this machine has, against strict fp32.
  Comparison,
};

/// docs/command-line.md describes most fields, under their flags.
struct CompileRequest {
  /// The path of an ONNX or an MLIR file.
  std::string model;
  /// The model's name in the artifact.
  std::string name;
  Goal goal = Goal::Artifact;
  /// The artifact's path. For another goal, the caller may name a file here
  /// that it will write itself, to have it checked as an artifact's path is.
  std::string output;
  /// "import", or the name of one of pipelinePhases().
  std::string lastPhase = "plan";

  Targets targets;
  /// The ordinal of the card that tuning and comparing run on.
  int gpu = 0;
  std::string gpuName() const { return "cuda:" + std::to_string(gpu); }

  ImportOptions import;
  /// A safetensors file that has the parameters' first values, in place of the
  /// model and the artifact.
  std::string weights;
  /// Whether that file is first written, from the model's own values.
  bool savesWeights = false;
  /// Whether the parameters that the model declares become constants.
  bool freezes = false;
  std::string precision = "tf32";
  /// Patterns for the names of nodes.
  std::vector<std::string> keptInFp32;
  /// The compiler chooses where this is unset.
  std::optional<std::vector<Limits>> sizeClasses;
  /// Schedules to prefer, as the tile pass takes them.
  std::string schedule;
  bool checked = false, unfused = false, remarks = false;

  /// The tuning file. `tune` adds to it, and needs one.
  std::string tuning;
  bool tune = false;
  double tuneSeconds = 45;
  /// If not empty, the file that `tune` logs its measurements in.
  std::string tuneLog;

  /// At most one of them is above 1.
  int64_t pipelineParallel = 1, tensorParallel = 1;
  /// 0 for the defaults.
  int64_t microBatches = 0, stageMemory = 0;
  int64_t parts() const { return pipelineParallel * tensorParallel; }

  /// For a comparison: `FILE` or `NAME=FILE`. Other inputs are random.
  std::vector<std::string> inputs;
  std::optional<double> tolerance;

  /// Gets each warning and remark, as text in the form of compile()'s errors.
  std::function<void(llvm::StringRef)> onDiagnostic = [](llvm::StringRef) {};
  Progress onProgress = [](const llvm::Twine &) {};
};

} // namespace atlas

#endif // ATLAS_LIB_COMPILER_COMPILEREQUEST_H
