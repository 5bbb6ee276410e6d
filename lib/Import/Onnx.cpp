//===- Onnx.cpp - From an ONNX file to a module ---------------------------===//

#include "lib/Import/Onnx.h"

#include "lib/Dialect/ControlOps.h"
#include "lib/Frontend/Agreement.h"
#include "lib/Import/GraphImporter.h"
#include "lib/Import/Narrowing.h"
#include "lib/Import/NodeOrder.h"
#include "lib/Import/OnnxState.h"
#include "lib/Import/Parameters.h"
#include "lib/Import/RandomSource.h"
#include "lib/Import/Signature.h"
#include "lib/Import/Weights.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/ADT/SetOperations.h"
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
  normalizeWeights(*model);
  sortNodes(*model);
  return model;
}

static void addInputs(func::FuncOp function, ArrayRef<Input> inputs,
                      const Narrowing &narrowing, Graph &graph,
                      GraphImporter &importer) {
  Block &body = function.front();
  SmallVector<DictionaryAttr> names;
  for (const Input &input : inputs) {
    if (input.binding)
      continue;
    StringAttr name = graph.builder.getStringAttr(input.name);
    body.addArgument(narrowing.typeOf(input), NameLoc::get(name));
    names.push_back(graph.builder.getDictionaryAttr({{nameAttribute, name}}));
  }
  function.setType(graph.builder.getFunctionType(body.getArgumentTypes(), {}));
  function.setAllArgAttrs(names);
  ArrayRef<BlockArgument> arguments = body.getArguments();
  for (const Input &input : inputs)
    importer.define(input.name,
                    input.binding ? *input.binding
                                  : respell({graph, arguments.consume_front()},
                                            narrowing.shapeOf(input)));
}

static void addOutputs(func::FuncOp function, ArrayRef<Port> outputs,
                       TensorBuilder &builder) {
  SmallVector<Value> values;
  SmallVector<DictionaryAttr> names;
  for (const auto &[name, tensor] : outputs) {
    values.push_back(tensor.value());
    names.push_back(builder.getDictionaryAttr(
        {{nameAttribute, builder.getStringAttr(name)}}));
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
    if (op.use_empty() && !op.hasAttr(guardsAttribute) &&
        !isa<func::ReturnOp, YieldOp, CheckSizeOp, AssertOp, ParameterOp>(op) &&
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
/// What an import is told, beyond the user's options.
struct Choices {
  Narrowing narrowing;
  /// See Broadcasting::rigid.
  std::optional<Broadcasting::Names> rigid;
  /// See OnnxState's members of these names.
  bool assumesWindowsFit = false, forbidsCopiedExtents = false;
  llvm::StringSet<> unrolledLoops;
};

/// The outcome of one import, and what it found out on the way.
struct Attempt {
  /// Null if the model was refused.
  OwningOpRef<ModuleOp> module;
  /// The warnings, and then any error.
  std::vector<Diagnostic> diagnostics;
  ImportFailure failure;

  /// As they are declared, with no narrowing.
  std::vector<Input> inputs;
  /// Those that every run meets.
  std::vector<Guard> guards;
  /// The dimensions to keep rigid, if others were kept so needlessly.
  std::optional<Broadcasting::Names> fewerRigid;
  /// See OnnxState's members of these names.
  bool hasWindows = false, hasCopiedExtents = false;
  std::vector<std::string> shortLoops;

  bool getsFurtherThan(const Attempt &other) const {
    return module || failure.progress > other.failure.progress;
  }
};
} // namespace

/// `function` need not be finished.
static void noteFindings(Attempt &attempt, Graph &graph,
                         func::FuncOp function) {
  attempt.guards = guardsAtStart(function);
  attempt.hasWindows = OnnxState::of(graph).hasWindows;
  attempt.hasCopiedExtents = OnnxState::of(graph).hasCopiedExtents;
  attempt.shortLoops = OnnxState::of(graph).shortLoops;
  const std::set<Broadcasting::Names> &pairs = graph.broadcasting.unstretched;
  if (graph.broadcasting.rigid || pairs.empty())
    return;
  Broadcasting::Names rigid = rigidDimensions(function, attempt.inputs, pairs);
  if (llvm::any_of(pairs, [&](const Broadcasting::Names &names) {
        return !llvm::set_intersects(names, rigid);
      }))
    attempt.fewerRigid = rigid;
}

static void importModel(Attempt &attempt, Graph &graph, StringRef path,
                        std::shared_ptr<const onnx::ModelProto> &model,
                        ImportOptions options, const Narrowing &narrowing) {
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
  Parameters parameters(graph, reader, options, model);
  GraphImporter importer(graph, reader, model, std::move(customOps),
                         &parameters);
  attempt.inputs =
      readInputs(graph, reader, declarePorts(model->graph(), options), options);
  addInputs(function, attempt.inputs, narrowing, graph, importer);
  RandomSource random(function, options.seed);
  llvm::SaveAndRestore drawing(OnnxState::of(graph).random, &random);
  std::vector<Port> outputs;
  try {
    outputs = importer.run();
  } catch (const Refusal &) {
    attempt.failure.progress = importer.progress();
    noteFindings(attempt, graph, function);
    throw;
  }
  noteFindings(attempt, graph, function);
  addOutputs(function, outputs, builder);
  random.finish(graph);
  parameters.finish(model->graph());
  for (const std::string &name : llvm::make_first_range(graph.givenBounds))
    refuse("--dim names '{0}', but the model has no such dimension", name);
  placeGuards(function, narrowing.guards(attempt.inputs));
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
                         const ImportOptions &options, const Choices &choices) {
  Attempt attempt{ModuleOp::create(UnknownLoc::get(&context))};
  Graph graph(context);
  graph.broadcasting.rigid = choices.rigid;
  OnnxState::of(graph).assumesWindowsFit = choices.assumesWindowsFit;
  OnnxState::of(graph).forbidsCopiedExtents = choices.forbidsCopiedExtents;
  OnnxState::of(graph).unrolledLoops = choices.unrolledLoops;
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
    importModel(attempt, graph, path, model, options, choices.narrowing);
    return attempt;
  } catch (const Refusal &caught) {
    refusal = caught;
  } catch (const std::exception &exception) { // from libonnx
    refusal.message = exception.what();
  }
  auto function = cast<func::FuncOp>(attempt.module->getBody()->front());
  attempt.failure.needs = traceToInputs(refusal.needs, function);
  attempt.failure.axes = inputAxes(function);
  Diagnostic &error = attempt.diagnostics.emplace_back(
      graph.builder.getLocation(), DiagnosticSeverity::Error);
  error << refusal.message + builderError;
  for (const std::string &note : refusal.notes)
    error.attachNote() << note;
  attempt.module = nullptr;
  return attempt;
}

namespace {
/// Imports a model, and then again wherever an import has found out something
/// that lets the next get further, or give simpler sizes.
class Search {
public:
  Search(MLIRContext &context, StringRef path, const ImportOptions &options)
      : context(context), path(path), options(options) {}

  OwningOpRef<ModuleOp> run(ImportFailure *failure);

private:
  enum Goal : uint8_t { Further, NoWorse };

  bool adopt(Choices next, Goal goal);
  bool stretchMore();
  bool narrow();
  bool assume(bool Choices::*assumption, bool applies);
  bool unrollLoops();

  MLIRContext &context;
  StringRef path;
  const ImportOptions &options;
  std::shared_ptr<const onnx::ModelProto> model;
  Choices choices;
  Attempt best;
  int narrowingsLeft = 6, unrollingsLeft = 256;
};
} // namespace

/// Imports with `next`, and keeps that if it meets the goal.
bool Search::adopt(Choices next, Goal goal) {
  Attempt attempt = tryImport(context, path, model, options, next);
  if (goal == Further ? !attempt.getsFurtherThan(best)
                      : !attempt.module && best.getsFurtherThan(attempt))
    return false;
  choices = std::move(next);
  best = std::move(attempt);
  return true;
}

/// The first import stretches nothing, since it has yet to find the attention.
/// What it learned of the dimensions rests on that, and goes with it.
bool Search::stretchMore() {
  if (!best.fewerRigid)
    return false;
  Choices next = choices;
  next.rigid = std::exchange(best.fewerRigid, std::nullopt);
  next.narrowing = {};
  return adopt(std::move(next), NoWorse);
}

bool Search::narrow() {
  Choices next = choices;
  return narrowingsLeft > 0 &&
         next.narrowing.learn(std::exchange(best.guards, {}), best.inputs) &&
         narrowingsLeft-- > 0 && adopt(std::move(next), NoWorse);
}

/// Lets runs fail in a rare case, if the simpler shapes get past the node.
bool Search::assume(bool Choices::*assumption, bool applies) {
  if (choices.*assumption || !applies)
    return false;
  Choices next = choices;
  next.*assumption = true;
  return adopt(std::move(next), Further);
}

/// Unrolls the last 1, 2, 4... short loops, until that gets past the node.
bool Search::unrollLoops() {
  ArrayRef<std::string> loops = best.shortLoops;
  for (size_t count = 1; count < 2 * loops.size() && unrollingsLeft > 0;
       count *= 2) {
    --unrollingsLeft;
    Choices next = choices;
    next.unrolledLoops.insert_range(loops.take_back(count));
    if (adopt(std::move(next), Further))
      return true;
  }
  return false;
}

OwningOpRef<ModuleOp> Search::run(ImportFailure *failure) {
  best = tryImport(context, path, model, options, choices);
  // A refused import may not have come to the attention yet, so it stretches
  // last.
  while (best.module
             ? stretchMore() || narrow()
             : assume(&Choices::forbidsCopiedExtents, best.hasCopiedExtents) ||
                   narrow() ||
                   assume(&Choices::assumesWindowsFit, best.hasWindows) ||
                   unrollLoops() || stretchMore()) {
  }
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

rt::Result<std::set<std::string>>
readInitializers(MLIRContext &context, StringRef path,
                 const ImportOptions &options, ArrayRef<StringRef> names,
                 function_ref<rt::Status(ArrayRef<char>)> visit) try {
  using namespace importer;
  std::shared_ptr<const onnx::ModelProto> model = readModel(path);
  llvm::StringMap<const onnx::TensorProto *> weights;
  for (const onnx::TensorProto &weight : model->graph().initializer())
    weights[weight.name()] = &weight;
  Graph graph(context);
  FileReader files;
  TensorReader reader(graph, files, path.str(), options.externalData);
  reader.readsParts = true;
  for (StringRef name : names) {
    TensorReader::Bytes bytes = about("weight", name, [&] {
      require(weights.contains(name), "the model's file no longer has it");
      return reader.storedBytes(*weights[name], model);
    });
    ATLAS_TRY(visit(bytes.data));
  }
  return files.filesRead();
} catch (const importer::Refusal &refusal) {
  return rt::failure(rt::Code::InvalidArgument, refusal.message);
}

} // namespace atlas
