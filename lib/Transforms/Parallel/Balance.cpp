//===- Balance.cpp - Where to cut a sequence of work into stages ----------===//

#include "lib/Transforms/Parallel/Balance.h"

#include "lib/Kernels/CostModel.h"
#include "llvm/Support/FormatVariadic.h"

#include <cmath>

using llvm::ArrayRef;
using llvm::SmallVector;

namespace atlas {
namespace {

/// Neighbouring steps that stay together.
struct Span {
  size_t end = 0;
  double seconds = 0, weightBytes = 0, peakBytes = 0;
  /// What a cut at its end costs.
  double cutSeconds = 0;
  SmallVector<SharedWeight, 0> shared;

  /// What it adds to a stage that ends before the step `stageEnd`.
  double bytesIn(size_t stageEnd) const {
    double bytes = weightBytes;
    for (const SharedWeight &weight : shared)
      bytes += weight.nextReader >= stageEnd ? weight.bytes : 0;
    return bytes;
  }
};

/// The best way to make some stages of the first so many spans.
struct Choice {
  double worst = HUGE_VAL;
  /// The sum of the squared costs, which evens out the stages that aren't
  /// worst.
  double spread = 0;
  size_t lastBegin = 0;
};

} // namespace

static double cutSeconds(const Work &step, const Device &device) {
  // A cut inside a fusion also has to store the tensor and load it again.
  return step.liveBytes / device.linkBytesPerSecond * (step.isFused ? 2 : 1) +
         (step.isFused ? smallKernelSeconds(device) : 0);
}

/// Keeps the search small: each window of steps offers only its cheapest cut.
static SmallVector<Span> findSpans(ArrayRef<Work> steps, const Device &device) {
  constexpr size_t maxSpans = 1024;
  size_t window = steps.size() / maxSpans + 1;
  SmallVector<Span> spans;
  for (size_t first = 0, next = 0; first < steps.size(); first += window) {
    ArrayRef<Work> choices = steps.drop_front(first).take_front(window);
    const Work *last =
        choices.end() == steps.end()
            ? &steps.back()
            : std::ranges::min_element(choices, {}, [&](const Work &step) {
                return cutSeconds(step, device);
              });
    Span &span = spans.emplace_back();
    for (span.end = last - steps.begin() + 1; next < span.end; ++next) {
      span.seconds += steps[next].seconds;
      span.weightBytes += steps[next].weightBytes;
      for (const SharedWeight &weight : steps[next].shared)
        if (weight.nextReader >= span.end)
          span.shared.push_back(weight);
      span.peakBytes = std::max(span.peakBytes, steps[next].liveBytes);
    }
    span.cutSeconds = cutSeconds(*last, device);
  }
  return spans;
}

/// Returns the cuts and their worst cost, which is infinite if there are none.
static std::pair<SmallVector<size_t>, double>
search(ArrayRef<Span> spans, size_t stages,
       llvm::function_ref<double(double seconds, double bytes)> costOf) {
  std::vector best(stages + 1, std::vector<Choice>(spans.size() + 1));
  best[0][0].worst = 0;
  for (size_t end = 1; end <= spans.size(); ++end) {
    double seconds = spans[end - 1].cutSeconds, weights = 0, peak = 0;
    for (size_t begin : llvm::reverse(llvm::seq(end))) {
      seconds += spans[begin].seconds;
      weights += spans[begin].bytesIn(spans[end - 1].end);
      peak = std::max(peak, spans[begin].peakBytes);
      double cost = costOf(seconds + (begin ? spans[begin - 1].cutSeconds : 0),
                           weights + peak);
      for (size_t stage = 1; stage <= stages; ++stage) {
        const Choice &before = best[stage - 1][begin];
        Choice choice{std::max(before.worst, cost), before.spread + cost * cost,
                      begin};
        Choice &known = best[stage][end];
        if (std::tie(choice.worst, choice.spread) <
            std::tie(known.worst, known.spread))
          known = choice;
      }
    }
  }
  SmallVector<size_t> cuts(stages + 1, 0);
  for (size_t stage = stages, end = spans.size(); stage > 0 && end > 0;
       end = best[stage--][end].lastBegin)
    cuts[stage] = spans[end - 1].end;
  return {cuts, best[stages][spans.size()].worst};
}

llvm::Expected<SmallVector<size_t>> balanceStages(ArrayRef<Work> steps,
                                                  size_t stages,
                                                  int64_t maxBytes,
                                                  const Device &device) {
  SmallVector<Span> spans = findSpans(steps, device);
  if (spans.size() < stages)
    return llvm::createStringError(
        llvm::formatv("the model's {0} operations are too few for {1} stages",
                      steps.size(), stages));
  double allSeconds = smallKernelSeconds(device), allBytes = 1, peakBytes = 0;
  for (const Span &span : spans) {
    allSeconds += span.seconds;
    allBytes += span.weightBytes;
    peakBytes = std::max(peakBytes, span.peakBytes);
  }
  allBytes += peakBytes * static_cast<double>(stages);
  auto [cuts, worst] = search(spans, stages, [&](double seconds, double bytes) {
    if (maxBytes == 0)
      return std::max(seconds / allSeconds, bytes / allBytes);
    return bytes <= static_cast<double>(maxBytes) ? seconds : HUGE_VAL;
  });
  if (std::isfinite(worst))
    return cuts;
  double least =
      search(spans, stages, [](double, double bytes) { return bytes; }).second;
  return llvm::createStringError(llvm::formatv(
      "the largest of {0} stages needs {1:f0} bytes at least, which is more "
      "than the {2} allowed; use more stages",
      stages, least, maxBytes));
}

} // namespace atlas
