//===- Windows.cpp - The geometry of sliding windows ----------------------===//

#include "lib/Import/Operators/Windows.h"

#include "lib/Frontend/Agreement.h"

namespace atlas::importer {

Tensor channelsLast(const Tensor &x) { return x.moveAxis(1, x.rank() - 1); }

Tensor channelsFirst(const Tensor &x) { return x.moveAxis(x.rank() - 1, 1); }

int64_t spatialRank(const Tensor &x) {
  require(x.rank() >= 3, "its input must have rank 3 or more, not {0}",
          x.rank());
  return x.rank() - 2;
}

Integers readList(const Node &node, llvm::StringRef name, int64_t count,
                  int64_t minValue) {
  constexpr int64_t maxValue = 1 << 24;
  Integers list = node.integers(name);
  if (list.empty())
    list.resize(count, minValue);
  require(std::ssize(list) == count && *llvm::min_element(list) >= minValue &&
              *llvm::max_element(list) <= maxValue,
          "its {0} must be {1} numbers from {2} to {3}", name, count, minValue,
          maxValue);
  return list;
}

llvm::StringRef autoPad(const Node &node) {
  return node.choice("auto_pad",
                     {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
}

void sharePadding(const Node &node, Slide &slide, const Expr &total) {
  Expr half = floorDiv(total, 2);
  slide.before = autoPad(node) == "SAME_UPPER" ? half : total - half;
  slide.after = total - slide.before;
}

Slides readSlides(const Node &node, const Tensor &x, Axes sizes) {
  int64_t rank = spatialRank(x);
  Integers strides = readList(node, "strides", rank, 1);
  Integers dilations = readList(node, "dilations", rank, 1);
  Integers pads = readList(node, "pads", 2 * rank, 0);
  if (autoPad(node) != "NOTSET")
    llvm::fill(pads, 0);
  return llvm::map_to_vector<3>(range(0, rank), [&](int64_t i) {
    return Slide{sizes[i],        strides[i], dilations[i],
                 x.extent(i + 2), pads[i],    pads[rank + i]};
  });
}

Slides slideOver(const Node &node, const Tensor &x, Axes sizes, bool isPool) {
  Slides slides = readSlides(node, x, sizes);
  for (Slide &slide : slides) {
    if (autoPad(node).starts_with("SAME")) {
      slide.output = ceilDiv(slide.input, slide.stride);
      Expr covered = (slide.output - 1) * slide.stride + slide.reach();
      sharePadding(node, slide, max(covered - slide.input, 0));
      continue;
    }
    Expr room = slide.input + slide.before + slide.after - slide.reach();
    slide.output = floorDiv(room, slide.stride) + 1;
    // Rounding up adds no window that would start past the input's end.
    if (node.integer("ceil_mode"))
      slide.output = min(ceilDiv(room, slide.stride) + 1,
                         ceilDiv(slide.input + slide.before, slide.stride));
    // No guard is of use where another compile could not lift it.
    if (isPool &&
        (room.upperBound() < 0 || slide.input.lowerBound() <= 0 ||
         comesFromData(slide.input)) &&
        room.lowerBound() < 0)
      slide.output =
          max(slide.output, min(min(room + slide.stride, slide.input), 1));
    require(slide.output.upperBound() >= 1,
            "its window of {0} is larger than its padded input of {1}",
            slide.reach(), room + slide.reach());
    // An input that may be empty may give an empty output.
    int64_t least = slide.input.lowerBound() > 0 ? 1 : 0;
    if (least > 0)
      checkAtMost(node.graph, 1, slide.output,
                  {llvm::formatv("needs an input as large as its window of {0}",
                                 slide.reach()),
                   /*isAssumed=*/isPool});
    slide.output = max(slide.output, least);
  }
  return slides;
}

Window toWindow(const Slides &slides, Tensor &x, double fill) {
  Window window;
  Shape low(x.rank()), shape = x.shape();
  for (auto [i, slide] : llvm::enumerate(slides)) {
    window.strides.push_back(slide.stride);
    window.dilations.push_back(slide.dilation);
    window.padding.push_back(slide.before.asConstant().value_or(0));
    low[i + 1] = slide.before - window.padding.back();
    shape[i + 1] += low[i + 1];
  }
  if (shape != x.shape())
    x = x.pad(fill, low, shape);
  return window;
}

Shape outputExtents(const Slides &slides) {
  return llvm::map_to_vector<4>(slides, std::mem_fn(&Slide::output));
}

} // namespace atlas::importer
