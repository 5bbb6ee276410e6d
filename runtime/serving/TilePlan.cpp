//===- TilePlan.cpp - How a request is cut into tiles ---------------------===//

#include "runtime/serving/TilePlan.h"

#include "runtime/format/Size.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace atlas::rt {
namespace {

constexpr std::array<const char *, 2> axisNames = {"height", "width"};
constexpr size_t imageRank = 3;

template <typename... Parts>
Status refuse(const Parts &...reason) {
  return failure(Code::InvalidArgument, "cannot tile: ", reason...);
}

bool isFloat(atlas_type type) {
  return type == ATLAS_FLOAT16 || type == ATLAS_BFLOAT16 ||
         type == ATLAS_FLOAT32 || type == ATLAS_FLOAT64;
}

class Planner {
public:
  Planner(const Model &model, const atlas_tiling &tiling,
          std::span<const atlas_tensor> inputs)
      : model(model), module(model.module()), tiling(tiling), inputs(inputs),
        trailingAxes(tiling.channels_last ? 3 : 2) {}

  Result<TilePlan> run();

private:
  Status findImage();
  Status chooseTile();
  Status describeInputs();
  Status describeOutputs();
  Status checkScaling(size_t output, size_t axis) const;
  Status checkLink(size_t output, size_t axis, const fb::AxisLinkT &link) const;
  Status checkLinks(size_t output, size_t axis) const;
  Result<int64_t> granuleOf(size_t output, size_t axis) const;
  Status placeTiles(size_t axis);
  TiledImage imageOf(atlas_type type, std::vector<int64_t> tileShape) const;

  /// The model's size for the image's height (0) or width (1).
  const fb::SizeT *declared(size_t axis) const {
    const auto &shape = module.inputs[image]->shape;
    return shape[shape.size() - trailingAxes + axis].get();
  }

  /// Whether checkScaling can tell this axis from the other, by their sizes.
  bool variesAlone(size_t axis) const {
    return asDimension(declared(axis)) &&
           asDimension(declared(0)) != asDimension(declared(1));
  }

  const Model &model;
  const fb::ModuleT &module;
  const atlas_tiling &tiling;
  std::span<const atlas_tensor> inputs;
  size_t trailingAxes;
  size_t image = 0;
  /// Their values in a tile.
  std::vector<int64_t> dimensions;
  TilePlan plan;
};

Status Planner::findImage() {
  ATLAS_TRY(checkTypesAndRanks(module, inputs));
  image = std::ranges::find_if(inputs,
                               [](auto &x) { return x.rank >= imageRank; }) -
          inputs.begin();
  if (image == inputs.size())
    return refuse("no input is an image, of rank ", imageRank, " or more");
  for (size_t axis : {0, 1}) {
    int64_t extent =
        inputs[image].shape[inputs[image].rank - trailingAxes + axis];
    if (extent < 1 || extent > INT32_MAX)
      return refuse("the image's ", axisNames[axis], " is ", extent);
    plan.axes[axis].extent = extent;
  }
  return {};
}

Status Planner::chooseTile() {
  int64_t wanted =
      tiling.tile_size != 0 ? tiling.tile_size : model.profile().tile_size;
  for (size_t axis : {0, 1}) {
    auto &[extent, tile, origins] = plan.axes[axis];
    tile = std::min(wanted, extent);
    if (std::optional<int64_t> fixed = asConstant(declared(axis))) {
      if (*fixed > extent || *fixed == 0)
        return refuse("the image's ", axisNames[axis], " is ", extent,
                      ", but the model was compiled for ", *fixed);
      if (tiling.tile_size != 0 && *fixed != tile)
        return refuse("the model was compiled for a ", axisNames[axis], " of ",
                      *fixed, ", not for tiles of ", wanted);
      tile = *fixed;
    } else if (auto index = asDimension(declared(axis));
               index && tiling.tile_size == 0) {
      const fb::DimensionT &bounds = *module.dimensions[*index];
      tile = std::min(std::clamp(wanted, bounds.min, bounds.max), extent);
    }
  }
  if (auto height = asDimension(declared(0));
      height && height == asDimension(declared(1)))
    plan.axes[0].tile = plan.axes[1].tile =
        std::min(plan.axes[0].tile, plan.axes[1].tile);
  return {};
}

TiledImage Planner::imageOf(atlas_type type,
                            std::vector<int64_t> tileShape) const {
  TiledImage result{type, std::move(tileShape)};
  result.heightAxis = result.tileShape.size() - trailingAxes;
  for (size_t axis = 0; axis < result.heightAxis; ++axis)
    result.planes *= result.tileShape[axis];
  if (tiling.channels_last)
    result.channels = result.tileShape.back();
  return result;
}

Status Planner::describeInputs() {
  for (const atlas_tensor &input : inputs) {
    const fb::TensorT &tensor = *module.inputs[plan.inputs.size()];
    std::optional<TiledImage> &cut = plan.inputs.emplace_back();
    if (input.rank < trailingAxes)
      continue;
    std::vector<int64_t> shape(input.shape, input.shape + input.rank);
    int64_t *sides = &shape[input.rank - trailingAxes];
    if (std::exchange(sides[0], plan.axes[0].tile) == plan.axes[0].extent &&
        std::exchange(sides[1], plan.axes[1].tile) == plan.axes[1].extent)
      cut = imageOf(input.type, std::move(shape));
    auto varies = [&](size_t axis) {
      size_t position = input.rank - trailingAxes + axis;
      return input.shape[position] > 1 &&
             !asConstant(tensor.shape[position].get());
    };
    // Every tile would see all of it, in place of its own part.
    if (!cut && input.rank >= imageRank && varies(0) && varies(1))
      return refuse("input '", tensor.name, "' is an image of another size");
  }
  return {};
}

Status Planner::describeOutputs() {
  dimensions.resize(module.dimensions.size());
  ATLAS_TRY(bindDimensions(module, plan.tileInputs(inputs), dimensions)
                .within("in a tile of ", plan.axes[0].tile, " x ",
                        plan.axes[1].tile));
  for (const auto &output : module.outputs) {
    auto type = static_cast<atlas_type>(output->type);
    if (!isFloat(type))
      return refuse("output '", output->name, "' is ", atlas_type_name(type),
                    ", and only floating-point values can be blended");
    std::vector<int64_t> shape(output->shape.size());
    if (shape.size() < trailingAxes)
      return refuse("output '", output->name, "' is not an image");
    ATLAS_TRY(evaluateShape(*output, dimensions, shape));
    plan.outputs.push_back(imageOf(type, std::move(shape)));
  }
  return {};
}

/// Where the model takes other sizes, the blend must have the size that the
/// whole image would give.
Status Planner::checkScaling(size_t output, size_t axis) const {
  std::optional<size_t> dimension = asDimension(declared(axis));
  if (!dimension)
    return {};
  const TileAxis &along = plan.axes[axis];
  std::vector<int64_t> whole = dimensions;
  whole[*dimension] = along.extent;
  size_t position = plan.outputs[output].heightAxis + axis;
  const fb::TensorT &tensor = *module.outputs[output];
  ATLAS_ASSIGN(int64_t full, evaluate(tensor.shape[position].get(), whole));
  int64_t part = plan.outputs[output].tileShape[position];
  // An extent that the scale doesn't divide gets a message of its own.
  if (std::abs(full * along.tile - part * along.extent) >= along.tile)
    return refuse("output '", tensor.name, "' is not a scaled image: a ",
                  axisNames[axis], " of ", along.tile, " becomes ", part,
                  ", but one of ", along.extent, " becomes ", full);
  return {};
}

Status Planner::checkLink(size_t output, size_t axis,
                          const fb::AxisLinkT &link) const {
  const std::string &name = module.outputs[output]->name;
  size_t position = plan.outputs[output].heightAxis + axis;
  bool varies = asDimension(declared(axis)).has_value();
  if (link.output_axis < 0 ? !variesAlone(axis) : link.scale == 0 && !varies)
    return refuse("the compiler cannot tell whether node '", link.node,
                  "' scales, crops or moves the ", axisNames[axis],
                  " of output '", name, "'; give the height and the width a ",
                  "dynamic dimension each");
  if (link.output_axis >= 0 && std::cmp_not_equal(link.output_axis, position))
    return refuse("output '", name, "' has another layout: the image's ",
                  axisNames[axis], " is its axis ", link.output_axis, ", not ",
                  position);
  if (link.scale < 0)
    return refuse("output '", name, "' has the image's ", axisNames[axis],
                  " reversed");
  // A scale that was found at another size may be off by that one's rounding.
  int64_t from = plan.axes[axis].tile;
  int64_t to = plan.outputs[output].tileShape[position];
  double scaled = link.scale * static_cast<double>(from);
  if (link.scale != 0 &&
      !(std::abs(scaled - static_cast<double>(to)) < (varies ? 1 : 1e-6)))
    return refuse("output '", name, "' is not a scaled image, but is cropped ",
                  "or padded: a ", axisNames[axis], " of ", from, " becomes ",
                  to, ", not ", std::lround(scaled));
  return {};
}

/// One size can't tell a crop from a scale (32 to 24 is either), nor one axis
/// from the other. The compiler has followed the axes through the model.
Status Planner::checkLinks(size_t output, size_t axis) const {
  const fb::TensorT &tensor = *module.outputs[output];
  bool isLinked = false;
  for (const auto &link : tensor.axis_links) {
    if (link->input >= plan.inputs.size())
      continue;
    if (const std::optional<TiledImage> &input = plan.inputs[link->input];
        input && link->input_axis == input->heightAxis + axis) {
      ATLAS_TRY(checkLink(output, axis, *link));
      isLinked = true;
    }
  }
  if (isLinked || variesAlone(axis))
    return {};
  if (!module.has_axis_links)
    return refuse("the artifact does not say whether output '", tensor.name,
                  "' is scaled or cropped; compile the model again");
  return refuse("output '", tensor.name, "' is not a scaled image: it does ",
                "not follow the image's ", axisNames[axis]);
}

/// The fewest input pixels that make a whole number of an output's pixels. A
/// ratio such as 510/512 is a crop, not a scale, and would blend into nonsense.
Result<int64_t> Planner::granuleOf(size_t output, size_t axis) const {
  constexpr int64_t coarsestFraction = 4;
  size_t position = plan.outputs[output].heightAxis + axis;
  const fb::TensorT &tensor = *module.outputs[output];
  int64_t from = plan.axes[axis].tile;
  int64_t to = plan.outputs[output].tileShape[position];
  int64_t granule = from / std::gcd(from, to);
  bool follows =
      asConstant(declared(axis)) || !asConstant(tensor.shape[position].get());
  if (!follows || to == 0 || (to == 1 && from != 1) ||
      (from % to != 0 && granule > coarsestFraction))
    return refuse("output '", tensor.name, "' is not a scaled image: a ",
                  axisNames[axis], " of ", from, " becomes ", to);
  return granule;
}

Status Planner::placeTiles(size_t axis) {
  TileAxis &along = plan.axes[axis];
  int64_t granule = 1;
  if (along.tile != along.extent) {
    for (size_t i = 0; i < plan.outputs.size(); ++i) {
      ATLAS_ASSIGN(int64_t own, granuleOf(i, axis));
      ATLAS_TRY(checkScaling(i, axis));
      ATLAS_TRY(checkLinks(i, axis));
      granule = std::lcm(granule, own);
    }
  }
  if (along.extent % granule != 0)
    return refuse("the image's ", axisNames[axis], " is ", along.extent,
                  ", but the model's scale needs a multiple of ", granule);
  along = TileAxis::cover(along.extent, along.tile, tiling.overlap, granule);
  for (std::optional<TiledImage> &input : plan.inputs)
    if (input)
      input->axes[axis] = along;
  for (TiledImage &output : plan.outputs)
    output.axes[axis] =
        along.scaledTo(output.tileShape[output.heightAxis + axis]);
  return {};
}

Result<TilePlan> Planner::run() {
  plan.window = tiling.window;
  ATLAS_TRY(checkTiling(tiling));
  if (!model.variant().states.empty())
    return refuse("the model has state, which each tile would change");
  for (const auto &dimension : module.dimensions)
    if (dimension->from_data)
      return refuse("the size '", dimension->name, "' depends on the data");
  ATLAS_TRY(findImage());
  ATLAS_TRY(chooseTile());
  ATLAS_TRY(describeInputs());
  ATLAS_TRY(describeOutputs());
  ATLAS_TRY(placeTiles(0));
  ATLAS_TRY(placeTiles(1));
  return std::move(plan);
}

} // namespace

Status checkTiling(const atlas_tiling &tiling) {
  if (tiling.tile_size < 0)
    return refuse("the tile size is negative");
  if (!(tiling.overlap >= 0 && tiling.overlap < 1))
    return refuse("the overlap must be at least 0, and less than 1");
  if (tiling.window != ATLAS_HANN_WINDOW &&
      tiling.window != ATLAS_LINEAR_WINDOW && tiling.window != ATLAS_NO_WINDOW)
    return refuse("unknown window");
  return {};
}

std::vector<int64_t> TiledImage::shape() const {
  std::vector<int64_t> whole = tileShape;
  whole[heightAxis] = axes[0].extent;
  whole[heightAxis + 1] = axes[1].extent;
  return whole;
}

Result<TilePlan> TilePlan::make(const Model &model, const atlas_tiling &tiling,
                                std::span<const atlas_tensor> inputs) {
  return Planner(model, tiling, inputs).run();
}

std::vector<atlas_tensor>
TilePlan::tileInputs(std::span<const atlas_tensor> whole) const {
  std::vector<atlas_tensor> tensors(whole.begin(), whole.end());
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (inputs[i]) {
      tensors[i].memory = ATLAS_HOST_MEMORY;
      tensors[i].shape = inputs[i]->tileShape.data();
    }
  }
  return tensors;
}

} // namespace atlas::rt
