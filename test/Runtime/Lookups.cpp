//===- Lookups.cpp - Models that can meet a bad index ---------------------===//

#include "Lookups.h"

namespace atlas::test {
namespace {

/// The arguments are i, the table, the addend, y, the error word and the error.
void lookUp(const int64_t *args, int64_t begin, int64_t end, void *) {
  auto floats = [&](int arg) { return reinterpret_cast<float *>(args[arg]); };
  auto *word = reinterpret_cast<volatile uint32_t *>(args[4]);
  for (int64_t at = begin; at < end; ++at) {
    float i = floats(0)[at];
    bool isGood = i >= 0 && i < 4;
    if (!isGood && *word == 0)
      *word = args[5];
    floats(3)[at] =
        floats(2)[at] + (isGood ? floats(1)[static_cast<int>(i)] : 0.1F);
  }
}

constexpr const char *lookUpOnGpu =
    R"((const float *indices, const float *table,
    const float *addend, float *y, volatile unsigned *word, int error) {
  waitForProducers();
  float i = indices[blockIdx.x];
  bool isGood = i >= 0 && i < 4;
  if (!isGood && *word == 0)
    *word = error;
  y[blockIdx.x] = addend[blockIdx.x] + (isGood ? table[(int)i] : 0.1f);
})";

} // namespace

ModuleBuilder makeLookup(Lookup kind) {
  constexpr int64_t longest = 1024;
  ModuleBuilder b;
  bool isStateful = kind == Lookup::Stateful;
  Size n = isStateful ? Size(4) : b.dimension("n", 1, longest);
  Size past = isStateful ? b.dimension("past", 0, 8) : Size();
  if (isStateful)
    b.module.dimensions[0]->next = (past + 1).build();
  if (kind == Lookup::Plain)
    b.module.batch_dimension = 0;
  Buffer i = b.input("i", {n});
  Buffer y = b.output("y", {n});
  Buffer table =
      b.constant(Floats{0, 10, 20, kind == Lookup::Looping ? 30.1F : 30});
  Buffer zeros = b.constant(Floats(longest));
  b.runError("other", "never met");
  Size error =
      b.runError("lookup", "an index is out of range for an axis of 4");

  auto addSteps = [&](uint32_t kernel) {
    Buffer found = b.workspace(n * 4);
    Buffer addend = isStateful ? b.stateTensor("last", {n}) : zeros;
    uint32_t step =
        b.launch(kernel, {n},
                 {i, table, addend, found, ModuleBuilder::errorWord(), error});
    b.copy(found, y, n * 4, {step});
    if (isStateful) {
      b.copy(found, {fb::BufferKind::NextState}, n * 4, {step});
      Buffer history = b.stateTensor("history", {past, n}, /*grows=*/true);
      b.copy(found, history.at(past * n * 4), n * 4, {step});
    }
    if (kind == Lookup::Looping)
      b.repeatWhile(found);
  };
  b.cpuVariant();
  addSteps(b.cpuKernel("look_up", lookUp));
  addCudaVariant(b);
  addSteps(addKernel(b, "look_up", lookUpOnGpu, 1));
  return b;
}

Indices::Indices(Floats values)
    : i(std::move(values)), y(i.size()), count(std::ssize(i)),
      inputs{{i.data(), ATLAS_HOST_MEMORY, ATLAS_FLOAT32, 1, &count}},
      outputs{{y.data(), ATLAS_HOST_MEMORY, y.size() * sizeof(float)}} {}

const Floats &Indices::run(Context &context) {
  context.run(inputs, outputs);
  return y;
}

} // namespace atlas::test
