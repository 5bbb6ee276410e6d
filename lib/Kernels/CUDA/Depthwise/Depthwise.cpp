//===- Depthwise.cpp - Convolutions with one channel in each group --------===//
//
// depthwise.cuh describes the kernel and its hooks.
//
//===----------------------------------------------------------------------===//

#include "lib/Analysis/SizeLimits.h"
#include "lib/Kernels/CUDA/Common/ContractionHooks.h"
#include "lib/Kernels/CUDA/Common/Roofline.h"
#include "lib/Kernels/CUDA/CudaFamily.h"

using namespace mlir;
using llvm::divideCeilSigned;

namespace atlas {

constexpr int64_t blockThreads = 128;

/// Whether `image`, of [N, spatial..., C], is stored channels first.
static bool isPlanar(Value image) {
  Shape shape = shapeOf(image);
  Index index = identityIndex(shape);
  Expr offset = resolveViews(image, index).offset();
  return shape.back() != 1 && shape.end()[-2] != 1 &&
         offset.strideOf(index.end()[-2]) == Expr(1) &&
         offset.strideOf(index.back());
}

/// Whether all that is made of `value` goes to the caller, channels first.
static bool isReturnedPlanar(Value value, int depth = 8) {
  return depth > 0 && llvm::all_of(value.getUsers(), [&](Operation *user) {
           if (isElementwise(user))
             return isReturnedPlanar(user->getResult(0), depth - 1);
           auto transpose = dyn_cast<TransposeOp>(user);
           return transpose &&
                  transpose.getPermutation().back() == rankOf(value) - 2 &&
                  llvm::all_of(user->getUsers(), llvm::IsaPred<func::ReturnOp>);
         });
}

namespace {

struct DepthwiseSchedule {
  /// A thread's channels, and its neighbouring pixels of one row.
  int64_t vector = 0, pixelsPerThread = 0;

  static constexpr auto fields() {
    using S = DepthwiseSchedule;
    return std::array{Field("vector", &S::vector),
                      Field("pixels_per_thread", &S::pixelsPerThread)};
  }
};

/// The result as [rows, width, channels], whatever its rank.
struct DepthwiseProblem : Problem {
  DepthwiseProblem(const StageGraph &graph, const Device &device)
      : Problem(graph, device), work(StreamingWork::of(fusion())) {
    Shape filter = shapeOf(conv().getFilter()), result = shapeOf(conv());
    rows = product(ArrayRef(result).drop_back(2));
    width = result.end()[-2];
    channels = result.back();
    filterRows =
        product(ArrayRef(filter).drop_front().drop_back(2)).upperBound();
    taps = filter.end()[-2].upperBound();
    stride = conv().getStrides().back();
    dilation = conv().getDilations().back();
  }

  ConvOp conv() const { return cast<ConvOp>(fusion().getAnchor()); }
  Type element() const { return elementTypeOf(conv().getInput()); }

  /// Whether the loads for all the filter's rows are issued together.
  bool unrolls() const { return filterRows * taps <= 9; }

  /// The pixels that a thread loads for one row of the filter, counting once
  /// those that its windows share.
  int64_t loads(const DepthwiseSchedule &schedule) const {
    return std::min(schedule.pixelsPerThread * taps,
                    (schedule.pixelsPerThread - 1) * stride +
                        (taps - 1) * dilation + 1);
  }
  int64_t inputRegisters(const DepthwiseSchedule &schedule) const {
    return divideCeilSigned(
        loads(schedule) * schedule.vector * byteWidth(element()), 4);
  }
  Expr threads(const DepthwiseSchedule &schedule) const {
    return rows * ceilDiv(width, schedule.pixelsPerThread) *
           floorDiv(channels, schedule.vector);
  }

  Expr rows, width, channels;
  /// The filter's rows, and its window along one of them.
  int64_t filterRows, taps, stride, dilation;
  StreamingWork work;
};

} // namespace

/// Adds the hooks `has`, `pixel` and `weight`.
static void addOperands(KernelWriter &writer, const DepthwiseProblem &problem,
                        const DepthwiseSchedule &schedule) {
  ConvOp conv = problem.conv();
  int64_t lanes = schedule.vector;
  Shape input = shapeOf(conv.getInput()), filter = shapeOf(conv.getFilter());
  Shape result = shapeOf(conv);
  ArrayRef<Expr> rowShape = ArrayRef(result).drop_back(2);
  ArrayRef<Expr> filterRowShape = ArrayRef(filter).drop_front().drop_back(2);
  Expr paddedWidth =
      (problem.width + schedule.pixelsPerThread) * problem.stride +
      problem.taps * problem.dilation;
  Hook::IndexParameter row{"row", problem.rows},
      filterRow{"filterRow", problem.filterRows}, x{"x", paddedWidth},
      tap{"tap", problem.taps}, n{"n", problem.channels, lanes};

  auto pixelAt = [&](ArrayRef<Expr> at, const Expr &channel) {
    Index index = delinearize(at[0], rowShape);
    for (auto [axis, offset] :
         llvm::enumerate(delinearize(at[1], filterRowShape)))
      index[axis + 1] = index[axis + 1] * conv.getStrides()[axis] +
                        offset * conv.getDilations()[axis] -
                        conv.getPadding()[axis];
    index.append({at[2] - conv.getPadding().back(), channel});
    return index;
  };
  writer.addHook({"has", {row, filterRow, x}},
                 [&](ElementEmitter &e, ArrayRef<Expr> at, ValueRange) {
                   return emitIsInside(e, pixelAt(at, 0), input);
                 });
  writer.addHook(
      {"pixel", {row, filterRow, x, n}},
      [&](ElementEmitter &e, ArrayRef<Expr> at, ValueRange) {
        Expr channel = floorDiv(at[3] + e.lane(lanes),
                                floorDiv(problem.channels, input.back()));
        return broadcastLanes(
            e.builder(), e.storedElement(conv.getInput(), pixelAt(at, channel)),
            lanes);
      });
  writer.addHook({"weight", {filterRow, tap, n}},
                 [&](ElementEmitter &e, ArrayRef<Expr> at, ValueRange) {
                   Index index{at[2] + e.lane(lanes)};
                   index.append(delinearize(at[0], filterRowShape));
                   index.append({at[1], 0});
                   return broadcastLanes(
                       e.builder(), e.storedElement(conv.getFilter(), index),
                       lanes);
                 });
}

namespace {

class DepthwiseFamily final
    : public CudaFamily<DepthwiseProblem, DepthwiseSchedule> {
public:
  StringRef name() const override { return "depthwise"; }

  /// Between channels-first tensors, it needs no transposed copies.
  std::optional<OperandAccess> access(OpOperand &operand,
                                      const Device &) const override {
    Operation *conv = operand.getOwner();
    if (isDepthwise(conv) && operand.getOperandNumber() == 0 &&
        isPlanar(operand.get()) && isReturnedPlanar(conv->getResult(0)))
      return OperandAccess::InPlace;
    return std::nullopt;
  }

  Match match(const StageGraph &graph, const Device &device) const override {
    constexpr int64_t maxTaps = 64, maxSpan = 1024;
    FusionOp fusion = graph.fusion();
    if (!isDepthwise(fusion.getAnchor()) || !fusion.getOps<ReduceOp>().empty())
      return Refusal{"needs a depthwise convolution, and no reduction"};
    DepthwiseProblem problem(graph, device);
    Type total = computeType(elementTypeOf(problem.conv()));
    if (!total.isF32() &&
        !(problem.element().isSignlessInteger(8) && total.isInteger(32)))
      return Refusal{"needs floats of at most 32 bits, or i8 with sums in i32"};
    if (!elementCount(problem.conv().getFilter()).isConstant() ||
        problem.taps > maxTaps ||
        problem.taps * problem.dilation + problem.stride > maxSpan)
      return Refusal{"needs a window of a small, static size"};
    Expr points = elementCount(problem.conv());
    if (points.upperBound() < 1 ||
        !isWithinHardLimit(points, Contraction::maxCoordinate))
      return Refusal{"needs a result of 1 to 2^30 elements"};
    return problem;
  }

  Schedules candidates(const DepthwiseProblem &problem) const override {
    constexpr int64_t maxAccumulators = 32, maxInputRegisters = 64;
    int64_t widest = isPlanar(problem.conv().getInput())
                         ? 1
                         : vectorWidth(problem.fusion(), problem.channels);
    Schedules schedules;
    for (int64_t vector = widest; vector >= std::max<int64_t>(widest / 4, 1);
         vector /= 2)
      for (int64_t pixels : {8, 7, 4, 2, 1}) {
        DepthwiseSchedule schedule{vector, pixels};
        if (pixels == 1 ||
            (pixels * vector <= maxAccumulators &&
             problem.inputRegisters(schedule) <= maxInputRegisters &&
             pixels <= problem.width.upperBound()))
          schedules.push_back(schedule);
      }
    return schedules;
  }

  Resources resources(const DepthwiseProblem &,
                      const DepthwiseSchedule &) const override {
    return {.threads = blockThreads};
  }

  Estimate estimate(const DepthwiseProblem &problem,
                    const DepthwiseSchedule &schedule) const override {
    // A load also takes an instruction for each lane, to upcast it.
    constexpr int64_t instructionsPerLoad = 8;
    // An SM with fewer threads than this finishes no sooner.
    constexpr int64_t minThreadsPerSm = 512;
    const Device &device = problem.device();
    int64_t accumulators = schedule.pixelsPerThread * schedule.vector;
    int64_t perFilterRow = (problem.loads(schedule) + problem.taps) *
                               (instructionsPerLoad + schedule.vector) +
                           accumulators * problem.taps;
    int64_t threads = std::max(problem.threads(schedule).hint(),
                               device.multiprocessors * minThreadsPerSm);
    // More registers leave fewer warps to hide the loads. With the nominal
    // number, the SM issues at its full rate.
    constexpr int64_t otherRegisters = 64, nominalRegisters = 80;
    int64_t registers =
        otherRegisters + problem.inputRegisters(schedule) + accumulators;
    // Rows of the input come from L2 again for the windows below them.
    constexpr double trafficFactor = 1.5;
    StreamingWork work = problem.work;
    work.bytes *= trafficFactor;
    work.instructions += double(problem.filterRows * perFilterRow * registers) *
                         double(threads) / nominalRegisters;
    constexpr double cyclesPerFilterRow = 350;
    work.serialCycles =
        cyclesPerFilterRow * double(problem.unrolls() ? 1 : problem.filterRows);
    Estimate result = work.estimate(device);
    result.features.append({{"taps", double(problem.filterRows * problem.taps)},
                            {"threads", hintOf(problem.threads(schedule))},
                            {"registers", double(registers)}});
    return result;
  }

  Launch emit(const DepthwiseProblem &problem,
              const DepthwiseSchedule &schedule,
              KernelWriter &writer) const override {
    writer.include("depthwise.cuh");
    writer.addMember("using Element = " + writer.typeName(problem.element()) +
                     ";");
    writer.addMember(
        "using Total = " +
        writer.typeName(computeType(elementTypeOf(problem.conv()))) + ";");
    addConstants(writer, "int",
                 {{"pixelsPerThread", schedule.pixelsPerThread},
                  {"taps", problem.taps},
                  {"stride", problem.stride},
                  {"dilation", problem.dilation}});
    addConstants(
        writer, "int",
        {{"filterRows", problem.filterRows},
         {"unrolledRows", problem.unrolls() ? problem.filterRows : 1}});
    addConstants(writer, "bool",
                 {{"planar", isPlanar(problem.conv().getInput())}});
    for (const Expr &count :
         {problem.threads(schedule), problem.rows * problem.width,
          problem.width * problem.stride, problem.channels})
      writer.guard(count, Contraction::maxCoordinate);
    writer.addSize("outputRows", problem.rows);
    writer.addSize(
        "rowsPerImage",
        product(
            ArrayRef<Expr>(shapeOf(problem.conv())).drop_front().drop_back(2)));
    writer.addSize("width", problem.width);
    writer.addSize("columns", problem.channels);
    addOperands(writer, problem, schedule);
    addEpilogue(writer, Contraction::of(problem.conv(), 0),
                {Axis::N, schedule.vector});
    writer.addStatement("convolveDepthwise(op);");
    return {.grid = {ceilDiv(problem.threads(schedule), blockThreads)}};
  }
};

} // namespace

// NOLINTNEXTLINE(misc-use-internal-linkage): Families.def declares it.
std::unique_ptr<KernelFamily> createDepthwiseFamily() {
  return std::make_unique<DepthwiseFamily>();
}

} // namespace atlas
