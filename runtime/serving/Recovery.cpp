//===- Recovery.cpp - Runs that find too little memory --------------------===//

#include "runtime/serving/Recovery.h"

#include "runtime/serving/TiledRun.h"
#include "runtime/support/HostMemory.h"
#include "runtime/support/Notes.h"

#include <bit>

namespace atlas::rt {
namespace {

constexpr unsigned usesBeforeRetry = 256;
/// Smaller tiles would be mostly overlap.
constexpr int64_t minTile = 32;

bool isShortage(const Status &status) {
  return status.code() == Code::OutOfMemory;
}

/// Tiles stand in for an ordinary run only if they fill the same outputs.
Status checkSameShapes(const fb::ModuleT &module, const TilePlan &plan,
                       const Request &request) {
  ATLAS_ASSIGN(CheckedRequest checked, CheckedRequest::make(module, request));
  for (size_t i = 0; i < module.outputs.size(); ++i) {
    std::vector<int64_t> shape(module.outputs[i]->shape.size());
    ATLAS_TRY(evaluateShape(*module.outputs[i], checked.dimensions, shape));
    if (shape != plan.outputs[i].shape())
      return failure(Code::InvalidArgument, "tiles would change the shape of '",
                     module.outputs[i]->name, "'");
  }
  return {};
}

} // namespace

void Recovery::allowTiling(std::optional<atlas_tiling> tiling) {
  allowedTiling = tiling;
  forget();
}

Status Recovery::runTiled(const Request &request, const atlas_tiling &tiling) {
  ATLAS_ASSIGN(TilePlan plan,
               TilePlan::make(*context.model(), tiling, request.inputs));
  return rt::runTiled(context, plan, request, [&](const Request &tile) {
    return enqueue(tile, /*pipelined=*/false, std::nullopt);
  });
}

Status Recovery::enqueue(const Request &request, bool pipelined,
                         Permission &tiling) {
  if (known && (tiling || !known->remedy.tiling)) {
    ATLAS_ASSIGN(CheckedRequest whole, CheckedRequest::make(module, request));
    if (whole.dimensions == known->dimensions) {
      if (known->usesLeft-- > 0)
        if (Status outcome = apply(whole, known->remedy); !isShortage(outcome))
          return outcome;
      forget();
    }
  }
  Status outcome = context.enqueue(request, pipelined);
  if (!isShortage(outcome))
    return outcome;
  // Every remedy waits, which a captured run cannot.
  ATLAS_ASSIGN(Executor::Capture capture, context.executor().capture());
  if (capture)
    return outcome;
  ATLAS_ASSIGN(CheckedRequest whole,
               CheckedRequest::make(module, request,
                                    context.stateTensors().heldDimensions()));
  return recover(whole, std::move(outcome), tiling);
}

Status Recovery::recover(const CheckedRequest &whole, Status outcome,
                         Permission &tiling) {
  context.meter().countShortage();
  note("out of memory (", outcome.message(),
       "); dropping cached graphs and buffers");
  Remedy remedy{whole.rows};
  outcome = attempt(whole, remedy);
  if (!isShortage(outcome))
    return outcome;

  // No remedy makes the outputs smaller.
  ATLAS_TRY(context.releaseMemory());
  std::vector<Bytes> outputs;
  whole.request.view().findHostOutputs(whole.bytes.outputs, outputs);
  ATLAS_TRY(checkHostRoom(0, outputs).within("out of memory for the outputs"));

  std::string noSplit = split(whole, remedy, outcome);
  std::string noTiles = "tiling is not allowed";
  if (isShortage(outcome) && tiling) {
    remedy.tiling = tiling;
    noTiles = tile(whole, remedy, outcome);
  }
  if (isShortage(outcome)) {
    ATLAS_TRY(context.releaseMemory());
    return failure(Code::OutOfMemory, "out of memory: ", outcome.message(),
                   "; ", noSplit, "; ", noTiles);
  }
  if (outcome.ok())
    known = {whole.dimensions, remedy, usesBeforeRetry};
  return outcome;
}

std::string Recovery::split(const CheckedRequest &whole, Remedy &remedy,
                            Status &outcome) {
  if (module.batch_dimension < 0)
    return concat("the batch cannot be split: ", whyNoBatch(module));
  const fb::DimensionT &batch = *module.dimensions[module.batch_dimension];
  int64_t minRows = std::max<int64_t>(batch.min, 1);
  while (isShortage(outcome) && remedy.rows > minRows) {
    remedy.rows = std::max((remedy.rows + 1) / 2, minRows);
    note("still out of memory; splitting '", batch.name, "' = ", whole.rows,
         " into parts of ", remedy.rows);
    outcome = attempt(whole, remedy);
  }
  return concat("'", batch.name, "' is already ", remedy.rows);
}

std::string Recovery::tile(const CheckedRequest &whole, Remedy &remedy,
                           Status &outcome) {
  OwnedRequest part = whole.slice(module, 0, remedy.rows);
  while (true) {
    Result<TilePlan> plan =
        TilePlan::make(*context.model(), *remedy.tiling, part.inputs);
    Status fits =
        plan.ok() ? checkSameShapes(module, *plan, part.view()) : plan.status();
    if (!fits.ok())
      return fits.message();
    const auto &[down, across] = plan->axes;
    if (plan->countTiles() > 1) {
      note("still out of memory; blending ", plan->countTiles(), " tiles of ",
           down.tile, " x ", across.tile,
           ", which is exact only for a pointwise model");
      outcome = attempt(whole, remedy);
    }
    // A power of two suits the usual scales.
    int64_t side = std::max(down.tile, across.tile);
    auto smaller =
        static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(side - 1)));
    if (!isShortage(outcome) || smaller < minTile)
      return concat("tiles are already ", down.tile, " x ", across.tile);
    remedy.tiling->tile_size = smaller;
  }
}

Status Recovery::attempt(const CheckedRequest &whole, const Remedy &remedy) {
  ATLAS_TRY(context.releaseMemory());
  return apply(whole, remedy);
}

Status Recovery::apply(const CheckedRequest &whole, const Remedy &remedy) {
  auto enqueueWhole = [&](const Request &request) {
    return context.enqueue(request, /*pipelined=*/false);
  };
  int64_t first = 0;
  do {
    // A last part below the dimension's bound repeats some rows instead.
    int64_t count = std::min(remedy.rows, whole.rows - first);
    if (count != whole.rows) {
      count = std::max(count, module.dimensions[module.batch_dimension]->min);
      first = std::min(first, whole.rows - count);
    }
    OwnedRequest part = whole.slice(module, first, count);
    if (remedy.tiling) {
      ATLAS_ASSIGN(TilePlan plan, TilePlan::make(*context.model(),
                                                 *remedy.tiling, part.inputs));
      ATLAS_TRY(rt::runTiled(context, plan, part.view(), enqueueWhole));
    } else {
      ATLAS_TRY(enqueueWhole(part.view()));
      // Or the next part would take a second lane's memory.
      ATLAS_TRY(context.executor().synchronize());
    }
    first += count;
  } while (first < whole.rows);
  return {};
}

} // namespace atlas::rt
