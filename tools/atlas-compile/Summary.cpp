//===- Summary.cpp - What atlas-compile says of an artifact ---------------===//

#include "tools/atlas-compile/Summary.h"

#include "lib/Analysis/Plan.h"
#include "lib/Analysis/Preparation.h"
#include "lib/Analysis/State.h"
#include "lib/Compiler/Partition.h"
#include "lib/Compiler/Remedy.h"
#include "lib/Compiler/SizeClasses.h"
#include "lib/Dialect/Schedules.h"
#include "lib/Support/Utf8.h"
#include "tools/atlas-compile/Words.h"
#include "llvm/Support/FileSystem.h"

using namespace mlir;
using llvm::formatv;

namespace atlas {

static std::string formatBytes(uint64_t bytes) {
  auto size = static_cast<double>(bytes);
  if (bytes < 1000)
    return formatv("{0} B", bytes);
  if (bytes < 1000 * uint64_t(1000))
    return formatv("{0:f1} kB", size / 1e3);
  return size < 1e9 ? formatv("{0:f1} MB", size / 1e6)
                    : formatv("{0:f2} GB", size / 1e9);
}

static uint64_t sizeOf(const std::string &path) {
  llvm::sys::fs::file_status status;
  return llvm::sys::fs::status(path, status) ? 0 : status.getSize();
}

static SmallVector<PartEstimate> estimateParts(const CompileResult &result) {
  return llvm::map_to_vector(result.parts, [](ArrayRef<Variant> variants) {
    return PartEstimate::of(variants.front());
  });
}

static void printList(raw_ostream &os, StringRef role,
                      ArrayRef<std::string> lines) {
  constexpr size_t maxListed = 8;
  for (const std::string &line : lines.take_front(maxListed))
    os << formatv("  {0,-9} {1}\n", role, line);
  if (lines.size() > maxListed)
    os << formatv("  and {0} more {1}s\n", lines.size() - maxListed, role);
}

static void printParts(raw_ostream &os, ArrayRef<PartEstimate> parts) {
  for (auto [number, part] : llvm::enumerate(parts))
    os << formatv("  part {0,-4} {1}, {2}, weights {3}, about {4:f0} us\n",
                  number, counted(part.launches, "launch"),
                  counted(part.collectives, "collective"),
                  formatBytes(part.weightBytes), part.seconds * 1e6);
}

void Summary::print(raw_ostream &os) const {
  os << formatv("{0}: {1}\n", request.model, counted(result.nodes, "node"));
  if (request.goal == Goal::Check)
    return;
  ArrayRef<Variant> variants = result.parts.back();
  bool isSplit = result.parts.size() > 1;
  // A variant's signature also has what the passes made of the model's state.
  func::FuncOp function =
      isSplit ? result.model.get() : variants.front().function.get();
  SmallVector<std::string> inputs, outputs, states;
  auto describe = [](Attribute name, Type type) {
    auto text = dyn_cast_if_present<StringAttr>(name);
    return (text ? text.str() + ": " : "") + describeTensor(type);
  };
  for (auto [i, type] : llvm::enumerate(function.getArgumentTypes()))
    inputs.push_back(describe(function.getArgAttr(i, nameAttribute), type));
  for (auto [i, type] : llvm::enumerate(function.getResultTypes()))
    if (!function.getResultAttr(i, replacesAttribute))
      outputs.push_back(
          describe(function.getResultAttr(i, nameAttribute), type));
  for (const StateTensor &state : stateTensors(function))
    states.push_back(std::exchange(inputs[state.argument], "") +
                     (state.growingAxis ? ", grown in place" : ""));
  llvm::erase(inputs, "");

  printList(os, "input", inputs);
  printList(os, "output", outputs);
  printList(os, "state", states);
  SmallVector<std::string> parameters;
  for (ParameterOp op : Preparation::of(result.context.get()).parameters())
    parameters.push_back(describe(op.getNameAttr(), op.getType()));
  printList(os, "parameter", parameters);
  if (isSplit)
    printParts(os, estimateParts(result));
  for (const Variant &variant :
       variants.take_front(isSplit ? 0 : variants.size()))
    os << formatv("  {0,-9} {1} of {2}, workspace {3} (lower bound {4}){5}\n",
                  variant.target->target,
                  counted(variant.launches.size(), "launch"),
                  counted(variant.kernelCount(), "kernel"),
                  formatBytes(variant.planned(workspaceAttribute)),
                  formatBytes(variant.planned(workspaceBoundAttribute)),
                  hasOpenSizes(variant.function.get()) ? " at the hints" : "");
  for (const SizeClass &small : variants.front().sizeClasses)
    os << formatv("  {0,-9} a plan for {1}\n", "and",
                  describeSizeClass(small, variants.front()));
  os << formatv("wrote {0} ({1}) in {2:f1} s\n", request.output,
                formatBytes(sizeOf(request.output)),
                absl::ToDoubleSeconds(elapsed));
}

static llvm::json::Object describe(const Variant &variant) {
  llvm::json::Array kernels;
  SmallVector<std::string> schedules(variant.kernelCount());
  for (auto [fusion, kernel] :
       llvm::zip_equal(variant.launches, variant.kernelOfLaunch))
    schedules[kernel] = formatSchedule(FusionOp(fusion).getScheduleAttr());
  llvm::json::Array classes;
  for (const SizeClass &small : variant.sizeClasses) {
    for (auto [fusion, kernel] : llvm::zip_equal(
             small.function.get().getOps<FusionOp>(), small.kernelOfLaunch))
      schedules[kernel] = formatSchedule(fusion.getScheduleAttr());
    llvm::json::Object limits;
    for (const auto &[name, limit] : small.range.limits)
      limits[llvm::json::fixUTF8(name)] = limit;
    classes.push_back(std::move(limits));
  }
  for (auto [kernel, binary, schedule] :
       llvm::zip(variant.cuda, variant.binaries, schedules))
    if (!binary.cubin.empty())
      kernels.push_back(
          llvm::json::Object{{"name", kernel.name},
                             {"schedule", schedule},
                             {"registers", binary.registers},
                             {"spill_bytes", binary.spillBytes},
                             {"serialized_wgmma", binary.serialized}});
  return llvm::json::Object{
      {"target", variant.target->target},
      {"card", variant.target->name},
      {"kernels", variant.launches.size()},
      {"distinct_kernels", variant.kernelCount()},
      {"workspace_bytes", variant.planned(workspaceAttribute)},
      {"workspace_lower_bound_bytes", variant.planned(workspaceBoundAttribute)},
      {"size_classes", std::move(classes)},
      {"cubins", std::move(kernels)}};
}

llvm::json::Object Summary::toJson() const {
  if (request.goal == Goal::Check)
    return llvm::json::Object{{"nodes", result.nodes}};
  ArrayRef<Variant> variants = result.parts.back();
  llvm::json::Object summary = describe(variants.front());
  summary["nodes"] = result.nodes;
  llvm::json::Array parameters;
  for (ParameterOp op : Preparation::of(result.context.get()).parameters())
    parameters.push_back(asUtf8(op.getName()));
  summary["parameters"] = std::move(parameters);
  summary["artifact_bytes"] = sizeOf(request.output);
  summary["seconds"] = absl::ToDoubleSeconds(elapsed);
  summary["files_read"] =
      llvm::json::Array(llvm::map_range(result.filesRead, asUtf8));
  llvm::json::Array all;
  for (const Variant &variant : variants)
    all.push_back(describe(variant));
  summary["variants"] = std::move(all);
  llvm::json::Array estimates;
  for (const PartEstimate &part : estimateParts(result))
    estimates.push_back(
        llvm::json::Object{{"estimated_us", part.seconds * 1e6},
                           {"kernels", part.launches},
                           {"weight_bytes", part.weightBytes},
                           {"input_bytes", part.inputBytes},
                           {"output_bytes", part.outputBytes},
                           {"collectives", part.collectives},
                           {"collective_bytes", part.collectiveBytes}});
  summary["parts"] = std::move(estimates);
  return summary;
}

llvm::json::Object describeFailure(const absl::Status &failure) {
  llvm::json::Object report = detailsOf(failure);
  report["error"] = asUtf8(failure.message());
  return report;
}

} // namespace atlas
