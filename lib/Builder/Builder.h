//===- Builder.h - A graph that is being written by hand ------------------===//
//
// Most of its ops are ONNX's operators, which it hands to the importer. So a
// graph has the same semantics, and the same speed, whichever way it came in.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_BUILDER_BUILDER_H
#define ATLAS_LIB_BUILDER_BUILDER_H

#include "lib/Builder/Call.h"
#include "lib/Frontend/CustomOps.h"
#include "lib/Frontend/FileReader.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"

#include <variant>

namespace atlas::builder {

/// The importer's tensors, as opposed to the handles of builder.hpp.
using Value = importer::Tensor;
using Values = llvm::SmallVector<Value>;
using OptionalValues = llvm::SmallVector<std::optional<Value>>;

/// The constants that have names.
class Weights {
public:
  Weights(importer::Graph &graph, importer::FileReader &files)
      : graph(graph), files(files) {}

  /// Refuses a name that is taken.
  void add(const std::string &name, const Value &constant);
  /// Adds all the weights of a file or a folder, or none.
  void load(const std::filesystem::path &path, const std::string &prefix);
  bool contains(const std::string &name) const { return all.contains(name); }
  /// Refuses a name that is unknown.
  Value get(const std::string &name) const;

  /// A constant of `bytes`, which are copied unless `owner` keeps them alive.
  Value constant(mlir::Type element, llvm::ArrayRef<int64_t> shape,
                 llvm::ArrayRef<char> bytes, llvm::StringRef name,
                 std::shared_ptr<const void> owner = nullptr) const;

private:
  /// A constant, or the name of its element type if that is unsupported.
  using Table = std::map<std::string, std::variant<Value, std::string>>;

  Value readNpy(const std::filesystem::path &path) const;
  Table readSafetensors(const std::filesystem::path &path) const;

  importer::Graph &graph;
  importer::FileReader &files;
  Table all;
};

class Builder {
public:
  Builder();

  Values apply(const Call &call);

  /// The C API's numbers for tensors.
  atlas_value number(const Value &value);
  Value lookUp(atlas_value number) const;

  void addDimension(const std::string &name, int64_t min, int64_t max);
  /// Refuses a size with a dimension that isn't this graph's.
  void checkDimensions(importer::Sizes sizes) const;
  Value addInput(const std::string &name, importer::Sizes shape,
                 mlir::Type element);
  /// An input that is an `atlas.weight`.
  Value addWeightInput(const std::string &name, importer::Sizes shape,
                       mlir::Type element);
  void addOutput(const std::string &name, const Value &value);
  /// `initial` is null for zeros.
  Value addState(const std::string &name, importer::Sizes shape,
                 mlir::Type element, mlir::ElementsAttr initial);
  void update(const Value &state, const Value &next);
  /// With a null `initial`, the caller must set it before the first run.
  Value addParameter(const std::string &name, importer::Sizes shape,
                     mlir::Type element, mlir::ElementsAttr initial);

  /// A copy of the graph so far, as a model.
  mlir::OwningOpRef<mlir::ModuleOp> finish();

  mlir::MLIRContext context{mlir::MLIRContext::Threading::DISABLED};
  importer::Graph graph{context};
  importer::FileReader files;
  Weights weights{graph, files};
  importer::CustomOps customOps;
  std::string site = "graph";

private:
  struct Argument {
    std::string name;
    bool isState = false;
    mlir::ElementsAttr initial = {};
    mlir::Value next = {};
    bool isWeight = false;
  };

  void checkInputsGiveDimensions();

  mlir::OwningOpRef<mlir::func::FuncOp> function;
  std::map<std::string, Expr> dimensions;
  std::vector<Argument> arguments;
  std::vector<std::pair<std::string, mlir::Value>> outputs;
  std::set<std::string> parameters;
  Values numbered;
  /// What the dialect's verifiers last objected to.
  std::string diagnostic;
};

/// None if `call` names none of the builder's own ops.
std::optional<Values> applyPrimitive(Builder &builder, const Call &call,
                                     const OptionalValues &inputs);
Values applyOnnx(Builder &builder, const Call &call, OptionalValues inputs);
/// A number or a size, without axes. Refuses one that `element` can't hold.
Value parseScalar(Builder &builder, mlir::Type element, llvm::StringRef text);

} // namespace atlas::builder

// NOLINTNEXTLINE(readability-identifier-naming): the C API's name.
struct atlas_graph : atlas::builder::Builder {};

#endif // ATLAS_LIB_BUILDER_BUILDER_H
