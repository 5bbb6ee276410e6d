//===- Validate.cpp - The rules that the schema cannot state --------------===//

#include "runtime/format/Validate.h"

#include "runtime/format/Container.h"
#include "runtime/format/ElementType.h"
#include "runtime/format/Rearrangement.h"
#include "runtime/format/Size.h"

#include <algorithm>
#include <set>

namespace atlas::rt {
namespace {

constexpr uint64_t maxWeightBytes = uint64_t{1} << 48;

template <typename... Parts>
Status require(bool condition, const Parts &...complaint) {
  return condition ? Status() : failure(Code::InvalidArtifact, complaint...);
}

Status checkIndex(std::string_view what, size_t index, size_t count) {
  return require(index < count, "refers to ", what, " ", index, " of ", count);
}

bool fits(uint64_t offset, uint64_t bytes, uint64_t total) {
  return offset <= total && bytes <= total - offset;
}

bool isOneOf(uint32_t value, std::initializer_list<uint32_t> allowed) {
  return std::ranges::find(allowed, value) != allowed.end();
}

class Validator {
public:
  explicit Validator(const fb::ModuleT &module) : module(module) {}

  Status checkData(uint64_t dataBytes) const;
  Status checkSignature() const;
  Status checkParameters() const;
  Status checkBatchDimension() const;
  Status checkVariant(const fb::VariantT &variant);

private:
  Status checkSize(const std::unique_ptr<fb::SizeT> &size) const {
    return validateSize(size.get(), module.dimensions.size());
  }
  Status checkSizes(const std::vector<std::unique_ptr<fb::SizeT>> &sizes) const;
  Status checkTensor(const fb::TensorT &tensor) const;
  Status checkGuard(const fb::ModelGuardT &guard) const;
  Status checkBuffer(const fb::BufferRefT *buffer) const;
  Status checkTensorMap(const fb::TensorMapArgT &map) const;
  Status checkArg(const fb::ArgT &arg, bool isCuda) const;
  Status checkLaunch(const fb::LaunchT &launch,
                     const fb::VariantT &variant) const;
  Status checkCopy(const fb::CopyT &copy) const;
  Status checkStep(const fb::StepT &step, size_t index,
                   const fb::VariantT &variant) const;
  Status checkSizeClass(const fb::SizeClassT &sizeClass,
                        const fb::VariantT &variant) const;
  Status checkPlan(const fb::RegionT *plan, const fb::VariantT &variant) const;
  Status checkInitial(int32_t constant, const fb::TensorT &tensor) const;
  Status checkState(const fb::StateTensorT &entry) const;
  Status checkHostBuffer(const fb::BufferRefT *buffer) const;
  Status checkDataDimension(size_t index) const;
  Status checkReserve(const fb::ReserveT &reserve) const;
  Status checkSegment(const fb::SegmentT &segment,
                      const fb::VariantT &variant) const;
  Status checkLoop(const fb::LoopT &loop, const fb::VariantT &variant) const;
  Status checkControlStep(const fb::ActionUnion &action,
                          const fb::VariantT &variant) const;
  Status checkControl(const fb::RegionT &region,
                      const fb::VariantT &variant) const;
  Status checkKernel(const fb::KernelT &kernel,
                     const fb::VariantT &variant) const;

  const fb::ModuleT &module;
  /// Those of the variant that is being checked.
  std::span<const std::unique_ptr<fb::StateTensorT>> states;
  size_t intermediateCount = 0, preparedCount = 0;
};

Status Validator::checkData(uint64_t dataBytes) const {
  for (const auto &constant : module.constants)
    ATLAS_TRY(checkIndex("blob", constant->blob, module.blobs.size())
                  .within("constant '", constant->name, "'"));
  ATLAS_ASSIGN(std::vector<bool> isMade, checkRearrangements(module));
  for (size_t i = 0; i < module.blobs.size(); ++i) {
    const fb::Blob &blob = module.blobs[i];
    ATLAS_TRY(require(isMade[i] || fits(blob.offset(), blob.bytes(), dataBytes),
                      "a blob lies outside the data section"));
    ATLAS_TRY(
        require(blob.offset() % blobAlignment == 0, "a blob is misaligned"));
  }
  return {};
}

Status Validator::checkSizes(
    const std::vector<std::unique_ptr<fb::SizeT>> &sizes) const {
  for (const auto &size : sizes) {
    ATLAS_TRY(require(size != nullptr, "a size is missing"));
    ATLAS_TRY(checkSize(size));
  }
  return {};
}

Status Validator::checkTensor(const fb::TensorT &tensor) const {
  ATLAS_TRY(require(traitsOf(tensor.type).bytes != 0, "unknown element type"));
  ATLAS_TRY(checkSizes(tensor.shape));
  ATLAS_TRY(require(tensor.bounds.empty() ||
                        tensor.bounds.size() == tensor.shape.size(),
                    "needs a bound for each extent, or none"));
  for (const auto &extent : tensor.shape)
    ATLAS_TRY(require(asConstant(extent.get()).value_or(0) >= 0,
                      "an extent is negative"));
  return {};
}

Status Validator::checkGuard(const fb::ModelGuardT &guard) const {
  ATLAS_TRY(require(guard.relation <= fb::Relation::MAX,
                    "a guard has an unknown relation"));
  if (guard.input >= 0) {
    ATLAS_TRY(checkIndex("input", guard.input, module.inputs.size()));
    ATLAS_TRY(checkIndex("axis", guard.axis,
                         module.inputs[guard.input]->shape.size()));
  }
  ATLAS_TRY(checkSize(guard.lhs));
  return checkSize(guard.rhs);
}

Status Validator::checkSignature() const {
  for (const auto &dimension : module.dimensions)
    ATLAS_TRY(require(0 <= dimension->min && dimension->min <= dimension->max &&
                          dimension->divisor > 0 && dimension->hint >= 0 &&
                          dimension->hint <= dimension->max,
                      "dimension '", dimension->name, "' has bad bounds"));
  for (const auto &dimension : module.dimensions)
    ATLAS_TRY(checkSize(dimension->next));
  for (const auto &check : module.index_checks)
    for (const auto *size : {&check->index, &check->extent, &check->count})
      ATLAS_TRY(checkSize(*size));
  for (const auto &guard : module.guards)
    ATLAS_TRY(checkGuard(*guard));
  for (const auto &input : module.inputs)
    ATLAS_TRY(checkTensor(*input).within("input '", input->name, "'"));
  for (const auto &output : module.outputs)
    ATLAS_TRY(checkTensor(*output).within("output '", output->name, "'"));
  return checkBatchDimension();
}

Status Validator::checkBatchDimension() const {
  if (module.batch_dimension == -1)
    return {};
  auto batch = static_cast<size_t>(module.batch_dimension);
  ATLAS_TRY(checkIndex("dimension", batch, module.dimensions.size()));
  for (const auto &output : module.outputs)
    ATLAS_TRY(require(!output->shape.empty() &&
                          asDimension(output->shape[0].get()) == batch,
                      "output '", output->name, "' has no rows"));
  return {};
}

Status Validator::checkBuffer(const fb::BufferRefT *buffer) const {
  ATLAS_TRY(require(buffer != nullptr, "a buffer is missing"));
  ATLAS_TRY(checkSize(buffer->offset));
  switch (buffer->kind) {
  case fb::BufferKind::Input:
    return checkIndex("input", buffer->index, module.inputs.size());
  case fb::BufferKind::Output:
    return checkIndex("output", buffer->index, module.outputs.size());
  case fb::BufferKind::Constant:
    return checkIndex("constant", buffer->index, module.constants.size());
  case fb::BufferKind::Workspace:
  case fb::BufferKind::Persistent:
    return {};
  case fb::BufferKind::Intermediate:
    return checkIndex("intermediate buffer", buffer->index, intermediateCount);
  case fb::BufferKind::Parameter:
    return checkIndex("parameter", buffer->index, module.parameters.size());
  case fb::BufferKind::Prepared:
    return checkIndex("prepared parameter", buffer->index, preparedCount);
  case fb::BufferKind::CurrentState:
    return checkIndex("state tensor", buffer->index, states.size());
  case fb::BufferKind::NextState:
    return require(buffer->index < states.size() &&
                       states[buffer->index]->growing_axis < 0,
                   "state tensor ", buffer->index, " has no second buffer");
  case fb::BufferKind::ErrorWord:
    return require(false, "only a kernel's argument can be the error word");
  }
  return require(false, "unknown kind of buffer");
}

Status Validator::checkTensorMap(const fb::TensorMapArgT &map) const {
  ATLAS_TRY(checkBuffer(map.base.get()));
  ATLAS_TRY(checkSizes(map.extents));
  ATLAS_TRY(checkSizes(map.strides));
  ATLAS_TRY(require(traitsOf(map.type).bytes != 0, "unknown element type"));
  size_t rank = map.extents.size();
  ATLAS_TRY(require(rank >= 1 && rank <= 5, "the rank is not from 1 to 5"));
  ATLAS_TRY(require(map.strides.size() == rank - 1, "needs ", rank - 1,
                    " strides, one for each outer dimension"));
  ATLAS_TRY(
      require(map.element_strides.empty() || map.element_strides.size() == rank,
              "needs ", rank, " element strides, or none"));
  ATLAS_TRY(
      require(isOneOf(map.swizzle_bytes, {0, 32, 64, 128}), "bad swizzle"));
  ATLAS_TRY(require(isOneOf(map.l2_promotion_bytes, {0, 64, 128, 256}),
                    "bad L2 promotion"));
  if (map.lower_corner.empty() && map.upper_corner.empty())
    return require(map.box.size() == rank, "the box's rank is not ", rank);
  return require(map.box.size() == 2 && map.lower_corner.size() + 2 == rank &&
                     map.upper_corner.size() + 2 == rank,
                 "im2col needs a box of two entries, and corners with one "
                 "entry for each spatial dimension");
}

Status Validator::checkArg(const fb::ArgT &arg, bool isCuda) const {
  if (const fb::ScalarArgT *scalar = arg.value.AsScalarArg()) {
    ATLAS_TRY(require(scalar->value && isOneOf(scalar->bits, {32, 64}),
                      "a scalar needs a value of 32 or 64 bits"));
    return checkSize(scalar->value);
  }
  if (const fb::TensorMapArgT *map = arg.value.AsTensorMapArg()) {
    ATLAS_TRY(require(isCuda, "a CPU kernel cannot take a tensor map"));
    return checkTensorMap(*map).within("tensor map");
  }
  const fb::BufferRefT *buffer = arg.value.AsBufferRef();
  if (!buffer || buffer->kind != fb::BufferKind::ErrorWord)
    return checkBuffer(buffer);
  ATLAS_TRY(checkSize(buffer->offset));
  ATLAS_TRY(require(asConstant(buffer->offset.get()) == 0,
                    "the error word takes no offset"));
  return require(!module.run_errors.empty(),
                 "takes the error word, but the model lists no errors");
}

Status Validator::checkLaunch(const fb::LaunchT &launch,
                              const fb::VariantT &variant) const {
  bool isCuda = variant.code.AsCudaCode() != nullptr;
  ATLAS_TRY(checkIndex("kernel", launch.kernel, variant.kernels.size()));
  ATLAS_TRY(
      require(!launch.grid.empty() && launch.grid.size() <= (isCuda ? 3 : 1),
              "the grid has ", launch.grid.size(), " axes"));
  ATLAS_TRY(checkSizes(launch.grid));
  ATLAS_TRY(checkSize(launch.flops));
  ATLAS_TRY(checkSize(launch.bytes));
  for (size_t i = 0; i < launch.args.size(); ++i)
    ATLAS_TRY(checkArg(*launch.args[i], isCuda).within("argument ", i));
  return {};
}

Status Validator::checkCopy(const fb::CopyT &copy) const {
  ATLAS_TRY(checkBuffer(copy.source.get()));
  ATLAS_TRY(checkBuffer(copy.destination.get()));
  ATLAS_TRY(require(copy.destination->kind != fb::BufferKind::Input &&
                        !isWeight(copy.destination->kind),
                    "copies into a read-only buffer"));
  ATLAS_TRY(require(copy.bytes != nullptr, "a size is missing"));
  return checkSize(copy.bytes);
}

Status Validator::checkStep(const fb::StepT &step, size_t index,
                            const fb::VariantT &variant) const {
  for (uint32_t earlier : step.after)
    ATLAS_TRY(require(earlier < index, "waits for step ", earlier,
                      ", which is not earlier"));
  if (const fb::LaunchT *launch = step.action.AsLaunch())
    return checkLaunch(*launch, variant);
  if (const fb::CopyT *copy = step.action.AsCopy())
    return checkCopy(*copy);
  return require(false, "unknown kind of step");
}

Status Validator::checkPlan(const fb::RegionT *plan,
                            const fb::VariantT &variant) const {
  ATLAS_TRY(require(plan != nullptr, "the plan is missing"));
  for (const auto &slot : plan->slots) {
    constexpr int64_t largest = int64_t{1} << 61;
    ATLAS_TRY(checkSize(slot->bytes));
    ATLAS_TRY(require(std::min(slot->offset, slot->capacity) >= 0 &&
                          std::max(slot->offset, slot->capacity) < largest,
                      "a slot lies outside the workspace"));
  }
  for (const auto &guard : plan->guards)
    ATLAS_TRY(checkSize(guard->size));
  for (size_t i = 0; i < plan->steps.size(); ++i)
    ATLAS_TRY(checkStep(*plan->steps[i], i, variant).within("step ", i));
  return {};
}

Status Validator::checkSizeClass(const fb::SizeClassT &sizeClass,
                                 const fb::VariantT &variant) const {
  ATLAS_TRY(require(sizeClass.limits.size() <= module.dimensions.size(),
                    "a size class has more limits than there are dimensions"));
  ATLAS_TRY(checkSize(sizeClass.workspace_bytes));
  return checkPlan(sizeClass.plan.get(), variant);
}

Status Validator::checkState(const fb::StateTensorT &entry) const {
  const fb::TensorT &tensor = *entry.tensor;
  ATLAS_TRY(checkTensor(tensor));
  ATLAS_TRY(require(entry.growing_axis < std::ssize(tensor.shape),
                    "it has no axis ", entry.growing_axis));
  ATLAS_TRY(require(!entry.random || (tensor.type == fb::ElementType::I64 &&
                                      tensor.shape.empty()),
                    "it is random, but not a scalar int64"));
  return checkInitial(entry.initial, tensor);
}

Status Validator::checkInitial(int32_t constant,
                               const fb::TensorT &tensor) const {
  if (constant < 0)
    return {};
  ATLAS_TRY(checkIndex("constant", constant, module.constants.size()));
  return require(fixedBytes(tensor) ==
                     module.blobs[module.constants[constant]->blob].bytes(),
                 "its initial value has another size");
}

Status Validator::checkParameters() const {
  std::set<std::string_view> names;
  auto check = [&](const fb::ParameterT &parameter) {
    const fb::TensorT &tensor = *parameter.tensor;
    ATLAS_TRY(checkTensor(tensor));
    ATLAS_TRY(require(fixedBytes(tensor).value_or(UINT64_MAX) <= maxWeightBytes,
                      "its size is not fixed, or too large"));
    ATLAS_TRY(require(names.insert(tensor.name).second, "it is listed twice"));
    return checkInitial(parameter.initial, tensor);
  };
  for (const auto &parameter : module.parameters)
    ATLAS_TRY(
        check(*parameter).within("parameter '", parameter->tensor->name, "'"));
  return {};
}

Status Validator::checkHostBuffer(const fb::BufferRefT *buffer) const {
  ATLAS_TRY(checkBuffer(buffer));
  return require(buffer->kind == fb::BufferKind::Intermediate,
                 "can use only intermediate buffers");
}

Status Validator::checkDataDimension(size_t index) const {
  ATLAS_TRY(checkIndex("dimension", index, module.dimensions.size()));
  return require(module.dimensions[index]->from_data,
                 "sets a dimension that the inputs give");
}

Status Validator::checkReserve(const fb::ReserveT &reserve) const {
  for (const auto &entry : reserve.buffers) {
    ATLAS_TRY(
        checkIndex("intermediate buffer", entry->buffer, intermediateCount));
    ATLAS_TRY(checkSize(entry->bytes));
  }
  return {};
}

Status Validator::checkSegment(const fb::SegmentT &segment,
                               const fb::VariantT &variant) const {
  for (uint32_t dimension : segment.dimensions)
    ATLAS_TRY(checkIndex("dimension", dimension, module.dimensions.size()));
  for (const auto &sizeClass : segment.size_classes)
    ATLAS_TRY(checkSizeClass(*sizeClass, variant));
  return checkPlan(segment.region.get(), variant);
}

Status Validator::checkLoop(const fb::LoopT &loop,
                            const fb::VariantT &variant) const {
  ATLAS_TRY(require(loop.trips || loop.condition, "a loop never ends"));
  ATLAS_TRY(checkSize(loop.trips));
  if (loop.condition)
    ATLAS_TRY(checkHostBuffer(loop.condition.get()));
  if (loop.count >= 0)
    ATLAS_TRY(checkDataDimension(loop.count));
  for (const auto &slice : loop.stacks) {
    ATLAS_TRY(checkCopy(*slice));
    ATLAS_TRY(checkHostBuffer(slice->source.get()));
    ATLAS_TRY(checkHostBuffer(slice->destination.get()));
  }
  return checkControl(*loop.body, variant);
}

Status Validator::checkControlStep(const fb::ActionUnion &action,
                                   const fb::VariantT &variant) const {
  if (const fb::SegmentT *segment = action.AsSegment())
    return checkSegment(*segment, variant);
  if (const fb::ReserveT *reserve = action.AsReserve())
    return checkReserve(*reserve);
  if (const fb::LoopT *loop = action.AsLoop())
    return checkLoop(*loop, variant);
  if (const fb::BranchT *branch = action.AsBranch()) {
    ATLAS_TRY(checkHostBuffer(branch->condition.get()));
    ATLAS_TRY(checkControl(*branch->on_true, variant));
    return checkControl(*branch->on_false, variant);
  }
  if (const fb::CollectiveT *collective = action.AsCollective()) {
    ATLAS_TRY(require(collective->kind <= fb::CollectiveKind::MAX,
                      "unknown kind of collective"));
    ATLAS_TRY(checkHostBuffer(collective->data->source.get()));
    ATLAS_TRY(checkHostBuffer(collective->data->destination.get()));
    return checkCopy(*collective->data);
  }
  if (const fb::ReadSizeT *size = action.AsReadSize()) {
    ATLAS_TRY(checkHostBuffer(size->source.get()));
    return checkDataDimension(size->dimension);
  }
  if (const fb::CheckSizeT *check = action.AsCheckSize()) {
    ATLAS_TRY(checkHostBuffer(check->source.get()));
    return checkSize(check->expected);
  }
  if (const fb::CheckGuardsT *check = action.AsCheckGuards()) {
    for (const auto &guard : check->guards)
      ATLAS_TRY(checkGuard(*guard));
    return {};
  }
  ATLAS_TRY(require(action.AsSetSizes() != nullptr, "unknown kind of step"));
  for (const auto &assignment : action.AsSetSizes()->assignments) {
    ATLAS_TRY(checkDataDimension(assignment->dimension));
    ATLAS_TRY(checkSize(assignment->value));
  }
  return {};
}

Status Validator::checkControl(const fb::RegionT &region,
                               const fb::VariantT &variant) const {
  for (size_t i = 0; i < region.steps.size(); ++i)
    ATLAS_TRY(
        checkControlStep(region.steps[i]->action, variant).within("step ", i));
  return {};
}

Status Validator::checkKernel(const fb::KernelT &kernel,
                              const fb::VariantT &variant) const {
  if (const fb::CpuCodeT *code = variant.code.AsCpuCode()) {
    const fb::CpuKernelT *cpu = kernel.code.AsCpuKernel();
    ATLAS_TRY(require(cpu != nullptr, "not a CPU kernel"));
    ATLAS_TRY(require(cpu->entry < code->image.size(),
                      "the entry point lies outside the image"));
    return checkSize(cpu->scratch_bytes);
  }
  const fb::CudaKernelT *cuda = kernel.code.AsCudaKernel();
  ATLAS_TRY(require(cuda != nullptr, "not a CUDA kernel"));
  ATLAS_TRY(require(cuda->threads >= 1 && cuda->threads <= 1024, "a block has ",
                    cuda->threads, " threads"));
  return require(cuda->cluster >= 1 && cuda->cluster <= 16, "a cluster has ",
                 cuda->cluster, " blocks");
}

Status Validator::checkVariant(const fb::VariantT &variant) {
  const fb::CpuCodeT *cpu = variant.code.AsCpuCode();
  ATLAS_TRY(require(cpu || variant.code.AsCudaCode(), "unknown kind of code"));
  if (cpu)
    for (const auto &import : cpu->imports)
      ATLAS_TRY(require(fits(import->slot, sizeof(void *), cpu->image.size()),
                        "the slot of '", import->name,
                        "' lies outside the image"));
  ATLAS_TRY(checkSize(variant.workspace_bytes));
  ATLAS_TRY(checkSize(variant.persistent_bytes));
  for (const auto &kernel : variant.kernels)
    ATLAS_TRY(
        checkKernel(*kernel, variant).within("kernel '", kernel->name, "'"));
  constexpr int32_t maxIntermediates = 1 << 20;
  bool hasSegments = variant.plan && hasControlFlow(*variant.plan);
  ATLAS_TRY(
      require(!hasSegments || (variant.intermediate_count >= 0 &&
                               variant.intermediate_count <= maxIntermediates),
              "has ", variant.intermediate_count, " intermediate buffers"));
  intermediateCount = hasSegments ? variant.intermediate_count : 0;
  preparedCount = variant.prepared_bytes.size();
  for (uint64_t bytes : variant.prepared_bytes)
    ATLAS_TRY(
        require(bytes <= maxWeightBytes && !variant.prepare.empty(),
                "a prepared parameter is too large, or nothing makes it"));
  states = variant.states;
  for (const auto &entry : states)
    ATLAS_TRY(checkState(*entry).within("state '", entry->tensor->name, "'"));
  for (const auto &sizeClass : variant.size_classes)
    ATLAS_TRY(checkSizeClass(*sizeClass, variant));
  if (hasSegments)
    return checkControl(*variant.plan, variant);
  return checkPlan(variant.plan.get(), variant);
}

} // namespace

std::optional<uint64_t> fixedBytes(const fb::TensorT &tensor) {
  uint64_t bytes = traitsOf(tensor.type).bytes;
  bool isFixed = std::ranges::all_of(tensor.shape, [&](const auto &size) {
    std::optional<int64_t> extent = asConstant(size.get());
    return extent && !__builtin_mul_overflow(bytes, *extent, &bytes);
  });
  return isFixed ? std::optional(bytes) : std::nullopt;
}

bool hasControlFlow(const fb::RegionT &plan) {
  return !plan.steps.empty() && !plan.steps.front()->action.AsLaunch() &&
         !plan.steps.front()->action.AsCopy();
}

Status validate(const fb::ModuleT &module, uint64_t dataBytes) {
  Validator validator(module);
  ATLAS_TRY(validator.checkData(dataBytes));
  ATLAS_TRY(validator.checkSignature());
  ATLAS_TRY(validator.checkParameters());
  if (module.partition)
    ATLAS_TRY(require(module.partition->kind <= fb::PartitionKind::MAX &&
                          module.constants.size() > 1 &&
                          module.rearrangements.empty(),
                      "unknown kind of partition"));
  for (const auto &variant : module.variants)
    ATLAS_TRY(validator.checkVariant(*variant).within("variant '",
                                                      variant->target, "'"));
  return {};
}

} // namespace atlas::rt
