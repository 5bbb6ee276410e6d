//===- Options.h - atlas-run's command line ---------------------*- C++ -*-===//

#ifndef ATLAS_RUN_OPTIONS_H
#define ATLAS_RUN_OPTIONS_H

#include "atlas/runtime.h"

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace atlas::run {

struct Options {
  /// Throws flags::UsageError. `words` leaves out the program's name.
  static Options parse(std::span<const char *const> words);
  static std::string helpText();

  /// The devices that `device` lists, or may turn out to mean.
  std::vector<std::string> deviceNames() const;
  bool spansDevices() const {
    return device.starts_with("ranks") || device.find(',') != std::string::npos;
  }
  bool measures() const { return bench || profile; }

  std::string artifact;
  std::string device = "auto";
  /// Each is FILE or NAME=FILE; only the model's input names tell which.
  std::vector<std::string> inputs;
  std::map<std::string, int64_t> dimensions;
  /// Safetensors files, in the order that they are applied.
  std::vector<std::string> weights;
  std::string outputDir;
  std::string trace;
  std::optional<size_t> memoryLimit;
  /// Set by any of the flags that shape tiles.
  std::optional<atlas_tiling> tiling;
  bool tiled = false;
  bool allowTiling = false;
  bool devices = false;
  /// 0 leaves it to the runtime.
  size_t threads = 0;
  bool bench = false;
  bool profile = false;
  bool json = false;
  bool help = false;
  bool version = false;
};

} // namespace atlas::run

#endif // ATLAS_RUN_OPTIONS_H
