//===- Listings.cpp - What atlas-compile prints ---------------------------===//

#include "Listings.h"

#include "atlas/Analysis/Plan.h"
#include "atlas/Analysis/Schedule/Tuning.h"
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

static void printLaunch(raw_ostream &os, const Variant &variant,
                        size_t position) {
  FusionOp fusion = variant.launches[position];
  const KernelInterface &kernel = variant.kernelOf(position);
  os << formatv("{0,3}  {1}  grid {2}", position, kernel.name,
                toString(kernel.grid));
  if (ArrayRef<int64_t> after = fusion.getAfter().value_or(ArrayRef<int64_t>());
      !after.empty())
    os << formatv("  after {0}", llvm::iterator_range(after));
  os << "\n     nodes     " << llvm::join(nodeNames(fusion.getLoc()), ", ")
     << "\n     schedule  " << formatSchedule(fusion.getScheduleAttr()) << '\n';
  for (auto [type, place] :
       llvm::zip(fusion.getResultTypes(),
                 fusion.getBuffersAttr().getAsRange<BufferAttr>()))
    os << formatv("     writes    {0} to {1} {2}\n", describeTensor(type),
                  stringifyBufferKind(place.getKind()), place.getPosition());
}

void printPlanListing(raw_ostream &os, const Variant &variant) {
  os << formatv("{0}: {1}, workspace {2} bytes (lower bound {3})\n",
                variant.target->name,
                counted(variant.launches.size(), "launch"),
                variant.planned(workspaceAttribute),
                variant.planned(workspaceBoundAttribute));
  for (size_t position = 0; position < variant.launches.size(); ++position)
    printLaunch(os, variant, position);
}

void printDotListing(raw_ostream &os, const Variant &variant) {
  func::FuncOp function = variant.function.get();
  DenseMap<Value, std::string> sources;
  auto addNode = [&](const std::string &id, const std::string &label,
                     StringRef shape) {
    os << formatv("  {0} [label=\"{1}\", shape={2}];\n", id,
                  llvm::DOT::EscapeString(label), shape);
  };
  auto addEdge = [&](Value tensor, const std::string &to) {
    if (sources.contains(tensor)) // Weights are left out.
      os << formatv("  {0} -> {1} [label=\"{2}\"];\n", sources[tensor], to,
                    describeTensor(tensor.getType()));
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

void Summary::print(raw_ostream &os) const {
  func::FuncOp function = variants.front().function.get();
  auto printTensor = [&](StringRef role, Attribute name, Type type) {
    os << formatv("  {0,-9} ", role);
    if (auto text = dyn_cast_if_present<StringAttr>(name))
      os << text.getValue() << ": ";
    os << describeTensor(type) << '\n';
  };
  constexpr unsigned mostListed = 8;
  os << formatv("{0}: {1}\n", model, counted(nodes, "node"));
  for (auto [i, type] :
       llvm::enumerate(function.getArgumentTypes().take_front(mostListed)))
    printTensor("input", function.getArgAttr(i, nameAttribute), type);
  if (function.getNumArguments() > mostListed)
    os << formatv("  and {0} more inputs\n",
                  function.getNumArguments() - mostListed);
  for (auto [i, type] :
       llvm::enumerate(function.getResultTypes().take_front(mostListed)))
    printTensor("output", function.getResultAttr(i, nameAttribute), type);
  if (function.getNumResults() > mostListed)
    os << formatv("  and {0} more outputs\n",
                  function.getNumResults() - mostListed);
  for (const Variant &variant : variants)
    os << formatv("  {0,-9} {1} of {2}, workspace {3} (lower bound {4})\n",
                  variant.target->name,
                  counted(variant.launches.size(), "launch"),
                  counted(variant.kernelCount(), "kernel"),
                  formatBytes(variant.planned(workspaceAttribute)),
                  formatBytes(variant.planned(workspaceBoundAttribute)));
  os << formatv("wrote {0} ({1}) in {2:f1} s\n", output,
                formatBytes(artifactBytes), seconds);
}

static llvm::json::Object describe(const Variant &variant) {
  llvm::json::Array kernels;
  SmallVector<std::string> schedules(variant.kernelCount());
  for (auto [fusion, kernel] :
       llvm::zip_equal(variant.launches, variant.kernelOfLaunch))
    schedules[kernel] = formatSchedule(FusionOp(fusion).getScheduleAttr());
  for (auto [kernel, binary, schedule] :
       llvm::zip(variant.cuda, variant.binaries, schedules))
    kernels.push_back(
        llvm::json::Object{{"name", kernel.name},
                           {"schedule", schedule},
                           {"registers", binary.registers},
                           {"spill_bytes", binary.spillBytes},
                           {"serialized_wgmma", binary.serialized}});
  return llvm::json::Object{
      {"target", variant.target->name},
      {"kernels", variant.launches.size()},
      {"distinct_kernels", variant.kernelCount()},
      {"workspace_bytes", variant.planned(workspaceAttribute)},
      {"workspace_lower_bound_bytes", variant.planned(workspaceBoundAttribute)},
      {"cubins", std::move(kernels)}};
}

void Summary::printJson(raw_ostream &os) const {
  llvm::json::Object summary = describe(variants.front());
  summary["nodes"] = nodes;
  summary["artifact_bytes"] = artifactBytes;
  summary["seconds"] = seconds;
  llvm::json::Array all;
  for (const Variant &variant : variants)
    all.push_back(describe(variant));
  summary["variants"] = std::move(all);
  os << formatv("{0:2}\n", llvm::json::Value(std::move(summary)));
}

} // namespace atlas
