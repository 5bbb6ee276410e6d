//===- Images.h - A pointwise model for the serving tests -------*- C++ -*-===//

#ifndef ATLAS_TEST_RUNTIME_IMAGES_H
#define ATLAS_TEST_RUNTIME_IMAGES_H

#include "CudaModels.h"

namespace atlas::test {

/// y = 2 * x + bias, where x is [batch, height, width] and bias is [1], for the
/// CPU and for a GPU. Its workspace is as large as x.
ModuleBuilder makeImageModel(int64_t leastBatch = 1);

/// Host buffers for that model.
struct Images {
  explicit Images(runtime::Shape shape, float first = 0, float bias = 1);
  Images(const Images &) = delete;

  void run(Context &context) { context.run(inputs, outputs); }
  testing::AssertionResult areRight(float tolerance = 0) const;

  /// Points the request at device memory, `skew` bytes off alignment.
  void moveToDevice(Context &context, size_t skew = 0);
  void fetch(Context &context);

  runtime::Shape shape;
  Floats x;
  Floats y;
  float bias;
  std::vector<atlas_tensor> inputs;
  std::vector<atlas_buffer> outputs;
};

/// Runs each test on the CPU, and on the GPU or its stand-in. It collects the
/// runtime's notes, and lifts any memory limit afterwards.
class DeviceTest : public testing::TestWithParam<const char *> {
protected:
  void SetUp() override;
  void TearDown() override;

  bool onGpu() const { return GetParam() != std::string("cpu"); }
  Model load(ModuleBuilder b = makeImageModel()) const {
    return Model(b.bytes(), GetParam());
  }

  runtime::Device device{GetParam()};
  std::vector<std::string> notes;
};

#define ATLAS_ON_EACH_DEVICE(Suite)                                            \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::Values("cpu", "cuda"),            \
                           [](const auto &test) { return test.param; })

} // namespace atlas::test

#endif // ATLAS_TEST_RUNTIME_IMAGES_H
