//===- Listings.cpp - What atlas-compile prints ---------------------------===//

#include "lib/Compiler/Listings.h"

#include "lib/Analysis/Plan.h"
#include "lib/Analysis/State.h"
#include "lib/Dialect/NodeNames.h"
#include "lib/Dialect/Schedules.h"
#include "lib/Transforms/Fusion/MergeJudge.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/GraphWriter.h"
#include "llvm/Support/JSON.h"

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

/// `1 launch`, `2 launches`
static std::string counted(uint64_t count, StringRef noun) {
  StringRef plural = noun.ends_with("ch") ? "es" : "s";
  return formatv("{0} {1}{2}", count, noun, count == 1 ? "" : plural);
}

static std::string describeTensor(Type type) {
  return formatv("{0}{1}", cast<ShapedType>(type).getElementType(),
                 toString(shapeOf(type)));
}

void printCudaListing(raw_ostream &os, const Variant &variant) {
  llvm::ListSeparator gap("\n");
  for (const CudaKernel &kernel : variant.cuda)
    os << gap << "//===-- " << kernel.name << ".cu --===//\n" << kernel.source;
}

void printPtxListing(raw_ostream &os, const Variant &variant) {
  for (const CudaBinary &binary : variant.binaries)
    os << binary.ptx << '\n';
}

/// `workspace 4096`, `output 0` or `state 'past'`, numbered as in the artifact.
static std::string describePlace(BufferAttr place, func::FuncOp function,
                                 ArrayRef<StateTensor> states) {
  int64_t position = place.getPosition();
  if (place.getKind() == BufferKind::Error)
    return "the error word";
  if (place.getKind() == BufferKind::Output)
    for (const StateTensor &state : states) {
      auto name =
          function.getArgAttrOfType<StringAttr>(state.argument, nameAttribute);
      if (state.result == place.getPosition())
        return formatv("state '{0}'",
                       name ? name.str()
                            : "input_" + std::to_string(state.argument));
      position -= state.result < place.getPosition();
    }
  return formatv("{0} {1}", stringifyBufferKind(place.getKind()), position);
}

static void printLaunch(raw_ostream &os, size_t position, FusionOp fusion,
                        const Variant &variant, unsigned number,
                        ArrayRef<StateTensor> states) {
  const KernelInterface &kernel = variant.kernel(number);
  os << formatv("{0,3}  {1}  grid {2}", position, kernel.name,
                toString(kernel.grid));
  if (!variant.cuda.empty() && variant.cuda[number].persistentBlocks > 0)
    os << formatv(", at most {0} an SM", variant.cuda[number].persistentBlocks);
  if (ArrayRef<int64_t> after = fusion.getAfter().value_or(ArrayRef<int64_t>());
      !after.empty())
    os << formatv("  after {0}", llvm::iterator_range(after));
  os << "\n     nodes     " << llvm::join(nodeNames(fusion.getLoc()), ", ")
     << "\n     schedule  " << formatSchedule(fusion.getScheduleAttr()) << '\n';
  for (auto [type, place] :
       llvm::zip(fusion.getResultTypes(),
                 fusion.getBuffersAttr().getAsRange<BufferAttr>()))
    os << formatv(
        "     writes    {0} to {1}\n", describeTensor(type),
        describePlace(place, fusion->getParentOfType<func::FuncOp>(), states));
}

void printPlanListing(raw_ostream &os, const Variant &variant) {
  auto print = [&](const Twine &title, func::FuncOp function,
                   ArrayRef<unsigned> kernels) {
    os << formatv("{0}: {1}, workspace {2} bytes (lower bound {3})\n", title,
                  counted(kernels.size(), "launch"),
                  planned(function, workspaceAttribute),
                  planned(function, workspaceBoundAttribute));
    SmallVector<StateTensor> states = stateTensors(function);
    MergeJudge judge(FamilyRegistry::of(function), *variant.target, {});
    DenseMap<Operation *, size_t> positions;
    for (auto [position, fusion] :
         llvm::enumerate(function.getOps<FusionOp>())) {
      positions[fusion] = position;
      printLaunch(os, position, fusion, variant, kernels[position], states);
      for (FusionOp neighbour : earlierNeighbours(fusion))
        os << formatv("     apart     from {0}: {1}\n", positions.at(neighbour),
                      judge.explain(neighbour, fusion));
    }
  };
  print(variant.target->target, variant.function.get(), variant.kernelOfLaunch);
  for (const SizeClass &small : llvm::reverse(variant.sizeClasses))
    print("\n" + variant.target->target + " for " + toString(small.limits),
          small.function.get(), small.kernelOfLaunch);
}

void printDotListing(raw_ostream &os, const Variant &variant) {
  func::FuncOp function = variant.function.get();
  DenseMap<Value, std::string> sources;
  auto addNode = [&](const std::string &id, const std::string &label,
                     StringRef shape) {
    os << formatv("  {0} [label=\"{1}\", shape={2}];\n", id,
                  llvm::DOT::EscapeString(label), shape);
  };
  auto addEdge = [&](Value input, const std::string &to) {
    for (SmallVector<Value> pending{input}; !pending.empty();) {
      Value tensor = pending.pop_back_val();
      if (auto append = tensor.getDefiningOp<AppendOp>())
        pending.append({append.getRows(), append.getInput()});
      else if (sources.contains(tensor)) // Weights are left out.
        os << formatv("  {0} -> {1} [label=\"{2}\"];\n", sources[tensor], to,
                      describeTensor(tensor.getType()));
    }
  };
  auto nameOr = [](Attribute name, const std::string &id) {
    return isa_and_present<StringAttr>(name) ? cast<StringAttr>(name).str()
                                             : id;
  };

  os << "digraph model {\n";
  for (auto [i, input] : llvm::enumerate(function.getArguments())) {
    std::string id = sources[input] = formatv("input{0}", i);
    addNode(id, nameOr(function.getArgAttr(i, nameAttribute), id), "oval");
  }
  for (size_t position = 0; FusionOp fusion : variant.launches) {
    std::string id = formatv("launch{0}", position);
    addNode(id, variant.kernelOf(position++).name, "box");
    for (Value input : fusion.getInputs())
      addEdge(input, id);
    for (Value result : fusion.getResults())
      sources[result] = id;
  }
  for (auto [i, output] :
       llvm::enumerate(function.front().getTerminator()->getOperands())) {
    std::string id = formatv("output{0}", i);
    addNode(id, nameOr(function.getResultAttr(i, nameAttribute), id), "oval");
    addEdge(output, id);
  }
  os << "}\n";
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
  func::FuncOp function = whole;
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

  os << formatv("{0}: {1}\n", model, counted(nodes, "node"));
  printList(os, "input", inputs);
  printList(os, "output", outputs);
  printList(os, "state", states);
  if (parts.size() > 1)
    printParts(os, parts);
  for (const Variant &variant :
       variants.take_front(parts.size() > 1 ? 0 : variants.size()))
    os << formatv("  {0,-9} {1} of {2}, workspace {3} (lower bound {4})\n",
                  variant.target->target,
                  counted(variant.launches.size(), "launch"),
                  counted(variant.kernelCount(), "kernel"),
                  formatBytes(variant.planned(workspaceAttribute)),
                  formatBytes(variant.planned(workspaceBoundAttribute)));
  for (const SizeClass &small : variants.front().sizeClasses)
    os << formatv("  {0,-9} a plan for {1}\n", "and", toString(small.limits));
  os << formatv("wrote {0} ({1}) in {2:f1} s\n", output,
                formatBytes(artifactBytes), seconds);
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
    for (const auto &[name, limit] : small.limits)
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
      {"kernels", variant.launches.size()},
      {"distinct_kernels", variant.kernelCount()},
      {"workspace_bytes", variant.planned(workspaceAttribute)},
      {"workspace_lower_bound_bytes", variant.planned(workspaceBoundAttribute)},
      {"size_classes", std::move(classes)},
      {"cubins", std::move(kernels)}};
}

void Summary::printJson(raw_ostream &os) const {
  llvm::json::Object summary = describe(variants.front());
  summary["nodes"] = nodes;
  summary["artifact_bytes"] = artifactBytes;
  summary["seconds"] = seconds;
  summary["files_read"] =
      llvm::json::Array(llvm::map_range(filesRead, [](const std::string &path) {
        return llvm::json::isUTF8(path) ? path : llvm::json::fixUTF8(path);
      }));
  llvm::json::Array all;
  for (const Variant &variant : variants)
    all.push_back(describe(variant));
  summary["variants"] = std::move(all);
  llvm::json::Array estimates;
  for (const PartEstimate &part : parts)
    estimates.push_back(
        llvm::json::Object{{"estimated_us", part.seconds * 1e6},
                           {"kernels", part.launches},
                           {"weight_bytes", part.weightBytes},
                           {"input_bytes", part.inputBytes},
                           {"output_bytes", part.outputBytes},
                           {"collectives", part.collectives},
                           {"collective_bytes", part.collectiveBytes}});
  summary["parts"] = std::move(estimates);
  os << formatv("{0:2}\n", llvm::json::Value(std::move(summary)));
}

} // namespace atlas
