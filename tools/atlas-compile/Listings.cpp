//===- Listings.cpp - What --emit prints ----------------------------------===//

#include "tools/atlas-compile/Listings.h"

#include "lib/Analysis/Plan.h"
#include "lib/Analysis/State.h"
#include "lib/Compiler/Outputs.h"
#include "lib/Compiler/SizeClasses.h"
#include "lib/Dialect/ControlOps.h"
#include "lib/Dialect/NodeNames.h"
#include "lib/Dialect/Schedules.h"
#include "lib/Transforms/Fusion/MergeJudge.h"
#include "tools/atlas-compile/Words.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/GraphWriter.h"

using namespace mlir;
using llvm::formatv;

namespace atlas {

static void printCuda(raw_ostream &os, const Variant &variant) {
  llvm::ListSeparator gap("\n");
  for (const CudaKernel &kernel : variant.cuda)
    os << gap << "//===-- " << kernel.name << ".cu --===//\n" << kernel.source;
}

static void printPtx(raw_ostream &os, const Variant &variant) {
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
  KernelInterface kernel = variant.interfaceFor(fusion, number);
  os << formatv("{0,3}  {1}  grid {2}", position, kernel.name,
                toString(kernel.grid));
  if (!variant.cuda.empty() && variant.cuda[number].persistentBlocks > 0)
    os << formatv(", at most {0} an SM", variant.cuda[number].persistentBlocks);
  if (fusion.getPrelude())
    os << ", in the prelude";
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

/// For a function without control flow. Returns how many launches it has.
static size_t printLaunches(raw_ostream &os, func::FuncOp function,
                            const Variant &variant,
                            ArrayRef<unsigned> kernels) {
  SmallVector<StateTensor> states = stateTensors(function);
  MergeJudge judge(FamilyRegistry::of(function), *variant.target, {});
  DenseMap<Operation *, size_t> positions;
  for (auto [position, fusion] : llvm::enumerate(function.getOps<FusionOp>())) {
    positions[fusion] = position;
    printLaunch(os, position, fusion, variant, kernels[position], states);
    os << formatv("     estimate  {0:f2} us\n", judge.secondsOf(fusion) * 1e6);
    for (FusionOp neighbour : earlierNeighbours(fusion))
      os << formatv("     apart     from {0}: {1}\n", positions.at(neighbour),
                    judge.explain(neighbour, fusion));
  }
  return positions.size();
}

static void printPlan(raw_ostream &os, const Variant &variant) {
  auto print = [&](const Twine &title, func::FuncOp function,
                   ArrayRef<unsigned> kernels) {
    os << formatv("{0}: {1}, workspace {2} bytes (lower bound {3}){4}\n", title,
                  counted(kernels.size(), "launch"),
                  planned(function, workspaceAttribute),
                  planned(function, workspaceBoundAttribute),
                  hasOpenSizes(function) ? " at the hints" : "");
    for (auto [number, part] : llvm::enumerate(straightFunctions(function))) {
      if (part != function)
        os << formatv("segment {0}, with its own outputs and offsets:\n",
                      number);
      kernels = kernels.drop_front(printLaunches(os, part, variant, kernels));
    }
  };
  print(variant.target->target, variant.function.get(), variant.kernelOfLaunch);
  for (const SizeClass &small : llvm::reverse(variant.sizeClasses))
    print("\n" + variant.target->target + " for " +
              describeSizeClass(small, variant),
          small.function.get(), small.kernelOfLaunch);
}

static void printDot(raw_ostream &os, const Variant &variant) {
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

static void printIr(raw_ostream &os, const Variant &variant, bool withWeights) {
  OpPrintingFlags flags;
  if (!withWeights)
    flags.elideLargeResourceString(0);
  if (variant.prepare) {
    // The two may name the same resources, which a file lists once.
    OwningOpRef<ModuleOp> both =
        ModuleOp::create(variant.function.get().getLoc());
    both->push_back(variant.function.get().clone());
    both->push_back(variant.prepare->function.get().clone());
    both->print(os, flags);
  } else {
    variant.function.get().print(os, flags);
  }
  os << '\n';
}

static void printListing(raw_ostream &os, Listing listing,
                         const Variant &variant, bool withWeights) {
  switch (listing) {
  case Listing::Mlir:
    return printIr(os, variant, withWeights);
  case Listing::Cuda:
    return printCuda(os, variant);
  case Listing::Ptx:
    return printPtx(os, variant);
  case Listing::Plan:
    return printPlan(os, variant);
  case Listing::Dot:
    return printDot(os, variant);
  }
}

absl::Status writeListing(Listing listing, const CompileResult &result,
                          const std::string &path) {
  bool toFile = !path.empty();
  std::string text;
  llvm::raw_string_ostream buffer(text);
  raw_ostream &os = toFile ? static_cast<raw_ostream &>(buffer) : llvm::outs();
  // With its weights, the IR in a file can be compiled again.
  for (ArrayRef<Variant> variants : result.parts)
    printListing(os, listing, variants.front(), /*withWeights=*/toFile);
  return toFile ? writeText(path, text) : absl::OkStatus();
}

} // namespace atlas
