//===- CustomOps.h - The user's definitions of ops ------------------------===//
//
// A definition is CUDA source whose comments say how to call it:
//
//   // atlas.name: com.example.reverse
//   // atlas.signature: T[*rows, n] -> T[*rows, n]
//   // atlas.grid: rows
//   __global__ void reverse(const T *x, T *y, int rows, int n) {...}
//
// The signature is the shape rule. docs/custom-ops.md has the whole format.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_FRONTEND_CUSTOMOPS_H
#define ATLAS_LIB_FRONTEND_CUSTOMOPS_H

#include "lib/Frontend/Tensor.h"

#include <map>

namespace atlas::importer {

class CustomDefinition {
public:
  /// Numbers as text, by name.
  using Attributes = std::map<std::string, std::string>;

  /// Refuses a definition that is malformed.
  explicit CustomDefinition(llvm::StringRef text);

  std::string name() const { return field("name"); }
  bool operator==(const CustomDefinition &) const = default;

  /// Builds the op, and returns its outputs.
  llvm::SmallVector<Tensor> apply(Graph &graph,
                                  llvm::ArrayRef<std::optional<Tensor>> inputs,
                                  const Attributes &attributes) const;

private:
  class Application;

  std::string field(const std::string &key, std::string fallback = "") const;
  std::string function() const;
  bool isElementwise() const;
  void check() const;

  std::map<std::string, std::string> fields;
  std::string cuda;
  std::optional<std::string> cpu;
};

/// The definitions, by name.
class CustomOps {
public:
  /// Refuses a second, different definition of one name.
  void define(llvm::StringRef text);
  /// Null if there is none.
  const CustomDefinition *find(const std::string &name) const;

private:
  std::map<std::string, CustomDefinition> definitions;
};

} // namespace atlas::importer

#endif // ATLAS_LIB_FRONTEND_CUSTOMOPS_H
