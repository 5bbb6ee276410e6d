//===- Testing.h - What the runtime's tests share ---------------*- C++ -*-===//

#ifndef ATLAS_TEST_RUNTIME_TESTING_H
#define ATLAS_TEST_RUNTIME_TESTING_H

#include "ModuleBuilder.h"
#include "atlas/runtime.hpp"

#include <filesystem>
#include <gtest/gtest.h>

namespace atlas::test {

using runtime::Context;
using runtime::Model;
using Floats = std::vector<float>;

/// A folder that goes away with its contents.
class TemporaryFolder {
public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder &) = delete;
  ~TemporaryFolder() { std::filesystem::remove_all(root); }

  const std::string &path() const { return root; }
  std::string operator/(const std::string &name) const {
    return root + "/" + name;
  }
  /// Returns the file's path.
  std::string write(const std::string &name, std::string_view contents) const;
  /// Sorted, hidden files included.
  std::vector<std::string> list() const;

private:
  std::string root;
};

std::string readFile(const std::string &path);

/// Sets an environment variable until the end of the scope.
class ScopedVariable {
public:
  ScopedVariable(const char *name, const std::string &value);
  ScopedVariable(const ScopedVariable &) = delete;
  ~ScopedVariable();

private:
  const char *name;
  std::optional<std::string> previous;
};

/// The message of the exception that `body` throws; empty if there is none.
std::string errorOf(const std::function<void()> &body);

testing::AssertionResult contains(const std::string &text,
                                  const std::string &part);

#define EXPECT_ERROR(statement, part)                                          \
  EXPECT_TRUE(contains(errorOf([&] { statement; }), part))

/// first, first + step, first + 2 * step...
Floats ramp(size_t count, float first = 0, float step = 1);

/// Runs a model of one float input and one float output on host buffers. The
/// shape defaults to that of a vector.
Floats runFloats(const Model &model, Context &context, const Floats &input,
                 runtime::Shape shape = {});
Floats runFloats(ModuleBuilder &builder, const std::string &device,
                 const Floats &input, const runtime::Shape &shape = {});

} // namespace atlas::test

#endif // ATLAS_TEST_RUNTIME_TESTING_H
