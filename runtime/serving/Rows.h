//===- Rows.h - Requests as stacks of independent rows ----------*- C++ -*-===//
//
// The compiler records a module's batch dimension, if it has proved that its
// rows are independent. Requests can then be split along it, or merged.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_RUNTIME_SERVING_ROWS_H
#define ATLAS_RUNTIME_SERVING_ROWS_H

#include "runtime/core/Request.h"

namespace atlas::rt {

/// For a module with no batch dimension.
const char *whyNoBatch(const fb::ModuleT &module);

/// Whether an input has the batch's rows. Those that don't are shared by all.
bool hasRows(const fb::ModuleT &module, size_t input);

/// A request that owns its lists and shapes, though not its data.
class OwnedRequest {
public:
  explicit OwnedRequest(const Request &request);
  OwnedRequest(const OwnedRequest &) = delete;
  OwnedRequest(OwnedRequest &&) = default;

  Request view() const { return {inputs, outputs}; }

  /// Changes the shapes alone.
  void setRows(const fb::ModuleT &module, int64_t rows);

  std::vector<atlas_tensor> inputs;
  std::vector<atlas_buffer> outputs;

private:
  std::vector<std::vector<int64_t>> shapes;
};

/// A request that has passed every check that a context would make of it.
struct CheckedRequest {
  /// `held` is as for bindDimensions.
  static Result<CheckedRequest>
  make(const fb::ModuleT &module, const Request &request, Dimensions held = {});

  /// The rows [first, first + count), in the same buffers.
  OwnedRequest slice(const fb::ModuleT &module, int64_t first,
                     int64_t count) const;

  OwnedRequest request;
  std::vector<int64_t> dimensions;
  TensorBytes bytes;
  /// 0 if the module has no batch dimension.
  int64_t rows = 0;
};

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_SERVING_ROWS_H
