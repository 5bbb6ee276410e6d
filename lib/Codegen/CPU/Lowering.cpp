//===- Lowering.cpp - From a kernel's ops to the LLVM dialect -------------===//
//
// What needs a library that a user's machine may lack is expanded here first.
// Upstream's conversions do the rest.
//
//===----------------------------------------------------------------------===//

#include "lib/Codegen/CPU/Lowering.h"

#include "lib/Codegen/CPU/Functions.h"
#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/LLVMCommon/ConversionTarget.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/MemRefToLLVM/MemRefToLLVM.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Conversion/UBToLLVM/UBToLLVM.h"
#include "mlir/Conversion/VectorToLLVM/ConvertVectorToLLVM.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Transforms/Passes.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/Transforms/LoweringPatterns.h"
#include "mlir/Transforms/DialectConversion.h"

using namespace mlir;

namespace atlas::cpu {

//===----------------------------------------------------------------------===//
// bf16
//===----------------------------------------------------------------------===//

/// A bf16 is the upper half of an f32.
constexpr int32_t droppedBits = 16;

static Type integersLike(Value model, unsigned bits) {
  Type element = IntegerType::get(model.getContext(), bits);
  auto vector = dyn_cast<VectorType>(model.getType());
  return vector ? vector.clone(element) : element;
}

static Value wordLike(CodeBuilder &b, Value model, int32_t value) {
  return broadcastLanes(b, emitConstant(b, b.getI32IntegerAttr(value)),
                        laneCount(model));
}

static Value widenBFloat(CodeBuilder &b, Value x, Type result) {
  Value bits = b.create<arith::ExtUIOp>(
      integersLike(x, 32), b.create<arith::BitcastOp>(integersLike(x, 16), x));
  return b.create<arith::BitcastOp>(
      result, b.create<arith::ShLIOp>(bits, wordLike(b, x, droppedBits)));
}

/// To the nearest, and on a tie to the even one. The carry runs into the
/// exponent as it should, but would turn some NaNs into numbers.
static Value roundToBFloat(CodeBuilder &b, Value x, Type result) {
  constexpr int32_t justUnderHalf = 0x7fff, quietBit = 0x40;
  Value shift = wordLike(b, x, droppedBits);
  Value bits = b.create<arith::BitcastOp>(integersLike(x, 32), x);
  Value kept = b.create<arith::ShRUIOp>(bits, shift);
  Value isOdd = b.create<arith::AndIOp>(kept, wordLike(b, x, 1));
  Value bias = b.create<arith::AddIOp>(isOdd, wordLike(b, x, justUnderHalf));
  Value rounded =
      b.create<arith::ShRUIOp>(b.create<arith::AddIOp>(bits, bias), shift);
  Value quiet = b.create<arith::OrIOp>(kept, wordLike(b, x, quietBit));
  Value isNan = b.create<arith::CmpFOp>(arith::CmpFPredicate::UNO, x, x);
  return b.create<arith::BitcastOp>(
      result, b.create<arith::TruncIOp>(
                  integersLike(x, 16),
                  b.create<arith::SelectOp>(isNan, quiet, rounded)));
}

/// Once nothing computes with them, bf16 values are only bits. LLVM would call
/// a run-time library even to move some of them.
static void retypeBFloat(ModuleOp module) {
  AttrTypeReplacer replacer;
  replacer.addReplacement([](BFloat16Type type) -> Type {
    return IntegerType::get(type.getContext(), 16);
  });
  replacer.recursivelyReplaceElementsIn(module, /*replaceAttrs=*/false,
                                        /*replaceLocs=*/false,
                                        /*replaceTypes=*/true);
}

//===----------------------------------------------------------------------===//
// Division
//===----------------------------------------------------------------------===//

/// Whether `value` is computed from constants alone.
static bool isConstant(Value value) {
  Operation *op = value.getDefiningOp();
  return isa_and_nonnull<arith::ConstantOp, arith::CmpIOp, arith::SelectOp,
                         vector::BroadcastOp>(op) &&
         llvm::all_of(op->getOperands(), isConstant);
}

/// Whether `op` divides vectors of integers, which the processor would do lane
/// by lane. Where the divisor is a constant, LLVM multiplies instead.
static bool dividesLaneByLane(Operation *op) {
  if (!isa<arith::DivSIOp, arith::RemSIOp, arith::DivUIOp, arith::RemUIOp>(op))
    return false;
  auto type = dyn_cast<VectorType>(op->getResult(0).getType());
  return type && type.getElementTypeBitWidth() <= 32 &&
         !isConstant(op->getOperand(1));
}

/// The f64 quotient of 32-bit integers never rounds across a whole number.
static Value divideAsReals(CodeBuilder &b, Operation *op) {
  Value x = op->getOperand(0), y = op->getOperand(1);
  Type reals = cast<VectorType>(x.getType()).clone(b.getF64Type());
  auto divide = [&]<typename ToReal, typename ToInteger>() -> Value {
    Value dividend = b.create<ToReal>(reals, x);
    return b.create<ToInteger>(
        x.getType(),
        b.create<arith::DivFOp>(dividend, b.create<ToReal>(reals, y)));
  };
  Value quotient = isa<arith::DivSIOp, arith::RemSIOp>(op)
                       ? divide.operator()<arith::SIToFPOp, arith::FPToSIOp>()
                       : divide.operator()<arith::UIToFPOp, arith::FPToUIOp>();
  if (isa<arith::DivSIOp, arith::DivUIOp>(op))
    return quotient;
  return b.create<arith::SubIOp>(x, b.create<arith::MulIOp>(quotient, y));
}

/// `fmod` of f32. With a quotient of up to 24 bits, each step is exact in f64.
/// Any other is left to `op`, which calls the C library for each lane.
static Value emitRemainder(CodeBuilder &b, arith::RemFOp op) {
  auto type = cast<VectorType>(op.getType());
  auto real = [&](double value) {
    return broadcastLanes(b, emitConstant(b, b.getF64FloatAttr(value)),
                          type.getNumElements());
  };
  auto isBelow = [&](Value value, double limit) -> Value {
    return b.create<arith::CmpFOp>(arith::CmpFPredicate::OLT,
                                   b.create<math::AbsFOp>(value), real(limit));
  };
  Type wide = type.clone(b.getF64Type());
  Value x = b.create<arith::ExtFOp>(wide, op.getLhs());
  Value y = b.create<arith::ExtFOp>(wide, op.getRhs());
  Value quotient = b.create<arith::DivFOp>(x, y);
  Value isModerate = isBelow(quotient, 0x1p24);
  Value isExact = b.create<vector::ReductionOp>(
      vector::CombiningKind::AND,
      b.create<arith::AndIOp>(isModerate, isBelow(y, INFINITY)));
  auto branch = b.create<scf::IfOp>(type, isExact, /*withElseRegion=*/true);
  b.setInsertionPointToStart(branch.thenBlock());
  Value whole = b.create<arith::SIToFPOp>(
      wide, b.create<arith::FPToSIOp>(integersLike(x, 32), quotient));
  Value rest = b.create<arith::SubFOp>(x, b.create<arith::MulFOp>(whole, y));
  b.create<scf::YieldOp>(Value(b.create<math::CopySignOp>(
      b.create<arith::TruncFOp>(type, rest), op.getLhs())));
  b.setInsertionPointToStart(branch.elseBlock());
  b.create<scf::YieldOp>(b.clone(*op)->getResults());
  return branch.getResult(0);
}

//===----------------------------------------------------------------------===//
// Maxima and minima
//===----------------------------------------------------------------------===//

/// `maxps` and `minps` give their second operand for a NaN, and for two zeros.
/// So those of both orders are merged: ORed bits keep a NaN, and make -0 the
/// lesser zero. It takes half the instructions that LLVM would use.
static Value emitExtreme(CodeBuilder &b, Operation *op) {
  bool isMax = isa<arith::MaximumFOp>(op);
  Value x = op->getOperand(0), y = op->getOperand(1);
  unsigned width = getElementTypeOrSelf(x).getIntOrFloatBitWidth();
  auto pick = [&](Value first, Value second) -> Value {
    Value wins = b.create<arith::CmpFOp>(isMax ? arith::CmpFPredicate::OGT
                                               : arith::CmpFPredicate::OLT,
                                         first, second);
    return b.create<arith::BitcastOp>(
        integersLike(x, width), b.create<arith::SelectOp>(wins, first, second));
  };
  Value one = pick(x, y), other = pick(y, x);
  Value bits = b.create<arith::OrIOp>(one, other);
  if (isMax) {
    TypedAttr top =
        b.getIntegerAttr(b.getIntegerType(width), APInt::getSignMask(width));
    Value sign = broadcastLanes(b, emitConstant(b, top), laneCount(x));
    Value differing = b.create<arith::XOrIOp>(one, other);
    bits =
        b.create<arith::XOrIOp>(bits, b.create<arith::AndIOp>(differing, sign));
  }
  return b.create<arith::BitcastOp>(x.getType(), bits);
}

//===----------------------------------------------------------------------===//
// Assertions
//===----------------------------------------------------------------------===//

/// The address of a C string.
static Value emitText(CodeBuilder &b, ModuleOp module, StringRef text) {
  auto global = module.lookupSymbol<LLVM::GlobalOp>(text);
  if (!global) {
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointToStart(module.getBody());
    global = b.create<LLVM::GlobalOp>(
        LLVM::LLVMArrayType::get(b.getI8Type(), text.size() + 1),
        /*isConstant=*/true, LLVM::Linkage::Private, text,
        b.getStringAttr(text.str() + '\0'));
  }
  return b.create<LLVM::AddressOfOp>(global);
}

static void expandAssertion(CodeBuilder &b, cf::AssertOp assertion) {
  auto branch =
      b.create<scf::IfOp>(assertion.getArg(), /*withElseRegion=*/true);
  b.setInsertionPointToStart(branch.elseBlock());
  emitImportCall(
      b, "atlas_index_failure", Type(),
      emitText(b, assertion->getParentOfType<ModuleOp>(), assertion.getMsg()));
}

//===----------------------------------------------------------------------===//
// The conversion
//===----------------------------------------------------------------------===//

static void expand(Operation *op, const Device &device) {
  CodeBuilder b(op->getLoc(), op);
  auto replaceWith = [&](Value value) {
    op->getResult(0).replaceAllUsesWith(value);
    op->erase();
  };
  auto isBFloat = [](Value value) {
    return getElementTypeOrSelf(value).isBF16();
  };
  if (isTranscendental(op))
    return replaceWith(emitTranscendental(b, op, device.vectorBits == 512));
  if (isa<arith::MaximumFOp, arith::MinimumFOp>(op) &&
      laneCount(op->getResult(0)) > 1 &&
      llvm::none_of(op->getOperands(), isConstant))
    return replaceWith(emitExtreme(b, op));
  if (dividesLaneByLane(op))
    return replaceWith(divideAsReals(b, op));
  if (auto rest = dyn_cast<arith::RemFOp>(op);
      rest && laneCount(rest) > 1 &&
      getElementTypeOrSelf(rest.getType()).isF32())
    return replaceWith(emitRemainder(b, rest));
  if (auto wide = dyn_cast<arith::ExtFOp>(op); wide && isBFloat(wide.getIn()))
    return replaceWith(widenBFloat(b, wide.getIn(), wide.getType()));
  if (auto narrow = dyn_cast<arith::TruncFOp>(op); narrow && isBFloat(narrow))
    return replaceWith(roundToBFloat(b, narrow.getIn(), narrow.getType()));
  if (auto call = dyn_cast<func::CallOp>(op)) {
    bool returns = call.getNumResults() > 0;
    Value result =
        emitImportCall(b, call.getCallee(), returns ? call.getType(0) : Type(),
                       call.getOperands());
    return returns ? replaceWith(result) : op->erase();
  }
  if (auto assertion = dyn_cast<cf::AssertOp>(op)) {
    expandAssertion(b, assertion);
    op->erase();
  }
}

/// An f64 holds the product of two f32 exactly, which is what the functions'
/// range reductions count on.
static void emulateFma(math::FmaOp op) {
  if (!getElementTypeOrSelf(op.getType()).isF32())
    return;
  CodeBuilder b(op.getLoc(), op);
  auto vector = dyn_cast<VectorType>(op.getType());
  Type wide = vector ? vector.clone(b.getF64Type()) : Type(b.getF64Type());
  auto terms = llvm::map_to_vector(op->getOperands(), [&](Value x) -> Value {
    return b.create<arith::ExtFOp>(wide, x);
  });
  Value sum = b.create<arith::AddFOp>(
      b.create<arith::MulFOp>(terms[0], terms[1]), terms[2]);
  op.replaceAllUsesWith(Value(b.create<arith::TruncFOp>(op.getType(), sum)));
  op.erase();
}

LogicalResult lowerToLLVM(ModuleOp module, const Device &device) {
  MLIRContext *context = module.getContext();
  module.walk([&](Operation *op) { expand(op, device); });
  if (!device.hasFma)
    module.walk(emulateFma);
  retypeBFloat(module);

  LLVMTypeConverter converter(context);
  RewritePatternSet patterns(context);
  arith::populateCeilFloorDivExpandOpsPatterns(patterns);
  vector::populateVectorBroadcastLoweringPatterns(patterns);
  populateSCFToControlFlowConversionPatterns(patterns);
  arith::populateArithToLLVMConversionPatterns(converter, patterns);
  cf::populateControlFlowToLLVMConversionPatterns(converter, patterns);
  populateMathToLLVMConversionPatterns(converter, patterns);
  populateFinalizeMemRefToLLVMConversionPatterns(converter, patterns);
  ub::populateUBToLLVMConversionPatterns(converter, patterns);
  populateVectorToLLVMConversionPatterns(converter, patterns);
  LLVMConversionTarget target(*context);
  target.addLegalOp<ModuleOp>();
  if (failed(applyFullConversion(module, target, std::move(patterns))))
    return failure();

  SmallVector<UnrealizedConversionCastOp> casts;
  module.walk([&](UnrealizedConversionCastOp op) { casts.push_back(op); });
  reconcileUnrealizedCasts(casts);
  return success();
}

} // namespace atlas::cpu
