//===- Printer.cpp - Element code as CUDA C++ -----------------------------===//

#include "lib/Codegen/CUDA/Printer.h"

#include "lib/Dialect/Ops.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/FormatVariadic.h"

#include <charconv>

using namespace mlir;
using llvm::formatv;

namespace atlas {

std::string cudaType(Type type) {
  if (auto vector = dyn_cast<VectorType>(type))
    return formatv("Vec<{0}, {1}>", cudaType(vector.getElementType()),
                   vector.getNumElements());
  if (auto buffer = dyn_cast<MemRefType>(type))
    return "const " + cudaType(buffer.getElementType()) + " *";
  if (type.isIndex())
    return "Index";
  if (type.isInteger())
    return type.isInteger(1)
               ? "bool"
               : "i" + std::to_string(type.getIntOrFloatBitWidth());
  if (is16BitFloat(type))
    return type.isF16() ? "f16" : "bf16";
  return type.isF32() ? "float" : "double";
}

namespace {

/// How tightly an expression binds, from the loosest.
enum class Binding : uint8_t { And, Comparison, Sum, Product, Unary, Atom };

struct Text {
  std::string code;
  Binding binding = Binding::Atom;

  /// The code, as an operand that must bind at least so tightly.
  std::string within(Binding least) const {
    return binding < least ? "(" + code + ")" : code;
  }
};

class Printer {
public:
  Printer(bool wideIndex, unsigned indent)
      : wideIndex(wideIndex), indent(indent) {}

  std::string print(Block &body, ArrayRef<std::string> names) {
    for (auto [argument, name] : llvm::zip_equal(body.getArguments(), names))
      texts[argument] = {name};
    printBlock(body);
    return std::move(out);
  }

private:
  void line(const Twine &text) {
    out += std::string(indent, ' ') + text.str() + '\n';
  }
  const std::string &code(Value value) {
    return texts.find(value)->second.code;
  }
  std::string codeList(ValueRange values) {
    return llvm::join(llvm::map_range(values, [&](Value v) { return code(v); }),
                      ", ");
  }
  std::string freshName() { return "v" + std::to_string(nextName++); }
  std::string address(Value buffer, Value offset) {
    return code(buffer) + " + " + texts[offset].within(Binding::Product);
  }

  void printBlock(Block &block);
  void printNested(Block &block, ValueRange results);
  void printIf(scf::IfOp op);
  void printFor(scf::ForOp op);
  void printCall(func::CallOp op);
  void printReturn(func::ReturnOp op);
  void declare(Value value, const Twine &initializer, StringRef name = "");
  void define(Value value, Text text);

  Text expression(Operation *op);
  Text constant(TypedAttr value) const;
  Text conversion(Operation *op);
  Text comparison(arith::CmpIOp op);
  SmallVector<Text, 3> laneOperands(Operation *op);
  Text infix(Operation *op, StringRef symbol, Binding binding);
  Text call(const Twine &function, Operation *op);

  bool wideIndex;
  unsigned indent, nextName = 0;
  DenseMap<Value, Text> texts;
  std::string out;
};

} // namespace

//===----------------------------------------------------------------------===//
// Statements
//===----------------------------------------------------------------------===//

void Printer::printBlock(Block &block) {
  for (Operation &op : block)
    llvm::TypeSwitch<Operation *>(&op)
        .Case([&](scf::IfOp branch) { printIf(branch); })
        .Case([&](scf::ForOp loop) { printFor(loop); })
        .Case([&](scf::YieldOp) {})
        .Case([&](func::CallOp call) { printCall(call); })
        .Case([&](func::ReturnOp exit) { printReturn(exit); })
        .Case([&](cf::AssertOp check) {
          line("ATLAS_CHECK(" + code(check.getArg()) + ", \"" + check.getMsg() +
               "\");");
        })
        .Case([&](memref::LoadOp load) {
          declare(load, code(load.getMemRef()) + "[" +
                            code(load.getIndices()[0]) + "]");
        })
        .Case([&](vector::LoadOp load) {
          declare(load,
                  formatv("load<{0}>({1})", load.getType().getNumElements(),
                          address(load.getBase(), load.getIndices()[0])));
        })
        .Case([&](memref::StoreOp store) {
          line(code(store.getMemRef()) + "[" + code(store.getIndices()[0]) +
               "] = " + code(store.getValue()) + ";");
        })
        .Case([&](vector::StoreOp store) {
          line("store(" + address(store.getBase(), store.getIndices()[0]) +
               ", " + code(store.getValueToStore()) + ");");
        })
        .Default(
            [&](Operation *) { define(op.getResult(0), expression(&op)); });
}

void Printer::declare(Value value, const Twine &initializer, StringRef name) {
  std::string variable = name.empty() ? freshName() : name.str();
  line(cudaType(value.getType()) + " " + variable +
       (initializer.isTriviallyEmpty() ? Twine() : " = " + initializer) + ";");
  texts[value] = {variable};
}

/// Short expressions with one use are printed there, and constants at each.
void Printer::define(Value value, Text text) {
  constexpr size_t maxInlineLength = 48;
  Operation *op = value.getDefiningOp();
  bool isUsedNearby = value.hasOneUse() &&
                      value.user_begin()->getBlock() == op->getBlock() &&
                      !isa<vector::BroadcastOp>(*value.user_begin());
  // A yield assigns its loop's variables one by one, which an inlined read of
  // them would see.
  if (isUsedNearby && isa<scf::YieldOp>(*value.user_begin()))
    isUsedNearby = value.user_begin()->getNumOperands() == 1;
  if (isa<arith::ConstantOp, vector::BroadcastOp>(op) ||
      (isUsedNearby && text.code.size() <= maxInlineLength))
    texts[value] = std::move(text);
  else
    declare(value, text.code);
}

/// Prints a region's block, whose yield assigns to `results`.
void Printer::printNested(Block &block, ValueRange results) {
  indent += 2;
  printBlock(block);
  for (auto [result, value] :
       llvm::zip_equal(results, block.getTerminator()->getOperands()))
    line(code(result) + " = " + code(value) + ";");
  indent -= 2;
}

void Printer::printIf(scf::IfOp op) {
  for (Value result : op.getResults())
    declare(result, Twine());
  line("if (" + code(op.getCondition()) + ") {");
  printNested(*op.thenBlock(), op.getResults());
  if (op.elseBlock()) {
    line("} else {");
    printNested(*op.elseBlock(), op.getResults());
  }
  line("}");
}

void Printer::printFor(scf::ForOp op) {
  for (auto [result, carried, initial] : llvm::zip_equal(
           op.getResults(), op.getRegionIterArgs(), op.getInitArgs())) {
    declare(result, code(initial));
    texts[carried] = Text{code(result)};
  }
  std::string counter = "i" + freshName();
  texts[op.getInductionVar()] = {counter};
  line(formatv("for (Index {0} = {1}; {0} < {2}; {0} += {3}) {{", counter,
               code(op.getLowerBound()), code(op.getUpperBound()),
               code(op.getStep())));
  printNested(*op.getBody(), op.getResults());
  line("}");
}

void Printer::printCall(func::CallOp op) {
  std::string text =
      (op.getCallee() + "(" + codeList(op.getOperands()) + ")").str();
  if (op.getNumResults() == 0)
    return line(text + ";");
  auto name = op->getAttrOfType<StringAttr>(nameAttribute);
  declare(op.getResult(0), text, name ? name.getValue() : "");
}

void Printer::printReturn(func::ReturnOp op) {
  if (op->hasAttr("aggregate"))
    line("return {" + codeList(op.getOperands()) + "};");
  else if (op.getNumOperands() > 0)
    line("return " + code(op.getOperand(0)) + ";");
}

//===----------------------------------------------------------------------===//
// Expressions
//===----------------------------------------------------------------------===//

template <typename Real>
static std::string shortestDigits(Real value) {
  std::array<char, 32> buffer{};
  std::string digits(
      buffer.data(),
      std::to_chars(buffer.data(), buffer.data() + buffer.size(), value).ptr);
  return StringRef(digits).find_first_of(".e") == StringRef::npos
             ? digits + ".0"
             : digits;
}

Text Printer::constant(TypedAttr value) const {
  Type type = value.getType();
  if (auto real = dyn_cast<FloatAttr>(value)) {
    APFloat number = real.getValue();
    Binding binding = number.isNegative() ? Binding::Unary : Binding::Atom;
    if (!number.isFinite())
      return {formatv("{0}{1}<{2}>()", number.isNegative() ? "-" : "",
                      number.isNaN() ? "notANumber" : "infinity",
                      cudaType(type)),
              binding};
    return {type.isF32() ? shortestDigits(number.convertToFloat()) + "f"
                         : shortestDigits(number.convertToDouble()),
            binding};
  }
  APInt bits = cast<IntegerAttr>(value).getValue();
  if (type.isInteger(1))
    return {bits.isZero() ? "false" : "true"};
  if (bits.isMinSignedValue())
    return {formatv("{0}({1:x}ULL)", cudaType(type), bits.getZExtValue())};
  std::string digits = std::to_string(bits.getSExtValue());
  Binding binding = bits.isNegative() ? Binding::Unary : Binding::Atom;
  if (type.isInteger(64) || (type.isIndex() && wideIndex))
    return {digits + "LL", binding};
  if (type.isInteger(32) || type.isIndex())
    return {digits, binding};
  return {cudaType(type) + "(" + digits + ")"};
}

/// The operands of a lane-by-lane op. Its device function takes scalars for
/// vectors, so long as one vector remains.
SmallVector<Text, 3> Printer::laneOperands(Operation *op) {
  bool hasVector = llvm::any_of(op->getOperands(), [](Value operand) {
    return !operand.getDefiningOp<vector::BroadcastOp>();
  });
  return llvm::map_to_vector<3>(op->getOperands(), [&](Value operand) {
    auto broadcast = operand.getDefiningOp<vector::BroadcastOp>();
    return texts[broadcast && hasVector ? broadcast.getSource() : operand];
  });
}

Text Printer::infix(Operation *op, StringRef symbol, Binding binding) {
  SmallVector<Text, 3> operands = laneOperands(op);
  auto tighter = static_cast<Binding>(llvm::to_underlying(binding) + 1);
  return {formatv("{0} {1} {2}",
                  operands[0].within(binding == Binding::Comparison ? tighter
                                                                    : binding),
                  symbol, operands[1].within(tighter)),
          binding};
}

Text Printer::call(const Twine &function, Operation *op) {
  auto arguments = llvm::map_to_vector(
      laneOperands(op), [](const Text &operand) { return operand.code; });
  return {(function + "(" + llvm::join(arguments, ", ") + ")").str()};
}

Text Printer::conversion(Operation *op) {
  std::string to = cudaType(getElementTypeOrSelf(op->getResult(0)));
  std::string input = code(op->getOperand(0));
  if (isa<arith::ExtUIOp, arith::UIToFPOp>(op))
    input = "asUnsigned(" + input + ")";
  else if (isa<arith::FPToUIOp>(op))
    input = formatv("convert<Unsigned<{0}>>({1})", to, input);
  return {formatv("convert<{0}>({1})", to, input)};
}

Text Printer::comparison(arith::CmpIOp op) {
  StringRef predicate = arith::stringifyCmpIPredicate(op.getPredicate());
  StringRef symbol = llvm::StringSwitch<StringRef>(predicate.take_back(2))
                         .Case("eq", "==")
                         .Case("ne", "!=")
                         .Case("lt", "<")
                         .Case("le", "<=")
                         .Case("gt", ">")
                         .Case("ge", ">=");
  if (predicate.front() != 'u')
    return infix(op, symbol, Binding::Comparison);
  SmallVector<Text, 3> operands = laneOperands(op);
  return {formatv("asUnsigned({0}) {1} asUnsigned({2})", operands[0].code,
                  symbol, operands[1].code),
          Binding::Comparison};
}

/// The function of device/math.cuh for an op that isn't an operator.
static std::string functionFor(Operation *op) {
  StringRef name = op->getName().stripDialect();
  auto function = dyn_cast<arith::ArithFastMathInterface>(op);
  if (function &&
      arith::bitEnumContainsAll(function.getFastMathFlagsAttr().getValue(),
                                arith::FastMathFlags::afn) &&
      llvm::is_contained<StringRef>(
          {"divf", "exp", "tanh", "erf", "sin", "cos"}, name))
    return ("fast::" + (name == "divf" ? "divide" : name)).str();
  StringRef known = llvm::StringSwitch<StringRef>(name)
                        .Case("addf", "addRN")
                        .Case("subf", "subRN")
                        .Case("mulf", "mulRN")
                        .Case("addi", "wrappingAdd")
                        .Case("subi", "wrappingSub")
                        .Case("muli", "wrappingMul")
                        .Case("divsi", "divideSigned")
                        .Case("divui", "divideUnsigned")
                        .Case("floordivsi", "divideDown")
                        .Case("remsi", "moduloSigned")
                        .Case("remui", "moduloUnsigned")
                        .Case("andi", "bitAnd")
                        .Case("ori", "bitOr")
                        .Case("xori", "bitXor")
                        .Case("shli", "shiftLeft")
                        .Case("shrsi", "shiftRight")
                        .Case("shrui", "shiftRightUnsigned")
                        .Cases("maxsi", "maximumf", "maximum")
                        .Cases("minsi", "minimumf", "minimum")
                        .Case("maxui", "maximumUnsigned")
                        .Case("minui", "minimumUnsigned")
                        .Case("select", "choose")
                        .Case("remf", "exact::fmod")
                        .Case("absf", "exact::fabs")
                        .Case("powf", "exact::pow")
                        .Case("roundeven", "exact::rint")
                        .Default("");
  if (!known.empty())
    return known.str();
  assert(op->getName().getDialectNamespace() == "math" &&
         "an op has no spelling");
  return ("exact::" + name).str();
}

Text Printer::expression(Operation *op) {
  Type type = op->getResult(0).getType();
  if (isa<arith::AddIOp>(op) && type.isIndex())
    return infix(op, "+", Binding::Sum);
  if (isa<arith::SubIOp>(op) && type.isIndex())
    return infix(op, "-", Binding::Sum);
  if (isa<arith::MulIOp>(op) && type.isIndex())
    return infix(op, "*", Binding::Product);
  if (isa<arith::AndIOp>(op) && type.isInteger(1))
    return infix(op, "&&", Binding::And);
  if (auto division = dyn_cast<arith::DivFOp>(op))
    if (division.getFastmath() == arith::FastMathFlags::none)
      return infix(op, "/", Binding::Product);

  return llvm::TypeSwitch<Operation *, Text>(op)
      .Case([&](arith::ConstantOp value) { return constant(value.getValue()); })
      .Case([&](arith::NegFOp negation) -> Text {
        return {"-" + texts[negation.getOperand()].within(Binding::Atom),
                Binding::Unary};
      })
      .Case([&](arith::CmpIOp compare) { return comparison(compare); })
      .Case([&](arith::CmpFOp compare) -> Text {
        using P = arith::CmpFPredicate;
        static const llvm::SmallDenseMap<P, StringRef> symbols{
            {P::OEQ, "=="}, {P::UNE, "!="}, {P::OLT, "<"},
            {P::OLE, "<="}, {P::OGT, ">"},  {P::OGE, ">="}};
        if (compare.getPredicate() == P::UGE)
          return call("notLess", op);
        return infix(op, symbols.at(compare.getPredicate()),
                     Binding::Comparison);
      })
      .Case([&](arith::BitcastOp) {
        return call("bitCast<" + cudaType(type) + ">", op);
      })
      .Case([&](CastOpInterface) { return conversion(op); })
      .Case([&](vector::BroadcastOp broadcast) -> Text {
        return {formatv("splat<{0}>({1})", broadcast.getType().getNumElements(),
                        code(broadcast.getSource()))};
      })
      .Case([&](vector::ExtractOp extract) -> Text {
        return {formatv("{0}[{1}]",
                        texts[op->getOperand(0)].within(Binding::Atom),
                        extract.getStaticPosition()[0])};
      })
      .Case([&](vector::FromElementsOp) -> Text {
        return {cudaType(type) + "{{" + codeList(op->getOperands()) + "}}"};
      })
      .Default([&](Operation *) { return call(functionFor(op), op); });
}

std::string printCuda(Block &body, ArrayRef<std::string> names, bool wideIndex,
                      unsigned indent) {
  return Printer(wideIndex, indent).print(body, names);
}

} // namespace atlas
