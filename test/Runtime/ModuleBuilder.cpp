//===- ModuleBuilder.cpp - Artifacts made by hand -------------------------===//

#include "ModuleBuilder.h"

#include "runtime/format/Upgrade.h"

#include <cstring>
#include <stdexcept>

namespace atlas::test {
namespace {

template <typename T>
T &append(std::vector<std::unique_ptr<T>> &list) {
  return *list.emplace_back(std::make_unique<T>());
}

std::vector<std::unique_ptr<fb::SizeT>> buildAll(const Sizes &sizes) {
  std::vector<std::unique_ptr<fb::SizeT>> built;
  for (const Size &size : sizes)
    built.push_back(size.build());
  return built;
}

uint32_t addTensor(std::vector<std::unique_ptr<fb::TensorT>> &list,
                   const std::string &name, const Sizes &shape,
                   fb::ElementType type) {
  fb::TensorT &tensor = append(list);
  tensor.name = name;
  tensor.type = type;
  tensor.shape = buildAll(shape);
  return list.size() - 1;
}

void setValue(fb::ArgValueUnion &value, Arg arg) {
  if (const auto *buffer = std::get_if<Buffer>(&arg)) {
    value.Set(buffer->build());
  } else if (const auto *size = std::get_if<Size>(&arg)) {
    fb::ScalarArgT scalar;
    scalar.value = size->build();
    value.Set(std::move(scalar));
  } else {
    value.Set(std::get<fb::TensorMapArgT>(std::move(arg)));
  }
}

void check(const rt::Status &status) {
  if (!status.ok())
    throw std::logic_error(status.message());
}

} // namespace

Size Size::dimension(int64_t index) {
  Size size;
  size.program = {{fb::SizeOpcode::Dimension, index}};
  return size;
}

Size Size::combine(fb::SizeOpcode opcode, Size a, const Size &b) {
  a.program.insert(a.program.end(), b.program.begin(), b.program.end());
  a.program.emplace_back(opcode, 0);
  return a;
}

Size operator+(const Size &a, const Size &b) {
  return Size::combine(fb::SizeOpcode::Add, a, b);
}

Size operator*(const Size &a, const Size &b) {
  return Size::combine(fb::SizeOpcode::Mul, a, b);
}

Size operator/(const Size &a, const Size &b) {
  return Size::combine(fb::SizeOpcode::FloorDiv, a, b);
}

fb::BufferRefT Buffer::build() const {
  fb::BufferRefT buffer;
  buffer.kind = kind;
  buffer.index = index;
  buffer.offset = offset.build();
  return buffer;
}

fb::TensorMapArgT tensorMap(const Buffer &base, const Sizes &extents,
                            const Sizes &strides, std::vector<uint32_t> box) {
  fb::TensorMapArgT map;
  map.base = std::make_unique<fb::BufferRefT>(base.build());
  map.type = fb::ElementType::F32;
  map.extents = buildAll(extents);
  map.strides = buildAll(strides);
  map.box = std::move(box);
  return map;
}

Size ModuleBuilder::dimension(const std::string &name, int64_t min,
                              int64_t max) {
  auto &dimension = append(module.dimensions);
  dimension.name = name;
  dimension.min = min;
  dimension.max = max;
  return Size::dimension(std::ssize(module.dimensions) - 1);
}

Buffer ModuleBuilder::input(const std::string &name, const Sizes &shape,
                            fb::ElementType type) {
  return {fb::BufferKind::Input, addTensor(module.inputs, name, shape, type)};
}

Buffer ModuleBuilder::output(const std::string &name, const Sizes &shape,
                             fb::ElementType type) {
  return {fb::BufferKind::Output, addTensor(module.outputs, name, shape, type)};
}

Buffer ModuleBuilder::constant(rt::Bytes contents) {
  auto index = static_cast<uint32_t>(constants.size());
  constants.push_back({rt::concat("c", index), rt::asBytes(storage.emplace_back(
                                                   rt::asText(contents)))});
  return {fb::BufferKind::Constant, index};
}

Buffer ModuleBuilder::parameter(const std::string &name,
                                const std::vector<float> &values) {
  std::vector<std::unique_ptr<fb::TensorT>> tensors;
  addTensor(tensors, name, {std::ssize(values)}, fb::ElementType::F32);
  auto index = static_cast<uint32_t>(module.parameters.size());
  fb::ParameterT &entry = append(module.parameters);
  entry.tensor = std::move(tensors.front());
  entry.initial = static_cast<int32_t>(constant(values).index);
  return {fb::BufferKind::Parameter, index};
}

Size ModuleBuilder::runError(const std::string &node,
                             const std::string &cause) {
  append(module.run_errors) = {.node = node, .cause = cause};
  return std::ssize(module.run_errors);
}

template <typename Code>
fb::VariantT &ModuleBuilder::addVariant(const std::string &target, Code code) {
  fb::VariantT &added = append(module.variants);
  added.target = target;
  added.code.Set(std::move(code));
  added.plan = std::make_unique<fb::RegionT>();
  return added;
}

fb::CpuCodeT &ModuleBuilder::cpuVariant(const std::string &target,
                                        std::vector<std::string> features) {
  fb::CpuCodeT code;
  code.features = std::move(features);
  return *addVariant(target, std::move(code)).code.AsCpuCode();
}

fb::CudaCodeT &ModuleBuilder::cudaVariant(uint32_t capability, bool exact) {
  fb::CudaCodeT code;
  code.capability = capability;
  code.exact = exact;
  std::string target = capability ? rt::concat("sm_", capability) : "portable";
  return *addVariant(target, std::move(code)).code.AsCudaCode();
}

Buffer ModuleBuilder::workspace(const Size &bytes) {
  variant().workspace_bytes = bytes.build();
  return {fb::BufferKind::Workspace};
}

Buffer ModuleBuilder::state(const Size &bytes) {
  variant().persistent_bytes = bytes.build();
  return {fb::BufferKind::Persistent};
}

Buffer ModuleBuilder::stateTensor(const std::string &name, const Sizes &shape,
                                  bool grows) {
  std::vector<std::unique_ptr<fb::TensorT>> tensor;
  addTensor(tensor, name, shape, fb::ElementType::F32);
  fb::StateTensorT &entry = append(variant().states);
  entry.tensor = std::move(tensor.front());
  entry.growing_axis = grows ? 0 : -1;
  return {fb::BufferKind::CurrentState,
          static_cast<uint32_t>(variant().states.size() - 1)};
}

template <typename Code>
uint32_t ModuleBuilder::addKernel(const std::string &name, Code code) {
  fb::KernelT &kernel = append(variant().kernels);
  kernel.name = name;
  kernel.code.Set(std::move(code));
  return variant().kernels.size() - 1;
}

uint32_t ModuleBuilder::cpuKernel(const std::string &name,
                                  const std::vector<uint8_t> &code,
                                  const Size &scratchBytes) {
  std::vector<uint8_t> &image = variant().code.AsCpuCode()->image;
  fb::CpuKernelT kernel;
  kernel.entry = image.size();
  kernel.scratch_bytes = scratchBytes.build();
  image.insert(image.end(), code.begin(), code.end());
  return addKernel(name, std::move(kernel));
}

uint32_t ModuleBuilder::cpuKernel(const std::string &name, HostKernel *function,
                                  const Size &scratchBytes) {
  // movabs rax, function; jmp rax
  std::vector<uint8_t> code = {0x48, 0xb8, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xe0};
  std::memcpy(&code[2], &function, sizeof function);
  return cpuKernel(name, code, scratchBytes);
}

uint32_t ModuleBuilder::cudaKernel(const std::string &name,
                                   const std::string &source, uint32_t threads,
                                   uint32_t sharedBytes, uint32_t cluster) {
  return addKernel(name, fb::CudaKernelT{.source = source,
                                         .threads = threads,
                                         .shared_bytes = sharedBytes,
                                         .cluster = cluster});
}

template <typename Action>
uint32_t ModuleBuilder::addStep(Action action, Steps after) {
  fb::StepT &step = append(variant().plan->steps);
  step.action.Set(std::move(action));
  step.after = std::move(after);
  return variant().plan->steps.size() - 1;
}

uint32_t ModuleBuilder::launch(uint32_t kernel, const Sizes &grid,
                               const std::vector<Arg> &args, Steps after) {
  fb::LaunchT launch;
  launch.kernel = kernel;
  launch.grid = buildAll(grid);
  for (const Arg &arg : args)
    setValue(append(launch.args).value, arg);
  return addStep(std::move(launch), std::move(after));
}

uint32_t ModuleBuilder::copy(const Buffer &from, const Buffer &to,
                             const Size &bytes, Steps after) {
  fb::CopyT copy;
  copy.source = std::make_unique<fb::BufferRefT>(from.build());
  copy.destination = std::make_unique<fb::BufferRefT>(to.build());
  copy.bytes = bytes.build();
  return addStep(std::move(copy), std::move(after));
}

void ModuleBuilder::repeatWhile(const Buffer &condition) {
  fb::SegmentT segment;
  segment.region =
      std::exchange(variant().plan, std::make_unique<fb::RegionT>());
  addStep(std::move(segment), {});
  fb::LoopT loop;
  loop.body = std::make_unique<fb::RegionT>(*variant().plan);
  loop.condition = std::make_unique<fb::BufferRefT>(condition.build());
  addStep(std::move(loop), {});
  rt::upgrade(module);
}

rt::Result<std::vector<std::byte>> ModuleBuilder::write() {
  return rt::writeArtifact(module, constants);
}

std::vector<std::byte> ModuleBuilder::bytes() {
  auto written = write();
  check(written.status());
  return std::move(*written);
}

std::string ModuleBuilder::save(const std::string &path) {
  check(rt::writeArtifactFile(path, module, constants));
  return path;
}

} // namespace atlas::test
