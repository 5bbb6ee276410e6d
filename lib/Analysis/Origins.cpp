//===- Origins.cpp - Weights that are others in a new layout --------------===//
//
// The constant is halved until each box of it is all zeros, or comes from one
// source by strides. Padding 1000 columns to 1008 takes about ten boxes.
//
//===----------------------------------------------------------------------===//

#include "lib/Analysis/Origins.h"

#include "lib/Analysis/Indexing.h"
#include "lib/Dialect/Constants.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace atlas {

//===----------------------------------------------------------------------===//
// One element
//===----------------------------------------------------------------------===//

std::optional<Origin> Origin::outside(const Expr &position,
                                      const Expr &extent) {
  if (provablyLess(position, 0) || provablyAtMost(extent, position))
    return Origin{Zero()};
  if (provablyAtMost(0, position) && provablyLess(position, extent))
    return std::nullopt;
  return Origin{Varies{position}};
}

static Origin originIn(ConstantOp op, ArrayRef<Expr> index) {
  if (matchScalar(op) == 0.0)
    return {Origin::Zero()};
  return {Origin::Element{op, linearize(index, shapeOf(op))}};
}

static Origin originIn(MaterializeOp op, ArrayRef<Expr> index) {
  return Origin::of(op.getInput(), index);
}

static Origin originIn(PadOp op, ArrayRef<Expr> index) {
  if (matchScalar(op.getFill()) != 0.0 || !llvm::all_equal(op.getSteps()) ||
      !llvm::is_contained(op.getSteps(), 1))
    return {};
  Index inner;
  for (auto [position, low, extent] :
       llvm::zip_equal(index, op.getLow().getValues(), shapeOf(op.getInput())))
    if (auto other =
            Origin::outside(inner.emplace_back(position - low), extent))
      return *other;
  return Origin::of(op.getInput(), inner);
}

static Origin originIn(ConcatOp op, ArrayRef<Expr> index) {
  Index inner(index);
  Expr &position = inner[op.getAxis()];
  for (Value part : op.getInputs()) {
    Expr extent = shapeOf(part)[op.getAxis()];
    std::optional<Origin> other = Origin::outside(position, extent);
    if (!other)
      return Origin::of(part, inner);
    if (std::holds_alternative<Origin::Varies>(other->kind))
      return *other;
    position = position - extent;
  }
  return {};
}

/// Knows the select that makes a block-diagonal matrix.
static Origin originIn(SelectOp op, ArrayRef<Expr> index) {
  Access condition = resolveViews(op.getCondition(), index);
  auto test = condition.tensor.getDefiningOp<CompareOp>();
  if (!test || test.getKind() != CompareKind::Eq)
    return {};
  Access lhs = resolveViews(test.getLhs(), condition.index);
  Access rhs = resolveViews(test.getRhs(), condition.index);
  if (!lhs.tensor.getDefiningOp<IotaOp>() ||
      !rhs.tensor.getDefiningOp<IotaOp>())
    return {};
  std::optional<Origin> other = Origin::outside(lhs.offset() - rhs.offset(), 1);
  if (other && std::holds_alternative<Origin::Varies>(other->kind))
    return *other;
  return Origin::of(other ? op.getOnFalse() : op.getOnTrue(), index);
}

Origin Origin::of(Value value, ArrayRef<Expr> index) {
  Access access = resolveViews(value, index);
  return llvm::TypeSwitch<Operation *, Origin>(access.tensor.getDefiningOp())
      .Case<ConstantOp, MaterializeOp, PadOp, ConcatOp, SelectOp>(
          [&](auto op) { return originIn(op, access.index); })
      .Default(Origin());
}

//===----------------------------------------------------------------------===//
// Boxes
//===----------------------------------------------------------------------===//

namespace {
struct Box {
  Index index() const {
    Index result = variables();
    for (auto [position, start] : llvm::zip_equal(result, starts))
      position += start;
    return result;
  }
  Index variables() const { return identityIndex(Shape(ArrayRef(extents))); }

  /// The stride of each axis in `offset`; none unless that is linear.
  std::optional<std::vector<int64_t>> stridesIn(Expr offset) const {
    std::vector<int64_t> strides;
    for (const Expr &variable : variables()) {
      Expr stride =
          variable.isConstant() ? 0 : offset.strideOf(variable).value_or(0);
      strides.push_back(stride.asConstant().value_or(0));
      offset = offset - variable * strides.back();
    }
    return offset.isConstant() ? std::optional(strides) : std::nullopt;
  }

  std::vector<int64_t> starts, extents;
};
} // namespace

/// Empty for a constant that lives in the IR.
static ArrayRef<char> bytesOf(ElementsAttr elements) {
  auto resource = dyn_cast<DenseResourceElementsAttr>(elements);
  return resource ? resource.getData() : ArrayRef<char>();
}

static std::optional<Rearrangement::Copy>
copyOf(const Box &box, Origin::Element from, ArrayRef<Expr> shape) {
  Expr to = linearize(box.index(), shape);
  auto sourceStrides = box.stridesIn(from.offset);
  auto destinationStrides = box.stridesIn(to);
  Rearrangement::Copy copy{bytesOf(from.constant.getValue()),
                           from.offset.constantTerm(), to.constantTerm()};
  if (copy.source.empty() || !sourceStrides || !destinationStrides ||
      *llvm::min_element(*sourceStrides) < 0)
    return std::nullopt;
  for (auto [axis, extent] : llvm::enumerate(box.extents))
    if (extent > 1 || axis == 0) {
      copy.extents.push_back(extent);
      copy.sourceStrides.push_back((*sourceStrides)[axis]);
      copy.destinationStrides.push_back((*destinationStrides)[axis]);
    }
  return copy;
}

/// Halves `box` along the axis that moves `position` furthest.
static bool split(const Box &box, const Expr &position,
                  SmallVectorImpl<Box> &halves) {
  std::optional<std::vector<int64_t>> reach = box.stridesIn(position);
  if (!reach || position.isConstant())
    return false;
  for (auto [stride, extent] : llvm::zip_equal(*reach, box.extents))
    stride = std::abs(stride) * (extent - 1);
  size_t axis = llvm::max_element(*reach) - reach->begin();
  Box low = box, high = box;
  low.extents[axis] /= 2;
  high.starts[axis] += low.extents[axis];
  high.extents[axis] -= low.extents[axis];
  halves.append({high, low});
  return true;
}

void Origins::record(ElementsAttr made, Trace trace, Rearrangement form) {
  // A smaller constant takes less room than its description might.
  constexpr size_t minBytes = 4096;
  constexpr int maxBoxes = 1024;
  auto *origins = made.getContext()
                      ->getLoadedDialect<AtlasDialect>()
                      ->getRegisteredInterface<Origins>();
  if (!origins || bytesOf(made).size() < minBytes)
    return;

  std::vector<int64_t> extents = made.getShapedType().getShape().vec();
  SmallVector<Box> boxes{{std::vector<int64_t>(extents.size()), extents}};
  DenseSet<const char *> sources;
  int64_t sourceElements = 0;
  for (int budget = maxBoxes; !boxes.empty(); --budget) {
    Box box = boxes.pop_back_val();
    Origin origin = budget > 0 ? trace(box.index()) : Origin();
    if (const auto *varies = std::get_if<Origin::Varies>(&origin.kind)) {
      if (!split(box, varies->position, boxes))
        return;
    } else if (auto *element = std::get_if<Origin::Element>(&origin.kind)) {
      auto copy = copyOf(box, *element, shapeOf(made.getType()));
      if (!copy)
        return;
      form.elementBytes = byteWidth(elementTypeOf(element->constant));
      if (sources.insert(copy->source.data()).second)
        sourceElements += element->constant.getType().getNumElements();
      form.copies.push_back(std::move(*copy));
    } else if (!std::holds_alternative<Origin::Zero>(origin.kind)) {
      return;
    }
  }
  // A part of a weight must not bring all of that into the artifact.
  if (sourceElements > 0 && sourceElements <= made.getNumElements())
    origins->known[bytesOf(made).data()] = std::move(form);
}

const Rearrangement *Origins::find(ArrayRef<char> bytes) const {
  auto found = known.find(bytes.data());
  return found == known.end() ? nullptr : &found->second;
}

} // namespace atlas
