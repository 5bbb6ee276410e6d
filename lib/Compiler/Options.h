//===- Options.h - The command line of atlas-compile ----------------------===//

#ifndef ATLAS_LIB_COMPILER_OPTIONS_H
#define ATLAS_LIB_COMPILER_OPTIONS_H

#include "lib/Compiler/SizeClasses.h"
#include "lib/Device/Device.h"
#include "lib/Import/Onnx.h"
#include "llvm/Support/Error.h"

namespace atlas {

enum class Listing : uint8_t { None, Mlir, Cuda, Ptx, Plan, Dot };

struct Options {
  std::string model, output;
  /// The model's name in the artifact.
  std::string name;
  /// As `--target` gives them, and the targets that they stand for.
  std::vector<std::string> targetNames = {"cuda", "cpu"};
  llvm::SmallVector<const Device *> targets;
  /// What `cuda` adds for the cards that `targets` leave out; or null.
  const Device *fallback = nullptr;
  /// The ordinals of `--device`.
  llvm::SmallVector<int> gpus;
  /// The card that `--tune` and `--compare` run on.
  int gpu() const { return gpus.empty() ? 0 : gpus.front(); }
  std::string gpuName() const { return "cuda:" + std::to_string(gpu()); }
  std::string precision = "tf32";
  ImportOptions import;
  /// Patterns for the names of nodes.
  std::vector<std::string> keptInFp32;
  /// The compiler chooses where this is unset.
  std::optional<std::vector<Limits>> sizeClasses;
  bool checked = false;
  /// See the tile pass.
  std::string schedule;
  bool tune = false;
  std::string tuning, tuneLog;
  double tuneSeconds = 45;
  int64_t pipelineParallel = 1, tensorParallel = 1;
  /// 0 for the defaults.
  int64_t microBatches = 0, stageMemory = 0;
  int64_t parts() const { return pipelineParallel * tensorParallel; }

  bool compare = false;
  /// The files of `--input`.
  std::vector<std::string> inputs;
  std::optional<double> tolerance;

  Listing listing = Listing::None;
  /// For Listing::Mlir: "import", or one of the pipeline's stages.
  std::string lastStage = "plan";
  bool unfused = false;
  bool json = false, remarks = false, quiet = false;
  bool help = false, version = false;
};

/// An error is one of usage.
llvm::Expected<Options> parseOptions(llvm::ArrayRef<llvm::StringRef> words);

void printHelp(llvm::raw_ostream &os);

} // namespace atlas

#endif // ATLAS_LIB_COMPILER_OPTIONS_H
