//===- Artifact.h - Variants as an .atlas file ----------------------------===//

#ifndef ATLAS_LIB_ARTIFACT_ARTIFACT_H
#define ATLAS_LIB_ARTIFACT_ARTIFACT_H

#include "lib/Analysis/Aliasing.h"
#include "lib/Artifact/Variant.h"
#include "lib/Dialect/Constants.h"
#include "runtime/format/Writer.h"

#include <deque>
#include <map>
#include <set>

namespace atlas {

/// An artifact's contents, ready for runtime/format/Writer.h. It refers to the
/// weights where they lie, so the MLIR context must outlive it.
class ArtifactContents {
public:
  enum Weights : uint8_t { WeightsAsConstants, WeightsAsInputs };

  /// The variants share a signature. As inputs, the weights are arrays of bytes
  /// that follow the model's own inputs, in the order of `constants`, and state
  /// is plain inputs and outputs. The output of a state that grows must then
  /// start as a copy of its input.
  ArtifactContents(llvm::StringRef name, llvm::ArrayRef<Variant> variants,
                   Weights weights = WeightsAsConstants);

  /// A signature, and no code.
  ArtifactContents(llvm::StringRef name, mlir::func::FuncOp function,
                   Weights weights = WeightsAsConstants);

  /// Adds the parameters, and each variant's `prepare`. `weightsFile` has their
  /// first values, unless it is empty.
  rt::Status addParameters(llvm::ArrayRef<Variant> variants,
                           const std::string &weightsFile);

  fb::ModuleT module;
  std::vector<rt::ConstantData> constants;

private:
  template <typename T>
  using Owned = std::unique_ptr<T>;

  /// Where a tensor is.
  struct Place {
    fb::BufferKind kind;
    uint32_t index;
    Expr offset = 0;
  };

  /// A buffer of the workspace.
  struct Slot {
    int64_t offset, capacity;
    Expr bytes;
  };

  uint32_t addSlot(FusionOp writer, unsigned buffer, int64_t offset);
  /// The start of one of the buffers that `writer` writes.
  Place placeOf(FusionOp writer, unsigned buffer);
  Place placeOf(mlir::Value tensor);
  Place placeOfParameter(ParameterOp parameter) const;
  /// Numbers the results of the variant's `prepare`.
  void findPrepared(const Variant &variant);
  void findPlaces(mlir::func::FuncOp function);
  void addSignature(mlir::func::FuncOp function);
  Owned<fb::TensorT> describe(mlir::Type type, mlir::Attribute name,
                              const llvm::Twine &otherwise);
  std::vector<Owned<fb::ModelGuardT>> convertGuards(mlir::Operation *op);
  void addStateTensors(mlir::func::FuncOp function, fb::VariantT &to);
  /// Returns the error word's value for the first of the fusion's assertions.
  int64_t addRunErrors(FusionOp fusion);
  uint32_t addConstant(mlir::ElementsAttr elements);
  Owned<fb::RegionT> convert(mlir::func::FuncOp function,
                             llvm::ArrayRef<unsigned> kernels,
                             const Variant &variant,
                             const SizeRange &range = {});
  Owned<fb::SizeClassT> convert(const SizeClass &small, const Variant &variant);
  Owned<fb::VariantT> convert(const Variant &variant);
  Owned<fb::LaunchT> convert(FusionOp fusion, const KernelInterface &kernel);
  Owned<fb::ArgT> convert(FusionOp fusion, const KernelArgument &argument);
  Owned<fb::BufferRefT> locate(FusionOp fusion, unsigned buffer,
                               const Expr &offset = 0);
  Owned<fb::SizeT> convert(const Expr &size);
  std::vector<Owned<fb::SizeT>> convert(llvm::ArrayRef<Expr> sizes);
  void append(const Expr &size, std::vector<fb::SizeInstruction> &program);
  void append(const Atom &atom, std::vector<fb::SizeInstruction> &program);

  class ControlSteps;
  /// Gives `to` the plan of a function that is cut into segments.
  void addControlFlow(const Variant &variant, fb::VariantT &to);

  Weights weights;
  std::vector<Place> argumentPlaces, resultPlaces;
  llvm::DenseMap<mlir::Attribute, uint32_t> preparedNumbers;
  /// Those of the region that is being converted.
  std::optional<Aliases> aliases;
  std::vector<Slot> slots;
  /// Their numbers, by offset and size.
  std::map<int64_t, std::map<Expr, uint32_t, Expr::Order>> slotNumbers;
  /// The positions of the module's dimensions, by name.
  llvm::StringMap<uint32_t> dimensionNumbers;
  /// The dimensions of the sizes that were converted since this was cleared.
  std::set<uint32_t> namedDimensions;
  llvm::DenseMap<mlir::Attribute, uint32_t> constantNumbers;
  std::deque<ConstantData> constantData;
};

fb::ElementType artifactType(mlir::Type element);

} // namespace atlas

#endif // ATLAS_LIB_ARTIFACT_ARTIFACT_H
