//===- Onnx.cpp - From an ONNX file to a module ---------------------------===//

#include "lib/Import/Onnx.h"

#include "lib/Dialect/ControlOps.h"
#include "lib/Frontend/Agreement.h"
#include "lib/Import/Assumptions.h"
#include "lib/Import/GraphImporter.h"
#include "lib/Import/NodeOrder.h"
#include "lib/Import/OnnxState.h"
#include "lib/Import/RandomSource.h"
#include "lib/Import/Signature.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;

namespace atlas {
namespace importer {

static std::shared_ptr<const onnx::ModelProto> readModel(StringRef path) {
  std::shared_ptr<const rt::Mapping> file = readWholeFile(path.str());
  StringRef bytes = textOf(*file);
  if (bytes.starts_with("version https://git-lfs"))
    throw Refusal{"this is a Git LFS pointer, not the model that it points to",
                  {"fetch the model with `git lfs pull`"}};
  if (bytes.starts_with("PK\x03\x04"))
    throw Refusal{"this is a zip archive, not an ONNX model",
                  {"a PyTorch checkpoint needs torch.onnx.export first"}};
  require(bytes.size() <= std::numeric_limits<int>::max(),
          "the file is over protobuf's limit of 2 GB; save its weights as "
          "external data");
  auto model = std::make_shared<onnx::ModelProto>();
  require(model->ParseFromString(std::string_view(bytes)),
          "this is not an ONNX model, or it is truncated or corrupt");
  require(model->has_graph(), "this is not an ONNX model: it has no graph");
  require(model->graph().output_size() > 0, "the model has no outputs");
  sortNodes(*model);
  return model;
}

static void addInputs(func::FuncOp function, ArrayRef<Input> inputs,
                      Graph &graph, GraphImporter &importer) {
  Block &body = function.front();
  SmallVector<DictionaryAttr> names;
  for (const Input &input : inputs) {
    if (input.binding) {
      importer.define(input.name, input.binding);
      continue;
    }
    StringAttr name = graph.builder.getStringAttr(input.name);
    importer.define(
        name, Tensor(graph, body.addArgument(input.type, NameLoc::get(name))));
    names.push_back(graph.builder.getDictionaryAttr({{nameAttribute, name}}));
  }
  function.setType(graph.builder.getFunctionType(body.getArgumentTypes(), {}));
  function.setAllArgAttrs(names);
}

static void addOutputs(func::FuncOp function, ArrayRef<Tensor> outputs,
                       const onnx::GraphProto &proto, TensorBuilder &builder) {
  SmallVector<Value> values;
  SmallVector<DictionaryAttr> names;
  for (auto [output, declared] : llvm::zip_equal(outputs, proto.output())) {
    int type = declared.type().tensor_type().elem_type();
    require(type == 0 || type == exportType(output.element()),
            "the output '{0}' is of {1}, but is declared with another type",
            declared.name(), typeName(output.element()));
    values.push_back(output.value());
    names.push_back(builder.getDictionaryAttr(
        {{nameAttribute, builder.getStringAttr(declared.name())}}));
  }
  func::ReturnOp::create(builder, builder.getUnknownLoc(), values);
  function.setType(builder.getFunctionType(function.getArgumentTypes(),
                                           TypeRange(ValueRange(values))));
  function.setAllResultAttrs(names);
}

/// Most shape arithmetic is read at import, and used by nothing afterwards.
/// `needed` gathers the dimensions that the ops which stay refer to.
static void eraseUnusedOps(Block &body, llvm::StringSet<> &needed) {
  auto need = [&](SizesAttr sizes) {
    for (const Expr &size : sizes.getValues())
      size.forEachVariable(
          [&](const AtomRef &atom) { needed.insert(atom->name); });
  };
  auto isNeeded = [&](const Expr &dimension) {
    return needed.contains(dimension.asAtom()->name);
  };
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(body))) {
    if (op.use_empty() &&
        !isa<func::ReturnOp, YieldOp, CheckSizeOp, AssertOp>(op) &&
        llvm::none_of(dimensionsDefinedBy(&op), isNeeded)) {
      op.erase();
      continue;
    }
    op.getAttrDictionary().walk(need);
    for (Type type : op.getResultTypes())
      type.walk(need);
    for (Region &region : op.getRegions())
      eraseUnusedOps(region.front(), needed);
  }
}

/// Moves the bounds of dimensions that come from data out of `options`.
static void takeDataBounds(ImportOptions &options, Graph &graph) {
  std::erase_if(options.dimensions, [&](const auto &entry) {
    return StringRef(entry.first).starts_with(dataDimensionPrefix) &&
           graph.givenBounds.insert(entry).second;
  });
}

namespace {
/// The outcome of importing with some assumptions.
struct Attempt {
  /// Null if the model was refused.
  OwningOpRef<ModuleOp> module;
  /// The warnings, and then any error.
  std::vector<Diagnostic> diagnostics;

  NamedExtents extents;
  /// Of the node that was refused.
  std::vector<int> progress;
  ImportFailure failure;
  Mismatches mismatches;
  /// See OnnxState's members of these names.
  bool hasWindows = false, hasCopiedExtents = false;
  std::vector<std::string> shortLoops;
};

/// The rare cases that a run rejects, so that the shapes stay simple enough for
/// later nodes. See OnnxState::assumesWindowsFit and
/// OnnxState::forbidsCopiedExtents.
struct Guards {
  bool windowsFit = false, noCopiedExtents = false;
};
} // namespace

static void importModel(Attempt &attempt, Graph &graph, StringRef path,
                        std::shared_ptr<const onnx::ModelProto> &model,
                        ImportOptions options) {
  ModuleOp module = *attempt.module;
  takeDataBounds(options, graph);
  TensorBuilder &builder = graph.builder;
  builder.setInsertionPointToEnd(module.getBody());
  auto function = func::FuncOp::create(builder, builder.getUnknownLoc(), "main",
                                       builder.getFunctionType({}, {}));
  builder.setInsertionPointToEnd(function.addEntryBlock());

  if (!model)
    model = readModel(path);
  FileReader files;
  TensorReader reader(graph, files, path.str(), options.externalData);
  CustomOps customOps;
  for (const std::string &file : options.customOps)
    about("custom op", file,
          [&] { customOps.define(textOf(*files.open(file))); });
  GraphImporter importer(graph, reader, model, std::move(customOps));
  std::vector<Input> inputs =
      readInputs(graph, reader, model->graph(), options);
  for (const Input &input : inputs)
    for (auto [name, extent] :
         llvm::zip(input.extentNames, shapeOf(input.type)))
      if (!extent.isConstant() &&
          !llvm::is_contained(attempt.extents, std::pair(name, extent)))
        attempt.extents.emplace_back(name, extent);
  addInputs(function, inputs, graph, importer);
  RandomSource random(function, options.seed);
  llvm::SaveAndRestore drawing(OnnxState::of(graph).random, &random);
  SmallVector<Tensor> outputs;
  try {
    outputs = importer.run();
  } catch (const Refusal &) {
    attempt.progress = importer.progress();
    attempt.hasWindows = OnnxState::of(graph).hasWindows;
    attempt.hasCopiedExtents = OnnxState::of(graph).hasCopiedExtents;
    attempt.shortLoops = OnnxState::of(graph).shortLoops;
    throw;
  }
  addOutputs(function, outputs, model->graph(), builder);
  random.finish(graph);
  for (const std::string &name : llvm::make_first_range(graph.givenBounds))
    refuse("--dim names '{0}', but the model has no such dimension", name);
  llvm::StringSet<> needed;
  eraseUnusedOps(function.front(), needed);
  module->setAttr(nodeCountAttribute,
                  builder.getI64IntegerAttr(model->graph().node_size()));
  module->setAttr(filesAttribute,
                  builder.getStrArrayAttr(
                      llvm::to_vector_of<StringRef>(files.filesRead())));
}

static Attempt tryImport(MLIRContext &context, StringRef path,
                         std::shared_ptr<const onnx::ModelProto> &model,
                         const ImportOptions &options, Guards guards,
                         const llvm::StringSet<> &unrolledLoops) {
  Attempt attempt{ModuleOp::create(UnknownLoc::get(&context))};
  Graph graph(context);
  OnnxState::of(graph).assumesWindowsFit = guards.windowsFit;
  OnnxState::of(graph).forbidsCopiedExtents = guards.noCopiedExtents;
  OnnxState::of(graph).unrolledLoops = unrolledLoops;
  Refusal refusal;
  std::string builderError;
  try {
    // The builder's errors lack the context that a Refusal gathers.
    ScopedDiagnosticHandler capture(&context, [&](Diagnostic &diagnostic) {
      if (diagnostic.getSeverity() == DiagnosticSeverity::Error)
        builderError = diagnostic.str();
      else
        attempt.diagnostics.push_back(std::move(diagnostic));
      return success();
    });
    importModel(attempt, graph, path, model, options);
    return attempt;
  } catch (const Refusal &caught) {
    refusal = caught;
  } catch (const std::exception &exception) { // from libonnx
    refusal.message = exception.what();
  }
  attempt.mismatches = refusal.mismatches;
  auto function = cast<func::FuncOp>(attempt.module->getBody()->front());
  attempt.failure = {traceToInputs(refusal.needs, function),
                     inputAxes(function), attempt.progress};
  Diagnostic &error = attempt.diagnostics.emplace_back(
      graph.builder.getLocation(), DiagnosticSeverity::Error);
  error << refusal.message + builderError;
  for (const std::string &note : refusal.notes)
    error.attachNote() << note;
  attempt.module = nullptr;
  return attempt;
}

namespace {
/// Looks for assumptions under which a model imports; see Assumptions.h.
class Search {
public:
  Search(MLIRContext &context, StringRef path, const ImportOptions &given)
      : context(context), path(path), given(given) {}

  OwningOpRef<ModuleOp> run(ImportFailure *failure);

private:
  /// Each with the node that needs it.
  using Assumptions = std::vector<std::pair<Assumption, Location>>;

  ImportOptions optionsWith(const Assumptions &assumptions) const;
  Attempt attempt(const Assumptions &assumptions);
  bool advance();
  bool addGuard(bool &guard, bool applies);
  bool unrollLoops();
  void dropNeedless();
  bool fitTable();
  void suggestRange();

  MLIRContext &context;
  StringRef path;
  const ImportOptions &given;
  std::shared_ptr<const onnx::ModelProto> model;
  Assumptions assumed;
  Attempt best;
  Guards guards;
  llvm::StringSet<> unrolledLoops;
  int attemptsLeft = 48, unrollingsLeft = 256;
};
} // namespace

ImportOptions Search::optionsWith(const Assumptions &assumptions) const {
  ImportOptions options = given;
  for (const Assumption &assumption : llvm::make_first_range(assumptions))
    options = assumption.appliedTo(std::move(options));
  return options;
}

Attempt Search::attempt(const Assumptions &assumptions) {
  --attemptsLeft;
  return tryImport(context, path, model, optionsWith(assumptions), guards,
                   unrolledLoops);
}

/// Adds a guess that gets past the node. Its operands may disagree on several
/// axes, so failing that, it adds one that leaves only others.
bool Search::advance() {
  std::optional<std::pair<Assumptions, Attempt>> chosen;
  for (const Assumption &guess :
       guessAssumptions(best.mismatches, best.extents, optionsWith(assumed))) {
    if (attemptsLeft <= 0)
      break;
    Assumptions more = assumed;
    more.emplace_back(guess, best.diagnostics.back().getLocation());
    Attempt next = attempt(more);
    bool passes = next.module || next.progress > best.progress;
    if (passes ||
        (!chosen && next.progress == best.progress &&
         !next.mismatches.empty() && next.mismatches != best.mismatches))
      chosen.emplace(std::move(more), std::move(next));
    if (passes)
      break;
  }
  if (chosen)
    std::tie(assumed, best) = std::move(*chosen);
  return chosen.has_value();
}

/// Sets one of `guards`, if that gets past the node.
bool Search::addGuard(bool &guard, bool applies) {
  if (guard || !applies)
    return false;
  guard = true;
  Attempt next = tryImport(context, path, model, optionsWith(assumed), guards,
                           unrolledLoops);
  guard = next.module || next.progress > best.progress;
  if (guard)
    best = std::move(next);
  return guard;
}

/// Unrolls the last 1, 2, 4... short loops, until that gets past the node.
bool Search::unrollLoops() {
  ArrayRef<std::string> loops = best.shortLoops;
  llvm::StringSet<> more = unrolledLoops;
  for (size_t count = 1; count < 2 * loops.size() && unrollingsLeft > 0;
       count *= 2) {
    --unrollingsLeft;
    more.insert_range(loops.take_back(count));
    Attempt next =
        tryImport(context, path, model, optionsWith(assumed), guards, more);
    if (next.module || next.progress > best.progress) {
      unrolledLoops = std::move(more);
      best = std::move(next);
      return true;
    }
  }
  return false;
}

/// Drops each guess that the import turns out not to need.
void Search::dropNeedless() {
  for (size_t i = assumed.size() - 1; i-- > 0;) {
    if (assumed[i].second != assumed[i + 1].second)
      continue;
    Assumptions fewer = assumed;
    fewer.erase(fewer.begin() + static_cast<ptrdiff_t>(i));
    if (Attempt next = attempt(fewer); next.module) {
      assumed = std::move(fewer);
      best = std::move(next);
    }
  }
}

/// Narrows an assumed range to the shortest table that it gathers from.
bool Search::fitTable() {
  SmallVector<IndexCheck> checks =
      indexChecks(cast<func::FuncOp>(best.module->getBody()->front()));
  auto upperBoundOf = [](const Assumption &range) {
    return std::get<DimensionRange>(range.value).max;
  };
  Assumptions more = assumed;
  for (const IndexCheck &check : checks) {
    std::optional<Assumption> range =
        assumeInRange(check, optionsWith(assumed));
    if (!range || (more.size() > assumed.size() &&
                   upperBoundOf(more.back().first) <= upperBoundOf(*range)))
      continue;
    more = assumed;
    more.emplace_back(*range, NameLoc::get(check.node));
  }
  if (more.size() == assumed.size() || attemptsLeft <= 0)
    return false;
  Attempt next = attempt(more);
  if (!next.module)
    return false;
  assumed = std::move(more);
  best = std::move(next);
  return true;
}

/// A range that was given is never narrowed, but the refusal can say how to.
void Search::suggestRange() {
  ImportOptions open = optionsWith(assumed);
  open.dimensions.clear();
  for (const Assumption &guess :
       guessAssumptions(best.mismatches, best.extents, open))
    if (const auto *range = std::get_if<DimensionRange>(&guess.value);
        range && given.dimensions.contains(guess.name)) {
      Assumptions more = assumed;
      more.emplace_back(guess, best.diagnostics.back().getLocation());
      if (Attempt next = attempt(more);
          !next.module && next.progress <= best.progress)
        continue;
      best.diagnostics.back().attachNote()
          << llvm::formatv("this node takes --dim {0}={1}:{2}", guess.name,
                           range->min, range->max)
                 .str();
      return;
    }
}

OwningOpRef<ModuleOp> Search::run(ImportFailure *failure) {
  best = attempt(assumed);
  while (!best.module &&
         (addGuard(guards.noCopiedExtents, best.hasCopiedExtents) ||
          advance() || addGuard(guards.windowsFit, best.hasWindows) ||
          unrollLoops())) {
  }
  if (!assumed.empty() && best.module)
    dropNeedless();
  while (best.module && fitTable()) {
  }
  // A refusal is about the model as it stands at that node, not about guesses
  // that failed to mend it.
  if (!best.module && std::erase_if(assumed, [&](const auto &entry) {
                        return entry.second ==
                               best.diagnostics.back().getLocation();
                      }) != 0)
    best = attempt(assumed);
  if (!best.module)
    suggestRange();
  for (const auto &[assumption, node] : assumed)
    context.getDiagEngine().emit(assumption.warning(node));
  for (Diagnostic &diagnostic : best.diagnostics)
    context.getDiagEngine().emit(std::move(diagnostic));
  if (failure)
    *failure = std::move(best.failure);
  return std::move(best.module);
}

} // namespace importer

std::set<std::string> supportedOperators() {
  return importer::GraphImporter::operators();
}

OwningOpRef<ModuleOp> importOnnx(MLIRContext &context, StringRef path,
                                 const ImportOptions &options,
                                 ImportFailure *failure) {
  context.loadDialect<AtlasDialect, func::FuncDialect>();
  return importer::Search(context, path, options).run(failure);
}

} // namespace atlas
