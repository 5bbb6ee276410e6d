//===- Request.h - The caller's side of a run -------------------*- C++ -*-===//

#ifndef ATLAS_RUNTIME_CORE_REQUEST_H
#define ATLAS_RUNTIME_CORE_REQUEST_H

#include "runtime/core/Backend.h"
#include "runtime/support/Memory.h"

namespace atlas::rt {

struct Request {
  std::span<const atlas_tensor> inputs;
  std::span<const atlas_buffer> outputs;

  /// Appends what a run writes of the caller's host memory to `ranges`.
  void findHostOutputs(std::span<const int64_t> outputBytes,
                       std::vector<Bytes> &ranges) const;
};

/// The bytes that each of a request's tensors takes.
struct TensorBytes {
  static Result<TensorBytes> evaluate(const fb::ModuleT &module,
                                      Dimensions dimensions);

  std::vector<int64_t> inputs;
  std::vector<int64_t> outputs;
};

/// Checks that buffers exist, are large enough and don't overlap. After its
/// first use it allocates nothing.
class BufferChecker {
public:
  /// The request must have the right number of inputs. An output of
  /// `unknownBytes` is passed over.
  Status check(const fb::ModuleT &module, const Request &request,
               std::span<const int64_t> inputBytes,
               std::span<const int64_t> outputBytes);

private:
  struct Extent {
    Address begin;
    Address end;
    const fb::TensorT *tensor;
  };

  /// Fails if `extent` overlaps one of `others`, which are sorted and apart.
  static Status checkApart(const Extent &extent,
                           std::span<const Extent> others);

  std::vector<Extent> outputs;
};

/// The types and shapes of a request's inputs. A model may have hundreds, and
/// comparing those takes a fraction of the time that checking them does.
class InputShapes {
public:
  bool matches(std::span<const atlas_tensor> inputs) const;
  void assign(std::span<const atlas_tensor> inputs);
  /// It then matches nothing.
  void clear() { words.clear(); }

private:
  /// The count, and then each one's type, rank and extents.
  std::vector<int64_t> words;
};

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_CORE_REQUEST_H
