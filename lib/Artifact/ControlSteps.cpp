//===- ControlSteps.cpp - Control ops as the steps of an artifact ---------===//

#include "lib/Analysis/Plan.h"
#include "lib/Artifact/Artifact.h"
#include "lib/Dialect/ControlOps.h"
#include "lib/Dialect/NodeNames.h"
#include "runtime/format/Size.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace atlas {

template <typename Action>
static fb::StepT &addStep(fb::RegionT &region, Action action) {
  fb::StepT &step = *region.steps.emplace_back(std::make_unique<fb::StepT>());
  step.action.Set(std::move(action));
  return step;
}

class ArtifactContents::ControlSteps {
public:
  ControlSteps(ArtifactContents &contents, const Variant &variant)
      : contents(contents), variant(variant), kernels(variant.kernelOfLaunch),
        classes(variant.sizeClasses), arguments(contents.argumentPlaces),
        results(contents.resultPlaces) {}

  void run(fb::VariantT &to) {
    to.plan = convert(variant.function.get().front());
    to.intermediate_count = static_cast<int32_t>(intermediates.size());
    contents.argumentPlaces = arguments;
    contents.resultPlaces = results;
  }

private:
  Place placeOf(Value value);
  /// Makes room for `bytes` in the buffer of `value`, unless that is an output.
  void reserve(fb::ReserveT &step, Value value, const Expr &bytes,
               bool keepsContents = false);
  void reserveResults(fb::RegionT &region, Operation *writer);
  /// Moves the reservations of `body` that no iteration changes to `before`.
  /// No tensor that is live at the loop's start shares their buffers.
  void hoistReservations(LoopOp loop, fb::RegionT &body, fb::ReserveT &before);
  Owned<fb::BufferRefT> locate(Value value);
  Owned<fb::CopyT> copy(Value from, Value to);
  uint32_t numberOf(const Expr &dimension);
  void setSizes(fb::RegionT &region, SizesAttr defined, TypeRange variables,
                TypeRange values);

  void addGuards(fb::RegionT &region, Operation *op);

  Owned<fb::RegionT> convert(Block &block);
  void add(fb::RegionT &region, SegmentOp op);
  void add(fb::RegionT &region, ReadSizeOp op);
  void add(fb::RegionT &region, CheckSizeOp op);
  void add(fb::RegionT &region, IfOp op);
  void add(fb::RegionT &region, AllReduceOp op) {
    addCollective(region, op, fb::CollectiveKind::AllReduce);
  }
  void add(fb::RegionT &region, AllGatherOp op) {
    addCollective(region, op, fb::CollectiveKind::AllGather);
  }
  void addCollective(fb::RegionT &region, Operation *op,
                     fb::CollectiveKind kind) {
    reserveResults(region, op);
    fb::CollectiveT step;
    step.kind = kind;
    step.data = copy(op->getOperand(0), op->getResult(0));
    addStep(region, std::move(step));
  }
  void add(fb::RegionT &region, LoopOp op);

  ArtifactContents &contents;
  const Variant &variant;
  /// Those of the launches that are still to come.
  ArrayRef<unsigned> kernels;
  /// Likewise, of the segments.
  ArrayRef<SizeClass> classes;
  size_t segmentsDone = 0;
  /// The places of the model's own arguments and results.
  std::vector<Place> arguments, results;
  /// The number of the buffer that stands for each offset of the plan.
  DenseMap<int64_t, uint32_t> intermediates;
};

auto ArtifactContents::ControlSteps::placeOf(Value value) -> Place {
  if (auto argument = dyn_cast<BlockArgument>(value)) {
    auto loop = dyn_cast<LoopOp>(argument.getOwner()->getParentOp());
    return loop ? placeOf(loop.getResult(argument.getArgNumber()))
                : arguments[argument.getArgNumber()];
  }
  Operation *op = value.getDefiningOp();
  unsigned number = cast<OpResult>(value).getResultNumber();
  if (auto branch = dyn_cast<IfOp>(op))
    return placeOf(branch.getOnTrue().front().back().getOperand(number));
  auto buffer =
      cast<BufferAttr>(op->getAttrOfType<ArrayAttr>("buffers")[number]);
  if (buffer.getKind() == BufferKind::Output)
    return results[buffer.getPosition()];
  return {fb::BufferKind::Intermediate,
          intermediates.try_emplace(buffer.getPosition(), intermediates.size())
              .first->second};
}

void ArtifactContents::ControlSteps::reserve(fb::ReserveT &step, Value value,
                                             const Expr &bytes,
                                             bool keepsContents) {
  Place place = placeOf(value);
  if (place.kind != fb::BufferKind::Intermediate)
    return;
  auto &entry =
      *step.buffers.emplace_back(std::make_unique<fb::ReservationT>());
  entry.buffer = place.index;
  entry.bytes = contents.convert(bytes);
  entry.keeps_contents = keepsContents;
}

void ArtifactContents::ControlSteps::reserveResults(fb::RegionT &region,
                                                    Operation *writer) {
  fb::ReserveT step;
  for (Value result : writer->getResults())
    reserve(step, result, byteCount(result));
  if (!step.buffers.empty())
    addStep(region, std::move(step));
}

void ArtifactContents::ControlSteps::hoistReservations(LoopOp loop,
                                                       fb::RegionT &body,
                                                       fb::ReserveT &before) {
  DenseSet<size_t> changing;
  loop->walk<WalkOrder::PreOrder>([&](Operation *op) {
    for (const Expr &dimension : dimensionsDefinedBy(op))
      changing.insert(numberOf(dimension));
    return isa<SegmentOp>(op) ? WalkResult::skip() : WalkResult::advance();
  });
  auto changes = [&](size_t dimension) { return changing.contains(dimension); };
  for (const auto &step : body.steps)
    if (fb::ReserveT *reserve = step->action.AsReserve()) {
      for (auto &entry : reserve->buffers)
        if (!rt::namesDimension(entry->bytes.get(), changes))
          before.buffers.push_back(std::move(entry));
      std::erase(reserve->buffers, nullptr);
    }
  std::erase_if(body.steps, [](const auto &step) {
    const fb::ReserveT *reserve = step->action.AsReserve();
    return reserve && reserve->buffers.empty();
  });
}

auto ArtifactContents::ControlSteps::locate(Value value)
    -> Owned<fb::BufferRefT> {
  Place place = placeOf(value);
  auto reference = std::make_unique<fb::BufferRefT>();
  reference->kind = place.kind;
  reference->index = place.index;
  reference->offset = contents.convert(place.offset);
  return reference;
}

auto ArtifactContents::ControlSteps::copy(Value from, Value to)
    -> Owned<fb::CopyT> {
  auto step = std::make_unique<fb::CopyT>();
  step->source = locate(from);
  step->destination = locate(to);
  step->bytes = contents.convert(byteCount(from));
  return step;
}

uint32_t ArtifactContents::ControlSteps::numberOf(const Expr &dimension) {
  return contents.convert(dimension)->program.front().operand();
}

void ArtifactContents::ControlSteps::setSizes(fb::RegionT &region,
                                              SizesAttr defined,
                                              TypeRange variables,
                                              TypeRange values) {
  if (!defined)
    return;
  fb::SetSizesT step;
  SmallVector<Assignment> assignments =
      *matchDimensions(defined, variables, values);
  for (const auto &[dimension, value] : assignments) {
    auto &entry =
        *step.assignments.emplace_back(std::make_unique<fb::AssignmentT>());
    entry.dimension = numberOf(dimension);
    entry.value = contents.convert(value);
  }
  addStep(region, std::move(step));
}

void ArtifactContents::ControlSteps::addGuards(fb::RegionT &region,
                                               Operation *op) {
  fb::CheckGuardsT step;
  step.guards = contents.convertGuards(op);
  if (!step.guards.empty())
    addStep(region, std::move(step));
}

void ArtifactContents::ControlSteps::add(fb::RegionT &region, SegmentOp op) {
  auto placesOf = [&](ValueRange values) {
    std::vector<Place> places;
    for (Value value : values)
      places.push_back(placeOf(value));
    return places;
  };
  contents.namedDimensions.clear();
  reserveResults(region, op);
  contents.argumentPlaces = placesOf(op.getInputs());
  contents.resultPlaces = placesOf(op.getResults());
  size_t launches = llvm::range_size(op.getFunction().getOps<FusionOp>());
  fb::SegmentT step;
  step.region =
      contents.convert(op.getFunction(), kernels.take_front(launches), variant);
  kernels = kernels.drop_front(launches);
  while (!classes.empty() && classes.front().segment == segmentsDone)
    step.size_classes.push_back(
        contents.convert(classes.consume_front(), variant));
  ++segmentsDone;
  llvm::append_range(step.dimensions, contents.namedDimensions);
  addStep(region, std::move(step));
}

void ArtifactContents::ControlSteps::add(fb::RegionT &region, ReadSizeOp op) {
  fb::ReadSizeT step;
  step.source = locate(op.getValue());
  step.dimension = numberOf(op.getDimension().getValues()[0]);
  addStep(region, std::move(step));
}

void ArtifactContents::ControlSteps::add(fb::RegionT &region, CheckSizeOp op) {
  fb::CheckSizeT step;
  step.source = locate(op.getValue());
  step.expected = contents.convert(op.getSize().getValues()[0]);
  step.node = llvm::join(nodeNames(op.getLoc()), ", ");
  addStep(region, std::move(step));
}

void ArtifactContents::ControlSteps::add(fb::RegionT &region, IfOp op) {
  auto branch = [&](Region &body) {
    Owned<fb::RegionT> steps = convert(body.front());
    setSizes(*steps, op.getDefinesAttr(), op.getResultTypes(),
             body.front().back().getOperandTypes());
    return steps;
  };
  fb::BranchT step;
  step.condition = locate(op.getCondition());
  step.on_true = branch(op.getOnTrue());
  step.on_false = branch(op.getOnFalse());
  addStep(region, std::move(step));
}

void ArtifactContents::ControlSteps::add(fb::RegionT &region, LoopOp op) {
  Block &body = op.getBody().front();
  setSizes(region, op.getDefinesAttr(), body.getArgumentTypes(),
           op.getOperandTypes());
  fb::LoopT step;
  step.body = convert(body);
  if (SizesAttr trips = op.getTripsAttr())
    step.trips = contents.convert(trips.getValues()[0]);
  if (op.getConditional())
    step.condition = locate(op.getResult(0));
  if (SizesAttr count = op.getCountAttr())
    step.count = static_cast<int32_t>(numberOf(count.getValues()[0]));

  // The body ends with the segment that writes what it yields. Once all of that
  // has finished, the next values replace the last.
  fb::SegmentT &last = *step.body->steps.back()->action.AsSegment();
  SmallVector<std::pair<Value, Value>> replacements;
  fb::ReserveT before, variables;
  for (auto [yielded, result] :
       llvm::zip_equal(body.back().getOperands(), op.getResults())) {
    if (result.getResultNumber() >= op.getNumOperands()) {
      // Where the count is unknown, the stack grows with the iterations.
      reserve(before, result, op.getCountAttr() ? 0 : byteCount(result));
      step.stacks.push_back(copy(yielded, result));
      continue;
    }
    if (yielded.getType() != result.getType())
      reserve(variables, result, byteCount(yielded), /*keepsContents=*/true);
    replacements.emplace_back(yielded, result);
  }
  auto replaceAtEnd = [&](fb::RegionT &plan) {
    auto all = llvm::to_vector(llvm::seq<uint32_t>(plan.steps.size()));
    for (auto [yielded, result] : replacements)
      addStep(plan, std::move(*copy(yielded, result)))
          .after.assign(all.begin(), all.end());
  };
  replaceAtEnd(*last.region);
  for (const auto &sizeClass : last.size_classes)
    replaceAtEnd(*sizeClass->plan);
  if (!variables.buffers.empty()) {
    auto &steps = step.body->steps;
    addStep(*step.body, std::move(variables));
    std::swap(steps.back(), steps[steps.size() - 2]);
  }
  hoistReservations(op, *step.body, before);
  if (!before.buffers.empty())
    addStep(region, std::move(before));
  setSizes(*step.body, op.getDefinesAttr(), body.getArgumentTypes(),
           body.back().getOperandTypes());
  addStep(region, std::move(step));
}

auto ArtifactContents::ControlSteps::convert(Block &block)
    -> Owned<fb::RegionT> {
  auto region = std::make_unique<fb::RegionT>();
  addGuards(*region, block.getTerminator());
  for (Operation &op : block.without_terminator()) {
    for (const Expr &dimension : dimensionsDefinedBy(&op)) {
      uint32_t number = numberOf(dimension);
      contents.module.dimensions[number]->from_data = true;
    }
    llvm::TypeSwitch<Operation *>(&op)
        .Case<SegmentOp, ReadSizeOp, CheckSizeOp, IfOp, LoopOp, AllReduceOp,
              AllGatherOp>([&](auto control) { add(*region, control); });
    addGuards(*region, &op);
  }
  return region;
}

void ArtifactContents::addControlFlow(const Variant &variant,
                                      fb::VariantT &to) {
  ControlSteps(*this, variant).run(to);
  // A caller may make room for the outputs before their sizes are known.
  for (auto [type, place] :
       llvm::zip_equal(variant.function.get().getResultTypes(), resultPlaces))
    if (place.kind == fb::BufferKind::Output) {
      std::vector<int64_t> &bounds = module.outputs[place.index]->bounds;
      bounds.clear();
      for (const Expr &extent : shapeOf(type))
        bounds.push_back(nominalValue(extent));
    }
}

} // namespace atlas
