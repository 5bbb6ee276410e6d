//===- ModuleBuilder.h - Artifacts made by hand -----------------*- C++ -*-===//
//
//   ModuleBuilder b;
//   Size n = b.dimension("n", 0, 64);
//   Buffer x = b.input("x", {n}), y = b.output("y", {n});
//   b.cpuVariant();
//   b.copy(x, y, n * 4);
//   Model model(b.bytes());
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_TEST_RUNTIME_MODULEBUILDER_H
#define ATLAS_TEST_RUNTIME_MODULEBUILDER_H

#include "runtime/format/Size.h"
#include "runtime/format/Writer.h"

#include <deque>
#include <variant>

namespace atlas::test {

struct Size {
  Size(int64_t value = 0) : program{{fb::SizeOpcode::Constant, value}} {}

  static Size dimension(int64_t index);
  static Size combine(fb::SizeOpcode opcode, Size a, const Size &b);

  std::unique_ptr<fb::SizeT> build() const { return rt::makeSize(program); }

  std::vector<fb::SizeInstruction> program;
};

Size operator+(const Size &a, const Size &b);
Size operator*(const Size &a, const Size &b);
Size operator/(const Size &a, const Size &b);

using Sizes = std::vector<Size>;

struct Buffer {
  fb::BufferKind kind;
  uint32_t index = 0;
  Size offset;

  Buffer at(const Size &bytes) const { return {kind, index, bytes}; }
  fb::BufferRefT build() const;
};

using Arg = std::variant<Buffer, Size, fb::TensorMapArgT>;
using Steps = std::vector<uint32_t>;

fb::TensorMapArgT tensorMap(const Buffer &base, const Sizes &extents,
                            const Sizes &strides, std::vector<uint32_t> box);

/// Kernels, steps and arenas go to the variant that was added last.
class ModuleBuilder {
public:
  Size dimension(const std::string &name, int64_t min, int64_t max);
  Buffer input(const std::string &name, const Sizes &shape,
               fb::ElementType type = fb::ElementType::F32);
  Buffer output(const std::string &name, const Sizes &shape,
                fb::ElementType type = fb::ElementType::F32);
  Buffer constant(rt::Bytes contents);
  Buffer constant(const std::vector<float> &values) {
    return constant(std::as_bytes(std::span(values)));
  }

  /// A vector that starts as `values`.
  Buffer parameter(const std::string &name, const std::vector<float> &values);

  /// Returns the number that a kernel writes to the error word.
  Size runError(const std::string &node, const std::string &cause);
  static Buffer errorWord() { return {fb::BufferKind::ErrorWord}; }

  fb::CpuCodeT &cpuVariant(const std::string &target = "cpu",
                           std::vector<std::string> features = {});
  /// Capability 0 is the portable variant.
  fb::CudaCodeT &cudaVariant(uint32_t capability = 0, bool exact = false);
  fb::VariantT &variant() { return *module.variants.back(); }
  Buffer workspace(const Size &bytes);
  Buffer state(const Size &bytes);
  /// Of floats. One that `grows` does so along its first axis.
  Buffer stateTensor(const std::string &name, const Sizes &shape,
                     bool grows = false);

  /// Appends x86-64 code to the image.
  uint32_t cpuKernel(const std::string &name, const std::vector<uint8_t> &code,
                     const Size &scratchBytes = 0);
  /// A kernel that jumps to a function of this process.
  using HostKernel = void(const int64_t *, int64_t, int64_t, void *);
  uint32_t cpuKernel(const std::string &name, HostKernel *function,
                     const Size &scratchBytes = 0);
  uint32_t cudaKernel(const std::string &name, const std::string &source,
                      uint32_t threads, uint32_t sharedBytes = 0,
                      uint32_t cluster = 1);

  /// These return the step's index.
  uint32_t launch(uint32_t kernel, const Sizes &grid,
                  const std::vector<Arg> &args, Steps after = {});
  uint32_t copy(const Buffer &from, const Buffer &to, const Size &bytes,
                Steps after = {});
  /// Makes the steps so far the body of a loop, which runs once, and then for
  /// as long as `condition` holds.
  void repeatWhile(const Buffer &condition);
  fb::LaunchT &launchAt(uint32_t step) {
    return *variant().plan->steps[step]->action.AsLaunch();
  }

  rt::Result<std::vector<std::byte>> write();
  /// Throws if the writer refuses.
  std::vector<std::byte> bytes();
  std::string save(const std::string &path);

  fb::ModuleT module;

private:
  template <typename Code>
  fb::VariantT &addVariant(const std::string &target, Code code);
  template <typename Code>
  uint32_t addKernel(const std::string &name, Code code);
  template <typename Action>
  uint32_t addStep(Action action, Steps after);

  std::deque<std::string> storage;
  std::vector<rt::ConstantData> constants;
};

} // namespace atlas::test

#endif // ATLAS_TEST_RUNTIME_MODULEBUILDER_H
