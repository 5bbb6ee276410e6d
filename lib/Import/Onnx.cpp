//===- Onnx.cpp - From an ONNX file to a module ---------------------------===//

#include "atlas/Import/Onnx.h"

#include "GraphImporter.h"
#include "Signature.h"
#include "atlas/Dialect/ControlOps.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/ADT/StringSet.h"

using namespace mlir;

namespace atlas {
namespace importer {

static std::shared_ptr<const onnx::ModelProto> readModel(StringRef path) {
  std::shared_ptr<llvm::MemoryBuffer> file = mapFile(path.str());
  StringRef bytes = file->getBuffer();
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
    if (op.use_empty() && !isa<func::ReturnOp, YieldOp, CheckSizeOp>(op) &&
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

static bool hasDynamicInput(ModuleOp module) {
  auto function = cast<func::FuncOp>(module.getBody()->front());
  return llvm::any_of(function.getArgumentTypes(), [](Type type) {
    return !cast<ShapedType>(type).hasStaticShape();
  });
}

static void importModel(ModuleOp module, Graph &graph, StringRef path,
                        ImportOptions options) {
  takeDataBounds(options, graph);
  TensorBuilder &builder = graph.builder;
  builder.setInsertionPointToEnd(module.getBody());
  auto function = func::FuncOp::create(builder, builder.getUnknownLoc(), "main",
                                       builder.getFunctionType({}, {}));
  builder.setInsertionPointToEnd(function.addEntryBlock());

  std::shared_ptr<const onnx::ModelProto> model = readModel(path);
  TensorReader reader(graph, path.str());
  CustomOps customOps;
  for (const std::string &file : options.customOps)
    about("custom op", file,
          [&] { customOps.define(mapFile(file)->getBuffer()); });
  GraphImporter importer(graph, reader, model, std::move(customOps));
  addInputs(function, readInputs(graph, reader, model->graph(), options), graph,
            importer);
  addOutputs(function, importer.run(), model->graph(), builder);
  for (const std::string &name : llvm::make_first_range(graph.givenBounds))
    refuse("--dim names '{0}', but the model has no such dimension", name);
  llvm::StringSet<> needed;
  eraseUnusedOps(function.front(), needed);
  module->setAttr(nodeCountAttribute,
                  builder.getI64IntegerAttr(model->graph().node_size()));
}

} // namespace importer

OwningOpRef<ModuleOp> importOnnx(MLIRContext &context, StringRef path,
                                 const ImportOptions &options) {
  context.loadDialect<AtlasDialect, func::FuncDialect>();
  OwningOpRef<ModuleOp> module = ModuleOp::create(UnknownLoc::get(&context));
  importer::Graph graph(context);
  importer::Refusal refusal;
  std::string builderError;
  try {
    // The builder's errors lack the context that a Refusal gathers.
    ScopedDiagnosticHandler capture(&context, [&](Diagnostic &diagnostic) {
      if (diagnostic.getSeverity() != DiagnosticSeverity::Error)
        return failure();
      builderError = diagnostic.str();
      return success();
    });
    importer::importModel(*module, graph, path, options);
    return module;
  } catch (const importer::Refusal &caught) {
    refusal = caught;
  } catch (const std::exception &exception) { // from libonnx
    refusal.message = exception.what();
  }
  if (!builderError.empty() && importer::hasDynamicInput(*module))
    refusal.notes.push_back(
        "sizes must agree whatever the dimensions' values; if "
        "they don't here, fix those with --dim NAME=N");
  InFlightDiagnostic error =
      emitError(graph.builder.getLocation(), refusal.message + builderError);
  for (const std::string &note : refusal.notes)
    error.attachNote() << note;
  return nullptr;
}

} // namespace atlas
