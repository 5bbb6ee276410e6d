//===- Recovery.h - Runs that find too little memory ------------*- C++ -*-===//
//
// Each step is tried only if the one before did not help, and makes a note:
//
//   1. Drop the context's graphs and buffers, and ask again.
//   2. Halve the batch until it fits, if its rows are proved independent.
//   3. Tile, with ever smaller tiles, if the caller has allowed it.
//
// What worked is used at once for the next runs of the same dimensions. Now and
// then the whole run gets another try, in case the memory has come back.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_RUNTIME_SERVING_RECOVERY_H
#define ATLAS_RUNTIME_SERVING_RECOVERY_H

#include "runtime/core/Context.h"
#include "runtime/serving/Rows.h"

namespace atlas::rt {

class Recovery {
public:
  explicit Recovery(Context &context)
      : context(context), module(context.model()->module()) {}

  /// As Context::enqueue.
  Status enqueue(const Request &request, bool pipelined) {
    return enqueue(request, pipelined, allowedTiling);
  }

  /// Tiles at the caller's wish, and waits. A tile's batch may still be split.
  Status runTiled(const Request &request, const atlas_tiling &tiling);

  void allowTiling(std::optional<atlas_tiling> tiling);

  /// Makes the next run start from the whole request again.
  void forget() { known.reset(); }

private:
  struct Remedy {
    /// The rows of each part.
    int64_t rows;
    std::optional<atlas_tiling> tiling;
  };

  struct KnownRemedy {
    std::vector<int64_t> dimensions;
    Remedy remedy;
    unsigned usesLeft;
  };

  using Permission = const std::optional<atlas_tiling>;

  Status enqueue(const Request &request, bool pipelined, Permission &tiling);
  Status recover(const CheckedRequest &whole, Status outcome,
                 Permission &tiling);

  // These two shrink `remedy` while `outcome` is a shortage, and return why
  // they could go no further.
  std::string split(const CheckedRequest &whole, Remedy &remedy,
                    Status &outcome);
  std::string tile(const CheckedRequest &whole, Remedy &remedy,
                   Status &outcome);

  Status attempt(const CheckedRequest &whole, const Remedy &remedy);
  Status apply(const CheckedRequest &whole, const Remedy &remedy);

  Context &context;
  const fb::ModuleT &module;
  std::optional<atlas_tiling> allowedTiling;
  std::optional<KnownRemedy> known;
};

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_SERVING_RECOVERY_H
