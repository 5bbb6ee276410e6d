//===- Testing.cpp - What the runtime's tests share -----------------------===//

#include "Testing.h"

#include <algorithm>
#include <fstream>
#include <numeric>

namespace atlas::test {

TemporaryFolder::TemporaryFolder()
    : root(testing::TempDir() + "atlas-test-XXXXXX") {
  if (!mkdtemp(root.data()))
    throw std::logic_error("cannot create " + root);
}

std::string TemporaryFolder::write(const std::string &name,
                                   std::string_view contents) const {
  std::ofstream(*this / name, std::ios::binary) << contents;
  return *this / name;
}

std::vector<std::string> TemporaryFolder::list() const {
  std::vector<std::string> names;
  for (const auto &entry : std::filesystem::directory_iterator(root))
    names.push_back(entry.path().filename());
  std::ranges::sort(names);
  return names;
}

std::string readFile(const std::string &path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

ScopedVariable::ScopedVariable(const char *name, const std::string &value)
    : name(name) {
  if (const char *old = getenv(name))
    previous = old;
  setenv(name, value.c_str(), 1);
}

ScopedVariable::~ScopedVariable() {
  if (previous)
    setenv(name, previous->c_str(), 1);
  else
    unsetenv(name);
}

std::string errorOf(const std::function<void()> &body) {
  try {
    body();
  } catch (const std::exception &error) {
    return error.what();
  }
  return {};
}

testing::AssertionResult contains(const std::string &text,
                                  const std::string &part) {
  return testing::AssertionResult(text.find(part) != std::string::npos)
         << "sought \"" << part << "\" in \"" << text << "\"";
}

Floats ramp(size_t count, float first, float step) {
  Floats values(count);
  for (size_t i = 0; i < count; ++i)
    values[i] = first + step * static_cast<float>(i);
  return values;
}

Floats runFloats(const Model &model, Context &context, const Floats &input,
                 runtime::Shape shape) {
  if (shape.empty())
    shape = {std::ssize(input)};
  atlas_tensor tensor = {input.data(), ATLAS_HOST_MEMORY, ATLAS_FLOAT32,
                         shape.size(), shape.data()};
  runtime::Shape extents =
      model.outputShape(0, model.bindDimensions({&tensor, 1}));
  Floats output(std::accumulate(extents.begin(), extents.end(), int64_t{1},
                                std::multiplies()));
  atlas_buffer buffer = {output.data(), ATLAS_HOST_MEMORY,
                         output.size() * sizeof(float)};
  context.run({&tensor, 1}, {&buffer, 1});
  return output;
}

Floats runFloats(ModuleBuilder &builder, const std::string &device,
                 const Floats &input, const runtime::Shape &shape) {
  Model model(builder.bytes(), device);
  Context context(model);
  return runFloats(model, context, input, shape);
}

} // namespace atlas::test
