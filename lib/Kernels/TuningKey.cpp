//===- TuningKey.cpp - A fusion's name in a tuning file -------------------===//

#include "lib/Kernels/TuningKey.h"

#include "lib/Analysis/StageGraph.h"
#include "lib/Analysis/Symmetry.h"
#include "lib/Dialect/Constants.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/Endian.h"
#include "llvm/Support/xxhash.h"

using namespace mlir;

namespace atlas {
namespace {

using Word = llvm::support::little64_t;

uint64_t hashOf(ArrayRef<Word> words) {
  return llvm::xxh3_64bits({reinterpret_cast<const uint8_t *>(words.data()),
                            words.size() * sizeof(Word)});
}

class Description {
public:
  /// Of a fusion, or of one stage that reads no other.
  explicit Description(Operation *op);

  uint64_t hash() const { return hashOf(words); }

private:
  void add(int64_t word) { words.emplace_back(word); }
  void add(const Expr &size);
  void add(Type tensor);
  void add(SizesAttr sizes) {
    add(sizes ? sizes.getValues() : ArrayRef<Expr>());
  }
  template <typename T>
  void add(ArrayRef<T> list) {
    add(std::ssize(list));
    for (const T &element : list)
      add(element);
  }
  template <typename Enum>
    requires std::is_enum_v<Enum>
  void add(Enum kind) {
    add(static_cast<int64_t>(kind));
  }
  /// An op's code, and then its parameters.
  template <typename... Parameters>
  void addOp(int64_t code, const Parameters &...parameters) {
    add(code);
    (add(parameters), ...);
  }

  void define(ValueRange values);
  void addOperand(Value operand);
  void addMaps(Stage stage);
  void addKindOf(Operation *op);
  void addBody(Block &body);

  SmallVector<Word, 256> words;
  DenseMap<Value, int64_t> numbers;
};

} // namespace

/// Its value where the dimensions are at their hints, which is where the tuner
/// measures, and where they are largest, which decides what is legal.
void Description::add(const Expr &size) {
  add(int64_t(size.isConstant()));
  for (int64_t Atom::*value : {&Atom::hint, &Atom::upperBound})
    add(size.substitute([&](const Atom &dimension) {
              return std::optional<Expr>(dimension.*value);
            })
            .constantTerm());
}

void Description::add(Type tensor) {
  Type element = cast<ShapedType>(tensor).getElementType();
  auto real = dyn_cast<FloatType>(element);
  add(element.getIntOrFloatBitWidth());
  add(real ? real.getFPMantissaWidth() : 0);
  add(int64_t(element.isUnsignedInteger()));
  add(ArrayRef<Expr>(shapeOf(tensor)));
}

void Description::define(ValueRange values) {
  add(std::ssize(values));
  for (Value value : values) {
    numbers.try_emplace(value, numbers.size());
    add(value.getType());
  }
}

/// A fusion's inputs are numbered as they are first read, so their order
/// doesn't matter.
void Description::addOperand(Value operand) {
  if (!numbers.contains(operand)) {
    add(int64_t(isReadOnlyInRun(operand)));
    define(operand);
  }
  add(numbers.lookup(operand));
}

/// A map is sampled, at the far end of each of its domain's axes, so that the
/// form of its expressions doesn't matter.
void Description::addMaps(Stage stage) {
  for (MapAttr map : stage.getMaps().getAsRange<MapAttr>()) {
    ArrayRef<Expr> domain = map.getDomain();
    add(domain);
    for (auto [axis, extent] : llvm::enumerate(domain)) {
      Index point(domain.size());
      point[axis] = extent - 1;
      add(ArrayRef<Expr>(compose(map.getIndex(), point)));
    }
  }
}

static int64_t hashText(StringRef text) {
  return static_cast<int64_t>(llvm::xxh3_64bits(text));
}

void Description::addKindOf(Operation *op) {
  llvm::TypeSwitch<Operation *>(op)
      .Case([&](YieldOp) { addOp(1); })
      .Case([&](StageOp stage) {
        addOp(2);
        addMaps(stage);
      })
      .Case([&](ConstantOp) { addOp(3); })
      .Case([&](IotaOp) { addOp(4); })
      .Case([&](SizeOp size) { addOp(5, size.getSize()); })
      .Case([&](UnaryOp unary) {
        addOp(6, unary.getKind(), unary.getApproximate());
      })
      .Case([&](BinaryOp binary) {
        addOp(7, binary.getKind(), binary.getApproximate());
      })
      .Case([&](CompareOp compare) { addOp(8, compare.getKind()); })
      .Case([&](SelectOp) { addOp(9); })
      .Case([&](CastOp cast) { addOp(10, cast.getRelaxed()); })
      .Case([&](BitcastOp) { addOp(11); })
      .Case([&](ReshapeOp) { addOp(12); })
      .Case([&](TransposeOp view) { addOp(13, view.getPermutation()); })
      .Case([&](BroadcastOp view) { addOp(14, view.getAxes()); })
      .Case([&](SliceOp view) { addOp(15, view.getStarts(), view.getSteps()); })
      .Case([&](MaterializeOp) { addOp(16); })
      .Case([&](PadOp pad) { addOp(17, pad.getLow(), pad.getSteps()); })
      .Case([&](ConcatOp concat) { addOp(18, concat.getAxis()); })
      .Case([&](GatherOp gather) { addOp(19, gather.getAxis()); })
      .Case([&](SearchOp) { addOp(20); })
      .Case([&](DequantizeOp weights) { addOp(21, weights.getBits()); })
      .Case([&](ReduceOp reduce) {
        addOp(22, reduce.getKind(), reduce.getAxes());
      })
      .Case([&](PoolOp pool) {
        addOp(23, pool.getKind(), pool.getWindow(), pool.getStrides(),
              pool.getDilations(), pool.getPadding());
      })
      .Case([&](MatmulOp matmul) {
        addOp(24, matmul.getTf32(), hasSymmetricResult(stageOf(op)));
      })
      .Case([&](ConvOp conv) {
        addOp(25, conv.getTf32(), conv.getStrides(), conv.getDilations(),
              conv.getPadding(), conv.getGroups());
      })
      .Case([&](AttentionOp attention) {
        addOp(26, attention.getTf32(), attention.getSoftmax(),
              attention.getDistances(), attention.getKeyMask(),
              attention.getDiagonalAttr(), attention.getMaskDiagonalAttr());
      })
      .Case([&](RecurrenceOp layer) { addOp(50, layer.getTf32()); })
      .Case([&](AssertOp) { addOp(27); })
      .Case([&](FftOp fft) { addOp(28, fft.getLength()); })
      .Case([&](CustomOp custom) { addOp(29, hashText(custom.getCallee())); })
      .Case([&](CustomElementwiseOp custom) {
        addOp(30, hashText(custom.getCallee()));
      })
      .Case([&](ScanOp scan) { addOp(31, scan.getKind(), scan.getAxis()); })
      .Case([&](SortOp) { addOp(32); })
      .Case([&](ScatterOp) { addOp(33); })
      .Case([&](RadixPassOp pass) { addOp(34, pass.getTile()); })
      .Case([&](SegmentReduceOp reduce) { addOp(35, reduce.getKind()); })
      // Any other op is known by its operands and its results alone.
      .Default([&](Operation *) { addOp(0); });
}

void Description::addBody(Block &body) {
  for (Operation &op : body) {
    addKindOf(&op);
    add(op.getNumOperands());
    for (Value operand : op.getOperands())
      addOperand(operand);
    for (Region &region : op.getRegions())
      for (Block &block : region) {
        define(block.getArguments());
        addBody(block);
      }
    define(op.getResults());
  }
}

Description::Description(Operation *op) {
  if (auto fusion = dyn_cast<FusionOp>(op); !fusion || !fusion.hasStageOps())
    addMaps(cast<Stage>(op));
  addBody(op->getRegion(0).front());
}

std::string tuningKey(FusionOp fusion) {
  StageGraph graph(fusion);
  if (!fusion.hasStageOps() || !graph.edges().empty())
    return llvm::utohexstr(Description(fusion).hash());
  // Independent stages are the same work in any order.
  SmallVector<Word> hashes;
  for (Stage stage : graph.stages())
    hashes.emplace_back(Description(stage).hash());
  llvm::sort(hashes);
  return llvm::utohexstr(hashOf(hashes));
}

} // namespace atlas
