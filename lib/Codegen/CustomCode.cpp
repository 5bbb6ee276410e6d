//===- CustomCode.cpp - How generated code reaches the user's -------------===//

#include "lib/Codegen/CustomCode.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/xxhash.h"

using namespace mlir;
using llvm::formatv;

namespace atlas {

ArrayRef<Expr> sizesOf(CustomOp op) {
  return op.getSizes() ? op.getSizesAttr().getValues() : ArrayRef<Expr>();
}

CustomCode::CustomCode(Operation *op) : op(op) {
  auto read = [&](auto custom) {
    callee = custom.getCallee();
    cuda = custom.getCuda();
    cpu = custom.getCpu();
  };
  if (auto kernel = dyn_cast<CustomOp>(op))
    read(kernel);
  else
    read(cast<CustomElementwiseOp>(op));
  std::string identity = (adapter("") + cuda + cpu.value_or("")).str();
  symbol = formatv("{0}_{1:x-}", callee, llvm::xxh3_64bits(identity));
}

SmallVector<CustomCode, 0> CustomCode::in(FusionOp fusion) {
  SmallVector<CustomCode, 0> codes;
  fusion.walk([&](Operation *op) {
    if (!isCustom(op))
      return;
    CustomCode code(op);
    if (llvm::none_of(codes, [&](const CustomCode &other) {
          return other.symbol == code.symbol;
        }))
      codes.push_back(std::move(code));
  });
  return codes;
}

std::string CustomCode::adapter(StringRef scope) const {
  SmallVector<std::string> parameters, arguments;
  auto pass = [&](const Twine &type, const Twine &name, const Twine &cast) {
    parameters.push_back((type + name).str());
    arguments.push_back((cast + name).str());
  };
  auto scalarType = [](Value tensor) {
    return sourceTypeName(computeType(elementTypeOf(tensor)));
  };
  std::string result = "void";
  if (auto kernel = dyn_cast<CustomOp>(op)) {
    for (auto [i, input] : llvm::enumerate(kernel.getInputs()))
      pass("const void *", "in" + Twine(i),
           "(const " + sourceTypeName(elementTypeOf(input)) + " *)");
    for (auto [i, output] : llvm::enumerate(kernel.getResults()))
      pass("void *", "out" + Twine(i),
           "(" + sourceTypeName(elementTypeOf(output)) + " *)");
    for (size_t i : llvm::seq(sizesOf(kernel).size()))
      pass("i64 ", "size" + Twine(i), "");
  } else {
    result = scalarType(op->getResult(0));
    for (auto [i, input] : llvm::enumerate(op->getOperands()))
      pass(scalarType(input) + " ", "in" + Twine(i), "");
  }
  return formatv("{0} {1}({2}) {{\n  return {3}::{4}({5});\n}\n", result,
                 symbol, llvm::join(parameters, ", "), scope, callee,
                 llvm::join(arguments, ", "));
}

Value CustomCode::emitElement(CodeBuilder &b, ValueRange operands) const {
  Type type = computeType(elementTypeOf(op->getResult(0)));
  auto call = [&](ValueRange scalars) {
    return b.create<func::CallOp>(symbol, type, scalars).getResult(0);
  };
  int64_t lanes = laneCount(operands.front());
  if (lanes == 1)
    return call(operands);
  SmallVector<Value> results;
  for (int64_t lane : llvm::seq(lanes))
    results.push_back(call(llvm::map_to_vector(operands, [&](Value x) -> Value {
      return b.create<vector::ExtractOp>(x, lane);
    })));
  return b.create<vector::FromElementsOp>(VectorType::get(lanes, type),
                                          results);
}

} // namespace atlas
