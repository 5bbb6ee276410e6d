//===- Parameters.cpp - The initializers that the caller can replace ------===//

#include "lib/Import/Parameters.h"

#include "lib/Dialect/Constants.h"
#include "lib/Support/Pattern.h"
#include "llvm/ADT/StringSet.h"

#include <onnx/onnx_pb.h>

using namespace mlir;
using onnx::TensorProto;

namespace atlas::importer {

Parameters::Parameters(Graph &graph, TensorReader &reader,
                       const ImportOptions &options,
                       std::shared_ptr<const void> owner)
    : graph(graph), reader(reader), options(options), owner(std::move(owner)) {
  reader.readsParts = options.leavesParametersUnset;
  if (!options.parameters.empty())
    graph.folder.constantFor = [this](ParameterOp parameter) {
      return entries[parameter].isNamed ? Value() : constantOf(parameter);
    };
}

Value Parameters::constantOf(ParameterOp parameter) {
  Entry &entry = entries[parameter];
  if (!entry.constant) {
    OpBuilder::InsertionGuard back(graph.builder);
    graph.builder.setInsertionPoint(parameter);
    entry.constant =
        reader.borrow(*entry.weight, parameter.getName(), owner).value();
  }
  return entry.constant;
}

static bool mayBeWeights(const TensorProto &weight) {
  int type = weight.data_type();
  return weight.dims_size() > 0 && type != TensorProto::INT64 &&
         type != TensorProto::BOOL && !isNibble(type);
}

std::optional<Tensor> Parameters::define(const TensorProto &weight) {
  auto matches = [&](StringRef pattern) {
    return matchPattern(pattern, weight.name()).has_value();
  };
  bool isNamed = llvm::is_contained(options.parameters, weight.name());
  if (!isNamed &&
      !(mayBeWeights(weight) && llvm::any_of(options.parameters, matches)))
    return std::nullopt;
  Shape shape = llvm::to_vector_of<Expr, 4>(weight.dims());
  checkShape(shape);
  RankedTensorType type = tensorType(
      shape, importType(graph.builder, weight.data_type(), "the parameter"));
  auto parameter = ParameterOp::create(
      graph.builder, graph.builder.getLocation(), type, weight.name(), nullptr);
  entries[parameter] = {&weight, isNamed};
  if (!options.leavesParametersUnset) {
    Value constant = constantOf(parameter);
    TypedAttr splat = matchSplat(constant);
    parameter.setValueAttr(
        splat ? ElementsAttr(DenseElementsAttr::get(type, splat))
              : constant.getDefiningOp<ConstantOp>().getValue());
  }
  return Tensor(graph, parameter);
}

void Parameters::finish(const onnx::GraphProto &body) {
  // A flag that makes an initializer an input has replaced it too.
  llvm::StringSet<> replaceable;
  for (const TensorProto &weight : body.initializer())
    if (options.shapes.contains(weight.name()) ||
        options.bindings.contains(weight.name()))
      replaceable.insert(weight.name());
  for (auto &[parameter, entry] : entries) {
    if (!graph.folder.hasRevealed(parameter)) {
      replaceable.insert(parameter.getName());
      continue;
    }
    parameter.getResult().replaceAllUsesWith(entry.constant);
    parameter.erase();
  }
  entries.clear();
  for (StringRef pattern : options.parameters) {
    auto matches = llvm::make_filter_range(
        body.initializer(), [&](const TensorProto &weight) {
          return matchPattern(pattern, weight.name()).has_value();
        });
    require(!matches.empty(),
            "--parameter '{0}' matches no initializer that the model reads",
            pattern);
    require(llvm::any_of(matches,
                         [&](const TensorProto &weight) {
                           return replaceable.contains(weight.name());
                         }),
            "--parameter '{0}' matches only tensors that stay constants, such "
            "as '{1}'; to replace one of those, give its whole name",
            pattern, matches.begin()->name());
  }
}

} // namespace atlas::importer
