//===- Images.cpp - A pointwise model for the serving tests ---------------===//

#include "Images.h"

#include <cmath>

namespace atlas::test {
namespace {

/// The arguments are x, the bias and y.
void addBias(const int64_t *args, int64_t begin, int64_t end, void *) {
  const auto *x = reinterpret_cast<const float *>(args[0]);
  float bias = *reinterpret_cast<const float *>(args[1]);
  auto *y = reinterpret_cast<float *>(args[2]);
  for (int64_t i = begin; i < end; ++i)
    y[i] = 2 * x[i] + bias;
}

} // namespace

ModuleBuilder makeImageModel(int64_t leastBatch) {
  ModuleBuilder b;
  b.module.name = "images";
  Sizes shape = {b.dimension("batch", leastBatch, 64),
                 b.dimension("height", 1, 1024), b.dimension("width", 1, 1024)};
  b.module.batch_dimension = 0;
  Size count = shape[0] * shape[1] * shape[2];
  Buffer x = b.input("x", shape);
  Buffer bias = b.input("bias", {1});
  Buffer y = b.output("y", shape);
  auto addSteps = [&](uint32_t kernel, const Size &grid) {
    Buffer copied = b.workspace(count * 4);
    fb::LaunchT &launch =
        b.launchAt(b.launch(kernel, {grid}, {copied, bias, y, count},
                            {b.copy(x, copied, count * 4)}));
    launch.nodes = {"Mul_0", "Add_0"};
    launch.flops = (count * 2).build();
    launch.bytes = (count * 8).build();
    launch.tensor_core_type = fb::ElementType::F16;
  };
  b.cpuVariant();
  addSteps(b.cpuKernel("add_bias", addBias), count);
  addCudaVariant(b);
  addSteps(addKernel(b, "add_bias",
                     R"((const float *x, const float *bias, float *y, int n) {
    waitForProducers();
    for (int i = threadIdx.x; i < n; i += 32)
      y[i] = 2 * x[i] + *bias;
  })",
                     32),
           1);
  return b;
}

Images::Images(runtime::Shape extents, float first, float bias)
    : shape(std::move(extents)), x(ramp(shape[0] * shape[1] * shape[2], first)),
      y(x.size(), NAN), bias(bias) {
  static constexpr int64_t one = 1;
  inputs = {{x.data(), ATLAS_HOST_MEMORY, ATLAS_FLOAT32, 3, shape.data()},
            {&this->bias, ATLAS_HOST_MEMORY, ATLAS_FLOAT32, 1, &one}};
  outputs = {{y.data(), ATLAS_HOST_MEMORY, y.size() * sizeof(float)}};
}

testing::AssertionResult Images::areRight(float tolerance) const {
  for (size_t i = 0; i < x.size(); ++i)
    if (float wanted = 2 * x[i] + bias;
        !(std::abs(y[i] - wanted) <= tolerance * wanted) && y[i] != wanted)
      return testing::AssertionFailure()
             << "element " << i << " is " << y[i] << ", not " << wanted;
  return testing::AssertionSuccess();
}

void Images::moveToDevice(Context &context, size_t skew) {
  size_t bytes = outputs[0].bytes;
  auto allocate = [&] {
    return static_cast<char *>(context.allocate(bytes + skew)) + skew;
  };
  void *data = allocate();
  context.upload(data, x.data(), bytes);
  inputs[0].data = data;
  inputs[0].memory = ATLAS_DEVICE_MEMORY;
  outputs[0] = {allocate(), ATLAS_DEVICE_MEMORY, bytes};
}

void Images::fetch(Context &context) {
  context.download(y.data(), outputs[0].data, outputs[0].bytes);
}

void DeviceTest::SetUp() {
  if (std::string why = onGpu() ? whyNoGpu() : ""; !why.empty())
    GTEST_SKIP() << why;
  atlas_set_note_handler(
      [](void *list, const char *note) {
        static_cast<std::vector<std::string> *>(list)->emplace_back(note);
      },
      &notes);
}

void DeviceTest::TearDown() {
  atlas_set_note_handler(nullptr, nullptr);
  if (!IsSkipped())
    device.setMemoryLimit(SIZE_MAX);
}

} // namespace atlas::test
