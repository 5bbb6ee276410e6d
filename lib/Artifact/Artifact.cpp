//===- Artifact.cpp - Variants as an .atlas file --------------------------===//

#include "lib/Artifact/Artifact.h"

#include "lib/Analysis/Cost.h"
#include "lib/Analysis/Guards.h"
#include "lib/Analysis/Plan.h"
#include "lib/Analysis/Preparation.h"
#include "lib/Analysis/State.h"
#include "lib/Artifact/SharedWeights.h"
#include "lib/Dialect/ControlOps.h"
#include "lib/Dialect/NodeNames.h"
#include "mlir/IR/DialectResourceBlobManager.h"

using namespace mlir;

namespace atlas {

fb::ElementType artifactType(Type element) {
  using enum fb::ElementType;
  if (!element)
    return Undefined;
  if (is16BitFloat(element))
    return element.isF16() ? F16 : BF16;
  if (!element.isInteger())
    return element.isF32() ? F32 : F64;
  bool isUnsigned = element.isUnsignedInteger();
  switch (element.getIntOrFloatBitWidth()) {
  case 1:
    return Bool;
  case 8:
    return isUnsigned ? U8 : I8;
  case 16:
    return isUnsigned ? U16 : I16;
  case 32:
    return isUnsigned ? U32 : I32;
  default:
    return isUnsigned ? U64 : I64;
  }
}

ArtifactContents::ArtifactContents(StringRef name, func::FuncOp function,
                                   Weights weights)
    : weights(weights) {
  module.name = name;
  module.compiler_version = ATLAS_VERSION;
  addSignature(function);
}

ArtifactContents::ArtifactContents(StringRef name, ArrayRef<Variant> variants,
                                   Weights weights)
    : ArtifactContents(name, variants.front().function.get(), weights) {
  for (const Variant &variant : variants)
    module.variants.push_back(convert(variant));
  if (weights == WeightsAsConstants) {
    if (variants.size() > 1)
      shareWeights(*variants.front().function.get().getContext(), module,
                   constants);
    return;
  }
  for (const rt::ConstantData &weight : constants) {
    auto &input = *module.inputs.emplace_back(std::make_unique<fb::TensorT>());
    input.name = "weight " + weight.name;
    input.type = fb::ElementType::U8;
    input.shape.push_back(convert(Expr(std::ssize(weight.bytes))));
  }
}

//===----------------------------------------------------------------------===//
// The signature
//===----------------------------------------------------------------------===//

void ArtifactContents::findPlaces(func::FuncOp function) {
  using enum fb::BufferKind;
  argumentPlaces.assign(function.getNumArguments(), {Input, 0});
  resultPlaces.assign(function.getNumResults(), {Output, 0});
  if (weights == WeightsAsConstants)
    for (uint32_t number = 0;
         const StateTensor &state : stateTensors(function)) {
      argumentPlaces[state.argument] = {CurrentState, number};
      resultPlaces[state.result] = {
          state.growingAxis ? CurrentState : NextState, number};
      ++number;
    }
  for (std::vector<Place> *places : {&argumentPlaces, &resultPlaces})
    for (uint32_t visible = 0; Place &place : *places)
      if (place.kind == Input || place.kind == Output)
        place.index = visible++;
}

std::unique_ptr<fb::TensorT>
ArtifactContents::describe(Type type, Attribute name, const Twine &otherwise) {
  auto tensor = std::make_unique<fb::TensorT>();
  auto text = dyn_cast_if_present<StringAttr>(name);
  tensor->name = text ? text.str() : otherwise.str();
  tensor->type = artifactType(cast<ShapedType>(type).getElementType());
  tensor->shape = convert(shapeOf(type));
  return tensor;
}

void ArtifactContents::addSignature(func::FuncOp function) {
  findPlaces(function);
  for (auto [i, type] : llvm::enumerate(function.getArgumentTypes()))
    if (argumentPlaces[i].kind == fb::BufferKind::Input)
      module.inputs.push_back(describe(
          type, function.getArgAttr(i, nameAttribute), "input_" + Twine(i)));
  for (auto [i, type] : llvm::enumerate(function.getResultTypes()))
    if (resultPlaces[i].kind == fb::BufferKind::Output)
      module.outputs.push_back(
          describe(type, function.getResultAttr(i, nameAttribute),
                   "output_" + Twine(i)));
  module.guards = convertGuards(function);
}

auto ArtifactContents::convertGuards(Operation *op)
    -> std::vector<Owned<fb::ModelGuardT>> {
  static_assert(static_cast<int>(fb::Relation::Matches) == Guard::Matches);
  std::vector<Owned<fb::ModelGuardT>> entries;
  for (const Guard &guard : guardsOf(op)) {
    auto entry = std::make_unique<fb::ModelGuardT>();
    if (guard.given) {
      auto input = llvm::find_if(module.inputs, [&](const auto &tensor) {
        return tensor->name == guard.given->input;
      });
      if (input == module.inputs.end()) // It is state.
        continue;
      entry->input = static_cast<int32_t>(input - module.inputs.begin());
      entry->axis = guard.given->axis;
      entry->extent_name = guard.given->name;
    }
    entry->relation = static_cast<fb::Relation>(guard.relation);
    entry->lhs = convert(guard.lhs);
    entry->rhs = convert(guard.rhs);
    entry->node = guard.node;
    entry->need = guard.need;
    entry->assumed = guard.isAssumed;
    entry->implied = guard.isImplied;
    entries.push_back(std::move(entry));
  }
  return entries;
}

void ArtifactContents::addStateTensors(func::FuncOp function,
                                       fb::VariantT &to) {
  SmallVector<StateTensor> states = stateTensors(function);
  for (const StateTensor &state : states) {
    auto &entry = *to.states.emplace_back(std::make_unique<fb::StateTensorT>());
    entry.tensor = describe(function.getArgumentTypes()[state.argument],
                            function.getArgAttr(state.argument, nameAttribute),
                            "input_" + Twine(state.argument));
    if (auto initial = function.getArgAttrOfType<ElementsAttr>(
            state.argument, initialAttribute))
      entry.initial = static_cast<int32_t>(addConstant(initial));
    entry.random =
        function.getArgAttr(state.argument, randomAttribute) != nullptr;
    if (!state.growingAxis)
      continue;
    entry.growing_axis = static_cast<int32_t>(*state.growingAxis);
    auto first = entry.tensor->shape.begin();
    std::rotate(first, first + 1, first + 1 + entry.growing_axis);
  }
  for (const auto &[name, next] : carriedDimensions(states)) {
    Owned<fb::SizeT> size = convert(next);
    for (auto &dimension : module.dimensions)
      if (dimension->name == name)
        dimension->next = std::make_unique<fb::SizeT>(*size);
  }
}

//===----------------------------------------------------------------------===//
// Sizes
//===----------------------------------------------------------------------===//

void ArtifactContents::append(const Atom &atom,
                              std::vector<fb::SizeInstruction> &program) {
  using enum fb::SizeOpcode;
  if (atom.kind == Atom::Dimension) {
    auto &known = module.dimensions;
    auto [entry, isNew] = dimensionNumbers.try_emplace(atom.name, known.size());
    program.emplace_back(Dimension, entry->second);
    namedDimensions.insert(entry->second);
    if (isNew) {
      fb::DimensionT &added =
          *known.emplace_back(std::make_unique<fb::DimensionT>());
      added.name = atom.name;
      added.min = atom.lowerBound;
      added.max = atom.upperBound;
      added.divisor = atom.divisor;
      added.hint = atom.hint;
    }
    return;
  }
  assert(atom.kind != Atom::Index && "a size depends on an index");
  bool divides = atom.kind == Atom::FloorDiv || atom.kind == Atom::Mod;
  append(atom.lhs, program);
  append(divides ? max(atom.rhs, 1) : atom.rhs, program);
  if (divides)
    program.emplace_back(atom.kind == Atom::Mod ? Mod : FloorDiv, 0);
  else
    program.emplace_back(atom.kind == Atom::Min ? Min : Max, 0);
}

void ArtifactContents::append(const Expr &size,
                              std::vector<fb::SizeInstruction> &program) {
  using enum fb::SizeOpcode;
  // Neutral operands are left out, so that a bare dimension is one instruction.
  bool hasSum = size.constantTerm() != 0 || size.isConstant();
  if (hasSum)
    program.emplace_back(Constant, size.constantTerm());
  for (const Term &term : size.terms()) {
    bool hasProduct = term.coefficient != 1;
    if (hasProduct)
      program.emplace_back(Constant, term.coefficient);
    for (const AtomRef &factor : term.factors) {
      append(*factor, program);
      if (std::exchange(hasProduct, true))
        program.emplace_back(Mul, 0);
    }
    if (std::exchange(hasSum, true))
      program.emplace_back(Add, 0);
  }
}

std::unique_ptr<fb::SizeT> ArtifactContents::convert(const Expr &size) {
  auto result = std::make_unique<fb::SizeT>();
  if (size.isConstant())
    result->constant = size.constantTerm();
  else
    append(size, result->program);
  return result;
}

std::vector<std::unique_ptr<fb::SizeT>>
ArtifactContents::convert(ArrayRef<Expr> sizes) {
  std::vector<Owned<fb::SizeT>> result;
  for (const Expr &size : sizes)
    result.push_back(convert(size));
  return result;
}

//===----------------------------------------------------------------------===//
// Launches
//===----------------------------------------------------------------------===//

uint32_t ArtifactContents::addConstant(ElementsAttr elements) {
  auto [entry, isNew] = constantNumbers.try_emplace(elements, constants.size());
  if (isNew) {
    auto resource = dyn_cast<DenseResourceElementsAttr>(elements);
    ArrayRef<char> bytes = constantData.emplace_back(dataOf(elements)).bytes();
    constants.push_back({resource ? resource.getRawHandle().getKey().str()
                                  : "constant_" + std::to_string(entry->second),
                         std::as_bytes(std::span(bytes.data(), bytes.size()))});
  }
  return entry->second;
}

uint32_t ArtifactContents::addSlot(FusionOp writer, unsigned buffer,
                                   int64_t offset) {
  Expr bytes = buffer < writer.getNumResults()
                   ? byteCount(aliases->ownerOf(writer.getResult(buffer)))
                   : Expr(writtenBuffers(writer)[buffer].bytes);
  auto [entry, isNew] = slotNumbers[offset].try_emplace(bytes, slots.size());
  if (isNew)
    slots.push_back({offset, reservedBytes(bytes), bytes});
  return entry->second;
}

ArtifactContents::Place ArtifactContents::placeOf(FusionOp writer,
                                                  unsigned buffer) {
  auto place = cast<BufferAttr>(writer.getBuffersAttr()[buffer]);
  int64_t position = place.getPosition();
  if (place.getKind() == BufferKind::Output)
    return resultPlaces[position];
  if (place.getKind() == BufferKind::Error)
    return {fb::BufferKind::ErrorWord, 0};
  if (place.getKind() == BufferKind::State)
    return {fb::BufferKind::Persistent, 0, position};
  return {fb::BufferKind::Workspace, addSlot(writer, buffer, position),
          position};
}

ArtifactContents::Place ArtifactContents::placeOf(Value tensor) {
  if (auto argument = dyn_cast<BlockArgument>(tensor))
    return argumentPlaces[argument.getArgNumber()];
  if (auto constant = tensor.getDefiningOp<ConstantOp>()) {
    uint32_t number = addConstant(constant.getValue());
    if (weights == WeightsAsConstants)
      return {fb::BufferKind::Constant, number};
    return {fb::BufferKind::Input,
            static_cast<uint32_t>(module.inputs.size()) + number};
  }
  if (auto parameter = tensor.getDefiningOp<ParameterOp>())
    return placeOfParameter(parameter);
  // An append is in the buffer that its rows were written to.
  auto written = cast<OpResult>(tensor);
  while (auto append = dyn_cast<AppendOp>(written.getOwner()))
    written = cast<OpResult>(append.getRows());
  Place place =
      placeOf(cast<FusionOp>(written.getOwner()), written.getResultNumber());
  place.offset += aliases->offsetOf(tensor);
  return place;
}

std::unique_ptr<fb::BufferRefT>
ArtifactContents::locate(FusionOp fusion, unsigned buffer, const Expr &offset) {
  unsigned inputs = fusion.getNumOperands();
  Place place = buffer < inputs ? placeOf(fusion.getOperand(buffer))
                : buffer - inputs < fusion.getNumResults()
                    ? placeOf(fusion.getResult(buffer - inputs))
                    : placeOf(fusion, buffer - inputs);
  auto reference = std::make_unique<fb::BufferRefT>();
  reference->kind = place.kind;
  reference->index = place.index;
  reference->offset = convert(offset + place.offset);
  return reference;
}

int64_t ArtifactContents::addRunErrors(FusionOp fusion) {
  int64_t first = std::ssize(module.run_errors) + 1;
  for (AssertOp assertion : fusion.getOps<AssertOp>()) {
    fb::RunErrorT &error =
        *module.run_errors.emplace_back(std::make_unique<fb::RunErrorT>());
    error.node = llvm::join(nodeNames(assertion.getLoc()), ", ");
    error.cause = assertion.getCause();
  }
  return first;
}

std::unique_ptr<fb::ArgT>
ArtifactContents::convert(FusionOp fusion, const KernelArgument &argument) {
  auto result = std::make_unique<fb::ArgT>();
  if (const auto *buffer = std::get_if<BufferArgument>(&argument)) {
    result->value.Set(std::move(*locate(fusion, buffer->buffer)));
  } else if (const auto *size = std::get_if<SizeArgument>(&argument)) {
    fb::ScalarArgT scalar;
    scalar.value = convert(size->value);
    scalar.bits = size->bits;
    result->value.Set(std::move(scalar));
  } else if (std::holds_alternative<FirstErrorArgument>(argument)) {
    fb::ScalarArgT scalar;
    scalar.value = convert(Expr(addRunErrors(fusion)));
    result->value.Set(std::move(scalar));
  } else {
    const auto &from = std::get<TensorMapArgument>(argument);
    fb::TensorMapArgT map;
    map.base = locate(fusion, from.buffer, from.byteOffset);
    map.type = artifactType(from.element);
    map.round_to_tf32 = from.roundToTf32;
    map.extents = convert(ArrayRef(from.extents));
    map.strides = convert(ArrayRef(from.byteStrides));
    map.box = ArrayRef(from.box).vec();
    map.element_strides = ArrayRef(from.elementStrides).vec();
    map.swizzle_bytes = from.swizzleBytes;
    map.l2_promotion_bytes = from.l2PromotionBytes;
    map.lower_corner = ArrayRef(from.lowerCorner).vec();
    map.upper_corner = ArrayRef(from.upperCorner).vec();
    result->value.Set(std::move(map));
  }
  return result;
}

std::unique_ptr<fb::LaunchT>
ArtifactContents::convert(FusionOp fusion, const KernelInterface &kernel) {
  auto launch = std::make_unique<fb::LaunchT>();
  launch->grid = convert(ArrayRef(kernel.grid));
  for (const KernelArgument &argument : kernel.arguments)
    launch->args.push_back(convert(fusion, argument));
  for (StringRef node : nodeNames(fusion.getLoc()))
    launch->nodes.push_back(node.str());
  launch->flops = convert(contractionFlops(fusion));
  launch->bytes = convert(trafficBytes(fusion));
  launch->tensor_core_type = artifactType(kernel.tensorCoreType);
  launch->prelude = fusion.getPrelude();
  return launch;
}

//===----------------------------------------------------------------------===//
// Code
//===----------------------------------------------------------------------===//

template <typename Code>
static void addKernel(fb::VariantT &variant, const std::string &name,
                      Code code) {
  fb::KernelT &kernel =
      *variant.kernels.emplace_back(std::make_unique<fb::KernelT>());
  kernel.name = name;
  kernel.code.Set(std::move(code));
}

static void addCudaCode(fb::VariantT &to, const Variant &from) {
  fb::CudaCodeT code;
  code.capability = from.target->capability;
  code.exact = from.target->isArchitectureSpecific();
  code.options = nvrtcOptions();
  code.dependent_launch = true;
  code.loads_inputs_early =
      llvm::any_of(from.function.get().getArguments(), isWeight);
  for (const DeviceHeader &header : deviceHeadersOf(from.cuda)) {
    auto &file =
        *code.headers.emplace_back(std::make_unique<fb::SourceFileT>());
    file.name = header.name;
    file.text = header.text;
  }
  to.code.Set(std::move(code));
  for (auto [number, kernel] : llvm::enumerate(from.cuda)) {
    fb::CudaKernelT entry;
    entry.source = kernel.source;
    if (!from.binaries.empty())
      entry.cubin = from.binaries[number].cubin;
    // Exact code runs on no card that its cubins don't.
    if (!from.binaries.empty() && !from.target->isArchitectureSpecific())
      entry.ptx = from.binaries[number].ptx;
    entry.threads = kernel.threads;
    entry.shared_bytes = kernel.sharedBytes;
    entry.cluster = kernel.cluster;
    entry.persistent_blocks = kernel.persistentBlocks;
    addKernel(to, kernel.name, std::move(entry));
  }
}

static fb::CpuCodeT cpuCode(const CpuProgram &program) {
  fb::CpuCodeT code;
  code.image = program.image;
  code.features = program.features;
  for (const CpuProgram::Import &import : program.imports) {
    auto &entry =
        *code.imports.emplace_back(std::make_unique<fb::CpuImportT>());
    entry.name = import.name;
    entry.slot = import.slot;
  }
  return code;
}

std::unique_ptr<fb::RegionT>
ArtifactContents::convert(func::FuncOp function, ArrayRef<unsigned> kernels,
                          const Variant &variant, const SizeRange &range) {
  auto region = std::make_unique<fb::RegionT>();
  for (const SizeLimit &guard : variant.guardsOf(function, kernels, range)) {
    auto &entry =
        *region->guards.emplace_back(std::make_unique<fb::SizeLimitT>());
    entry.size = convert(guard.size);
    entry.limit = guard.limit;
  }
  aliases.emplace(function);
  slots.clear();
  slotNumbers.clear();
  for (auto [fusion, kernel] :
       llvm::zip_equal(function.getOps<FusionOp>(), kernels)) {
    Owned<fb::LaunchT> launch =
        convert(fusion, variant.interfaceFor(fusion, kernel));
    launch->kernel = kernel;
    fb::StepT &step =
        *region->steps.emplace_back(std::make_unique<fb::StepT>());
    step.action.Set(std::move(*launch));
    llvm::append_range(step.after,
                       fusion.getAfter().value_or(ArrayRef<int64_t>()));
  }
  // Only its slots give the size of a segment's workspace.
  if (variant.function.get().getOps<SegmentOp>().empty() &&
      llvm::all_of(slots, [](auto &slot) { return slot.bytes.isConstant(); }))
    return region;
  for (const Slot &slot : slots) {
    auto &entry = *region->slots.emplace_back(std::make_unique<fb::SlotT>());
    entry.offset = slot.offset;
    entry.capacity = slot.capacity;
    entry.bytes = convert(slot.bytes);
  }
  return region;
}

std::unique_ptr<fb::SizeClassT>
ArtifactContents::convert(const SizeClass &small, const Variant &variant) {
  auto result = std::make_unique<fb::SizeClassT>();
  func::FuncOp function = small.function.get();
  result->plan = convert(function, small.kernelOfLaunch, variant, small.range);
  result->workspace_bytes =
      convert(Expr(planned(function, workspaceAttribute)));
  // The list ends with the last dimension that is limited.
  std::vector<int64_t> &limits = result->limits;
  for (const auto &[name, limit] : small.range.limits) {
    auto number = dimensionNumbers.find(name);
    if (number == dimensionNumbers.end())
      continue;
    while (limits.size() <= number->second)
      limits.push_back(module.dimensions[limits.size()]->max);
    limits[number->second] = limit;
  }
  return result;
}

std::unique_ptr<fb::VariantT>
ArtifactContents::convert(const Variant &variant) {
  auto result = std::make_unique<fb::VariantT>();
  result->target = variant.target->target;
  result->workspace_bytes = convert(Expr(variant.planned(workspaceAttribute)));

  if (variant.target->isCpu())
    result->code.Set(cpuCode(variant.cpu));
  else
    addCudaCode(*result, variant);
  for (const CpuKernel &kernel : variant.cpu.kernels) {
    fb::CpuKernelT entry;
    entry.entry = kernel.entry;
    entry.scratch_bytes = convert(kernel.scratchBytes);
    addKernel(*result, kernel.name, std::move(entry));
  }

  func::FuncOp function = variant.function.get();
  findPlaces(function);
  findPrepared(variant);
  if (weights == WeightsAsConstants)
    addStateTensors(function, *result);
  if (function.getOps<SegmentOp>().empty())
    result->plan = convert(function, variant.kernelOfLaunch, variant);
  else
    addControlFlow(variant, *result);
  // Every plan leaves its counters zero, so they can share them.
  int64_t stateBytes = variant.planned(stateAttribute);
  for (const SizeClass &small : variant.sizeClasses) {
    if (function.getOps<SegmentOp>().empty())
      result->size_classes.push_back(convert(small, variant));
    stateBytes =
        std::max(stateBytes, planned(small.function.get(), stateAttribute));
  }
  result->persistent_bytes = convert(Expr(stateBytes));
  return result;
}

} // namespace atlas
