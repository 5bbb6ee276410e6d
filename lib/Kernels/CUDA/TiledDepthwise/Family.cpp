//===- Family.cpp - The tiled_depthwise family ----------------------------===//

#include "lib/Kernels/CUDA/TiledDepthwise/Problem.h"

#include "lib/Kernels/DepthwiseTiles.h"

using namespace mlir;
using llvm::divideCeilSigned;

namespace atlas {

/// The least size that cuts `extent` into as few pieces as `limit` does.
static int64_t evenSize(int64_t extent, int64_t limit) {
  return divideCeilSigned(extent, divideCeilSigned(extent, limit));
}

static SmallVector<int64_t> evenSizes(int64_t extent,
                                      ArrayRef<int64_t> limits) {
  SmallVector<int64_t> sizes;
  for (int64_t limit : limits)
    sizes.push_back(evenSize(extent, limit));
  sizes.erase(llvm::unique(sizes), sizes.end());
  return sizes;
}

/// Schedules with the fields of a thread alone.
static SmallVector<TiledDepthwiseSchedule, 0>
listPatches(const TiledDepthwiseProblem &problem) {
  // A patch is unrolled.
  constexpr int64_t maxProducts = 3000, maxResults = 96, maxRegisters = 200;
  constexpr int64_t minResults = 8;
  const auto &y = problem.y, &x = problem.x;
  int64_t taps = y.taps * x.taps;
  SmallVector<TiledDepthwiseSchedule, 0> patches;
  for (int64_t bytes : {4, 8})
    for (int64_t height : evenSizes(y.extent, {1, 2, 3, 4, 6, 9}))
      for (int64_t width : evenSizes(x.extent, {2, 3, 4, 5, 7, 9, 15})) {
        TiledDepthwiseSchedule patch{bytes / problem.elementBytes, height,
                                     width};
        int64_t results = patch.vector * height * width;
        if (results >= std::min(minResults, y.extent * x.extent) &&
            results <= maxResults && results * taps <= maxProducts &&
            problem.registers(patch) <= maxRegisters)
          patches.push_back(patch);
      }
  return patches;
}

/// The divisors of the channels that are whole copies, less those that use
/// little of a cache line where a larger one uses more.
static SmallVector<int64_t> listSlices(const TiledDepthwiseProblem &problem) {
  constexpr int64_t copyBytes = 16, maxBytes = 256, maxSlices = 4;
  SmallVector<int64_t> slices;
  for (int64_t bytes = maxBytes; bytes > 0; bytes -= copyBytes)
    if (problem.channels * problem.elementBytes % bytes == 0 &&
        std::ssize(slices) < maxSlices)
      slices.push_back(bytes / problem.elementBytes);
  return slices;
}

namespace {

class TiledDepthwiseFamily final
    : public CudaFamily<TiledDepthwiseProblem, TiledDepthwiseSchedule> {
public:
  StringRef name() const override { return "tiled_depthwise"; }

  MergeRole mergeRole(Stage stage, const Device &device) const override {
    if (suitsDepthwiseTiles(stage.getAnchor(), device))
      return MergeRole::Leader;
    return EpilogueStage::mayBe(stage) &&
                   llvm::hasSingleElement(stage.getOps<ReduceOp>())
               ? MergeRole::Follower
               : MergeRole::None;
  }

  Match match(const StageGraph &graph, const Device &device) const override {
    return TiledDepthwiseProblem::match(graph, device);
  }

  Schedules candidates(const TiledDepthwiseProblem &problem) const override {
    Schedules schedules;
    for (TiledDepthwiseSchedule schedule : listPatches(problem))
      for (int64_t channels : listSlices(problem)) {
        schedule.tileChannels = channels;
        for (int64_t threads : {128, 256})
          addTiles(problem, schedule, threads, schedules);
      }
    return schedules;
  }

  Resources resources(const TiledDepthwiseProblem &problem,
                      const TiledDepthwiseSchedule &schedule) const override {
    Resources block{.threads = schedule.threads(),
                    .sharedBytes = problem.sharedBytes(schedule),
                    .blocksPerSm = problem.residentBlocks(schedule)};
    if (problem.pool && schedule.parts > 1) {
      int64_t sums =
          problem.contraction.batches().upperBound() * problem.channels;
      block.scratchBytes = sums * schedule.parts * 4;
      block.counterBytes = sums / schedule.vector * 4;
    }
    return block;
  }

  Estimate estimate(const TiledDepthwiseProblem &problem,
                    const TiledDepthwiseSchedule &schedule) const override {
    return estimateTiledDepthwise(problem, schedule);
  }

  Launch emit(const TiledDepthwiseProblem &problem,
              const TiledDepthwiseSchedule &schedule,
              KernelWriter &writer) const override {
    return emitTiledDepthwise(problem, schedule, writer);
  }

private:
  /// Completes `schedule` with tiles of about `threads` threads.
  static void addTiles(const TiledDepthwiseProblem &problem,
                       TiledDepthwiseSchedule schedule, int64_t threads,
                       Schedules &schedules) {
    const auto &y = problem.y, &x = problem.x;
    int64_t patches = threads * schedule.vector / schedule.tileChannels;
    int64_t down = divideCeilSigned(y.extent, schedule.patchHeight);
    int64_t across = divideCeilSigned(x.extent, schedule.patchWidth);
    auto limit = [&](int64_t divisor) {
      return std::max<int64_t>(patches / std::min(divisor, down), 1);
    };
    for (int64_t columns :
         evenSizes(across, {limit(1), limit(2), limit(4), limit(8)})) {
      int64_t rows = evenSize(down, std::max<int64_t>(patches / columns, 1));
      schedule.tileHeight = std::min(rows * schedule.patchHeight, y.extent);
      schedule.tileWidth = std::min(columns * schedule.patchWidth, x.extent);
      if (2 * schedule.threads() > threads || threads == 128)
        addParts(problem, schedule, schedules);
    }
  }

  /// A block takes one tile, or as many as leave one wave of blocks.
  static void addParts(const TiledDepthwiseProblem &problem,
                       TiledDepthwiseSchedule schedule, Schedules &schedules) {
    int64_t tiles = problem.tiles(schedule);
    schedule.parts = 1;
    int64_t oneWave = std::max<int64_t>(
        problem.residentBlocks(schedule) * problem.device().multiprocessors /
            (problem.images * problem.blocksPerImage(schedule)),
        1);
    // The parts' sums need scratch memory of a fixed size.
    bool isWhole = problem.pool && !problem.contraction.batches().maximum();
    for (int64_t parts :
         evenSizes(tiles, {1, isWhole ? 1 : oneWave, isWhole ? 1 : tiles})) {
      schedule.parts = parts;
      if (problem.residentBlocks(schedule) > 0)
        schedules.push_back(schedule);
    }
  }
};

} // namespace

// NOLINTNEXTLINE(misc-use-internal-linkage): Families.def declares it.
std::unique_ptr<KernelFamily> createTiledDepthwiseFamily() {
  return std::make_unique<TiledDepthwiseFamily>();
}

} // namespace atlas
