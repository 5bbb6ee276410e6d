//===- Functions.cpp - Transcendental functions on the CPU ----------------===//
//
// The coefficients are minimax fits on the stated ranges, lowest power first.
// Each fit is off by less than a quarter of a unit in the last place.
//
//===----------------------------------------------------------------------===//

#include "lib/Codegen/CPU/Functions.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "llvm/ADT/TypeSwitch.h"

#include <bit>
#include <numbers>
#include <numeric>

using namespace mlir;
using arith::CmpFPredicate;

namespace atlas::cpu {

//===----------------------------------------------------------------------===//
// The C library
//===----------------------------------------------------------------------===//

Value emitImportCall(CodeBuilder &b, StringRef name, Type result,
                     ValueRange arguments) {
  auto module = b.getBlock()->getParentOp()->getParentOfType<ModuleOp>();
  auto callee = module.lookupSymbol<LLVM::LLVMFuncOp>(name);
  if (!callee) {
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointToStart(module.getBody());
    callee = b.create<LLVM::LLVMFuncOp>(
        name, LLVM::LLVMFunctionType::get(
                  result ? result : b.getType<LLVM::LLVMVoidType>(),
                  llvm::to_vector(arguments.getTypes())));
  }
  return b.create<LLVM::CallOp>(callee, arguments).getResult();
}

static Value callLibrary(CodeBuilder &b, Operation *op) {
  Type type = op->getResult(0).getType(), element = getElementTypeOrSelf(type);
  std::string name =
      isa<math::PowFOp>(op) ? "pow" : op->getName().stripDialect().str();
  if (element.isF32())
    name += 'f';
  if (type == element)
    return emitImportCall(b, name, element, op->getOperands());
  SmallVector<Value> lanes;
  for (int64_t lane = 0; lane < laneCount(op->getResult(0)); ++lane) {
    SmallVector<Value, 2> arguments;
    for (Value operand : op->getOperands())
      arguments.push_back(b.create<vector::ExtractOp>(operand, lane));
    lanes.push_back(emitImportCall(b, name, element, arguments));
  }
  return b.create<vector::FromElementsOp>(type, lanes);
}

//===----------------------------------------------------------------------===//
// Polynomials
//===----------------------------------------------------------------------===//

namespace {

constexpr float infinity = std::numeric_limits<float>::infinity();
constexpr float pi = std::numbers::pi_v<float>;
constexpr int32_t fractionBits = 23, exponentBias = 127;
/// ln 2, split into a high and a low part.
constexpr float ln2High = 0x1.62e43p-1F, ln2Low = -0x1.05c61p-29F;

/// Builds functions of the f32 values of one type, a scalar or a vector.
class Approximator {
public:
  Approximator(CodeBuilder &b, Value model, bool hasAvx512 = false)
      : b(b), hasAvx512(hasAvx512), lanes(laneCount(model)),
        reals(model.getType()),
        integers(lanes > 1 ? VectorType::get(lanes, b.getI32Type())
                           : Type(b.getI32Type())) {}

  Value exp(Value x);
  Value decay(Value x);
  Value expm1(Value x);
  Value log(Value x);
  Value log1p(Value x);
  Value tanh(Value x);
  Value erf(Value x);
  Value atan(Value x);
  Value asin(Value x);
  Value acos(Value x);
  /// The sine or the cosine that `op` asks for.
  Value wave(Operation *op);

private:
  /// A whole number, in both its forms.
  struct Whole {
    Value real, integer;
  };
  /// e^x is `2^power * (1 + excess)`.
  struct Exponential {
    Whole power;
    Value excess;
  };

  /// `x * factor`, rounded. It must be below 2^22.
  Whole nearest(Value x, float factor);
  Exponential splitExp(Value x);
  /// e^x, where that is a normal number.
  Value boundedExp(Value x);
  /// `x * 2^power`, which may be subnormal or infinite.
  Value scaled(Value x, Whole power);
  Value reducedWave(Value x, int32_t quarterTurns);
  /// asin |x| up to a half, and acos |x| from there.
  Value lesserArc(Value x);
  Value polynomial(Value x, ArrayRef<float> coefficients);

  Value real(float value) {
    return broadcastLanes(b, emitConstant(b, b.getF32FloatAttr(value)), lanes);
  }
  Value integer(int32_t value) {
    return broadcastLanes(b, emitConstant(b, b.getI32IntegerAttr(value)),
                          lanes);
  }
  Value toBits(Value x) { return b.create<arith::BitcastOp>(integers, x); }
  Value fromBits(Value x) { return b.create<arith::BitcastOp>(reals, x); }
  Value twoTo(Value power) {
    return fromBits(with<arith::ShLIOp>(
        with<arith::AddIOp>(power, exponentBias), fractionBits));
  }

  template <typename Op>
  Value with(Value x, int32_t constant) {
    return b.create<Op>(x, integer(constant));
  }
  Value add(Value x, Value y) { return b.create<arith::AddFOp>(x, y); }
  Value sub(Value x, Value y) { return b.create<arith::SubFOp>(x, y); }
  Value mul(Value x, Value y) { return b.create<arith::MulFOp>(x, y); }
  Value div(Value x, Value y) { return b.create<arith::DivFOp>(x, y); }
  Value fma(Value x, Value y, Value z) {
    return b.create<math::FmaOp>(x, y, z);
  }
  Value abs(Value x) { return b.create<math::AbsFOp>(x); }
  Value withSignOf(Value x, Value sign) {
    return b.create<math::CopySignOp>(x, sign);
  }
  Value test(CmpFPredicate predicate, Value x, float limit) {
    return b.create<arith::CmpFOp>(predicate, x, real(limit));
  }
  Value below(Value x, float limit) {
    return test(CmpFPredicate::OLT, x, limit);
  }
  Value select(Value condition, Value x, Value y) {
    return b.create<arith::SelectOp>(condition, x, y);
  }
  /// A NaN passes through.
  Value atMost(Value x, float limit) {
    return select(test(CmpFPredicate::OGT, x, limit), real(limit), x);
  }

  CodeBuilder &b;
  bool hasAvx512;
  int64_t lanes;
  Type reals, integers;
};

} // namespace

Value Approximator::polynomial(Value x, ArrayRef<float> coefficients) {
  Value total = real(coefficients.back());
  for (float coefficient : llvm::reverse(coefficients.drop_back()))
    total = fma(total, x, real(coefficient));
  return total;
}

Approximator::Whole Approximator::nearest(Value x, float factor) {
  // Adding 1.5 * 2^23 rounds to an integer, which lands in the low bits.
  constexpr float shift = 0x1.8p23F;
  Value shifted = fma(x, real(factor), real(shift));
  return {sub(shifted, real(shift)),
          with<arith::SubIOp>(toBits(shifted), std::bit_cast<int32_t>(shift))};
}

Approximator::Exponential Approximator::splitExp(Value x) {
  // (e^r - 1 - r) / r^2, for |r| <= ln 2 / 2.
  static constexpr float fit[] = {0.5F, 0.166665435F, 0.041666422F,
                                  0.00836656056F, 0.00139389455F};
  Whole n = nearest(x, std::numbers::log2e_v<float>);
  Value r = fma(n.real, real(-ln2Low), fma(n.real, real(-ln2High), x));
  Value square = mul(r, r);
  return {n, fma(square, polynomial(r, fit), r)};
}

Value Approximator::boundedExp(Value x) {
  auto [power, excess] = splitExp(x);
  Value scale = twoTo(power.integer);
  return fma(excess, scale, scale);
}

Value Approximator::scaled(Value x, Whole power) {
  constexpr int64_t width = 16, currentRounding = 4;
  if (!hasAvx512 || lanes % width != 0) {
    // Neither half of the power leaves the normal range.
    Value half = with<arith::ShRSIOp>(power.integer, 1);
    return mul(mul(x, twoTo(half)),
               twoTo(b.create<arith::SubIOp>(power.integer, half)));
  }
  Value all = emitConstant(b, b.getI16IntegerAttr(-1));
  Value rounding = emitConstant(b, b.getI32IntegerAttr(currentRounding));
  SmallVector<Value> parts;
  for (int64_t first = 0; first < lanes; first += width) {
    auto part = [&](Value whole) -> Value {
      return b.create<vector::ShuffleOp>(
          whole, whole, llvm::to_vector(llvm::seq(first, first + width)));
    };
    Value own = part(x);
    parts.push_back(b.create<LLVM::CallIntrinsicOp>(
                         own.getType(),
                         b.getStringAttr("llvm.x86.avx512.mask.scalef.ps.512"),
                         ValueRange{own, part(power.real), own, all, rounding})
                        .getResult(0));
  }
  return std::accumulate(
      parts.begin() + 1, parts.end(), parts.front(),
      [&](Value low, Value high) {
        return b.create<vector::ShuffleOp>(
            low, high, llvm::to_vector(llvm::seq(laneCount(low) + width)));
      });
}

Value Approximator::exp(Value x) {
  constexpr float underflows = -104, overflows = 89;
  // Arithmetic that underflows is slow, and masks make such arguments common.
  Value vanishes = below(x, underflows);
  auto [power, excess] =
      splitExp(select(vanishes, real(0), atMost(x, overflows)));
  return select(vanishes, real(0), scaled(add(excess, real(1)), power));
}

Value Approximator::decay(Value x) {
  constexpr float minNormal = -87;
  return select(below(x, minNormal), real(0), boundedExp(x));
}

Value Approximator::expm1(Value x) {
  // Beyond this, one of e^x and 1 is lost in the other.
  constexpr float moderate = 20;
  auto [power, excess] = splitExp(x);
  Value scale = twoTo(power.integer), one = real(1);
  Value near = withSignOf(fma(excess, scale, sub(scale, one)), x);
  Value far = sub(exp(x), one);
  return select(below(abs(x), moderate), near, far);
}

Value Approximator::log(Value x) {
  // (log(1 + f) - f) / f^2, for 1 + f between sqrt(1/2) and sqrt 2.
  static constexpr float fit[] = {-0.499999881F, 0.333333224F,  -0.250015467F,
                                  0.200024679F,  -0.166107506F, 0.14170742F,
                                  -0.132159278F, 0.129718378F,  -0.0777627081F};
  constexpr auto least =
      std::bit_cast<int32_t>(std::numbers::sqrt2_v<float> / 2);
  Value isSubnormal = below(x, std::numeric_limits<float>::min());
  Value bits = toBits(select(isSubnormal, mul(x, real(0x1p23F)), x));
  Value power =
      with<arith::ShRSIOp>(with<arith::SubIOp>(bits, least), fractionBits);
  Value mantissa = fromBits(
      b.create<arith::SubIOp>(bits, with<arith::ShLIOp>(power, fractionBits)));
  Value f = sub(mantissa, real(1)), square = mul(f, f);
  Value n = b.create<arith::SIToFPOp>(reals, power);
  n = select(isSubnormal, sub(n, real(fractionBits)), n);
  Value result = fma(square, polynomial(f, fit), f);
  result = fma(n, real(ln2High), fma(n, real(ln2Low), result));

  result = select(below(x, infinity), result, x);
  result = select(test(CmpFPredicate::OEQ, x, 0), real(-infinity), result);
  return select(below(x, 0), real(std::numeric_limits<float>::quiet_NaN()),
                result);
}

Value Approximator::log1p(Value x) {
  // What the addition rounded away comes back through the derivative.
  Value one = real(1), sum = add(x, one), rough = log(sum);
  Value refined = withSignOf(add(rough, div(sub(x, sub(sum, one)), sum)), x);
  return select(below(abs(rough), infinity), refined, rough);
}

Value Approximator::tanh(Value x) {
  // (tanh(x) / x - 1) / x^2 in x^2, for |x| < small.
  static constexpr float fit[] = {-0.333332837F, 0.133314863F, -0.0537431724F,
                                  0.0206497088F, -0.00571620278F};
  constexpr float small = 0.625, saturates = 10;
  Value size = atMost(abs(x), saturates), square = mul(size, size);
  Value near = fma(mul(polynomial(square, fit), square), size, size);
  Value one = real(1);
  Value far = sub(one, div(real(2), add(boundedExp(add(size, size)), one)));
  return withSignOf(select(below(size, small), near, far), x);
}

Value Approximator::erf(Value x) {
  // erf(x) / x - 1 in x^2, for |x| < 1.
  static constexpr float nearFit[] = {
      0.128379166F,   -0.376126289F,    0.112836182F,   -0.026855126F,
      0.00519073382F, -0.000803076138F, 7.92036808e-05F};
  // log(erfc(x)) in x - 1, from there to where erf is 1.
  static constexpr float farFit[] = {
      -1.84960556F,   -2.63896298F,    -0.843168378F,  -0.0412824899F,
      0.00949490257F, -0.00151874253F, 0.000101967977F};
  constexpr float saturates = 4;
  Value size = atMost(abs(x), saturates), one = real(1);
  Value near = fma(polynomial(mul(size, size), nearFit), size, size);
  Value far = sub(one, boundedExp(polynomial(sub(size, one), farFit)));
  return withSignOf(select(below(size, 1), near, far), x);
}

Value Approximator::atan(Value x) {
  // (atan(t) / t - 1) / t^2 in t^2, for |t| <= 1.
  static constexpr float fit[] = {-0.333331525F,  0.199937731F,   -0.142110556F,
                                  0.106660038F,   -0.0755221248F, 0.0432118326F,
                                  -0.0163679104F, 0.00292068766F};
  Value size = abs(x), isSmall = below(size, 1);
  Value t = select(isSmall, size, div(real(1), size)), square = mul(t, t);
  Value angle = fma(mul(polynomial(square, fit), square), t, t);
  return withSignOf(select(isSmall, angle, sub(real(pi / 2), angle)), x);
}

Value Approximator::lesserArc(Value x) {
  // (asin(t) / t - 1) / t^2 in t^2, for |t| <= 1/2.
  static constexpr float fit[] = {0.166667521F, 0.0749529749F, 0.0454703793F,
                                  0.0241795033F, 0.0421663299F};
  // acos x = 2 asin sqrt((1 - x) / 2)
  Value size = abs(x), isSmall = below(size, 0.5);
  Value square =
      select(isSmall, mul(size, size), fma(size, real(-0.5), real(0.5)));
  Value t = select(isSmall, size, b.create<math::SqrtOp>(square));
  Value angle = fma(mul(polynomial(square, fit), square), t, t);
  return select(isSmall, angle, add(angle, angle));
}

Value Approximator::asin(Value x) {
  Value arc = lesserArc(x);
  return withSignOf(select(below(abs(x), 0.5), arc, sub(real(pi / 2), arc)), x);
}

Value Approximator::acos(Value x) {
  Value arc = lesserArc(x);
  Value near = sub(real(pi / 2), withSignOf(arc, x));
  Value far = select(below(x, 0), sub(real(pi), arc), arc);
  return select(below(abs(x), 0.5), near, far);
}

/// The sine of `x` plus some quarter turns, for `x` of moderate size.
Value Approximator::reducedWave(Value x, int32_t quarterTurns) {
  // (sin(r) / r - 1) / r^2 and cos(r), in r^2, for |r| < 0.8.
  static constexpr float sineFit[] = {-0.166666538F, 0.0083320979F,
                                      -0.000195060231F};
  static constexpr float cosineFit[] = {1, -0.5F, 0.0416666456F,
                                        -0.00138872897F, 2.44284511e-05F};
  // pi / 2, split into three parts for Cody-Waite reduction.
  static constexpr float quarterTurn[] = {0x1.921fb6p+0F, -0x1.777a5cp-25F,
                                          -0x1.ee59dap-50F};
  Whole n = nearest(x, 2 * std::numbers::inv_pi_v<float>);
  Value r = x;
  for (float part : quarterTurn)
    r = fma(n.real, real(-part), r);
  Value square = mul(r, r);
  Value sine = fma(mul(polynomial(square, sineFit), square), r, r);
  sine = select(test(CmpFPredicate::OEQ, x, 0), x, sine);
  Value cosine = polynomial(square, cosineFit);

  Value quadrant = with<arith::AddIOp>(n.integer, quarterTurns);
  auto hasBit = [&](int32_t bit) -> Value {
    Value masked = with<arith::AndIOp>(quadrant, bit);
    return b.create<arith::CmpIOp>(arith::CmpIPredicate::ne, masked,
                                   integer(0));
  };
  Value result = select(hasBit(1), cosine, sine);
  Value negated = b.create<arith::NegFOp>(result);
  return select(hasBit(2), negated, result);
}

Value Approximator::wave(Operation *op) {
  // Up to here, three floats hold enough of pi.
  constexpr float moderate = 65536;
  Value x = op->getOperand(0);
  Value quick = reducedWave(x, isa<math::CosOp>(op) ? 1 : 0);
  Value isLarge = test(CmpFPredicate::OGT, abs(x), moderate),
        anyLarge = isLarge;
  if (lanes > 1)
    anyLarge =
        b.create<vector::ReductionOp>(vector::CombiningKind::OR, isLarge);
  auto branch = b.create<scf::IfOp>(reals, anyLarge, /*withElseRegion=*/true);
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(branch.thenBlock());
  b.create<scf::YieldOp>(select(isLarge, callLibrary(b, op), quick));
  b.setInsertionPointToStart(branch.elseBlock());
  b.create<scf::YieldOp>(quick);
  return branch.getResult(0);
}

Value emitDecay(CodeBuilder &b, Value x) { return Approximator(b, x).decay(x); }

bool isTranscendental(Operation *op) {
  return isa<math::MathDialect>(op->getDialect()) &&
         !isa<math::AbsFOp, math::CeilOp, math::CopySignOp, math::FloorOp,
              math::FmaOp, math::RoundEvenOp, math::RsqrtOp, math::SqrtOp>(op);
}

Value emitTranscendental(CodeBuilder &b, Operation *op, bool hasAvx512) {
  Value x = op->getOperand(0);
  if (!getElementTypeOrSelf(x).isF32())
    return callLibrary(b, op);
  Approximator f(b, x, hasAvx512);
  return llvm::TypeSwitch<Operation *, Value>(op)
      .Case([&](math::ExpOp) { return f.exp(x); })
      .Case([&](math::ExpM1Op) { return f.expm1(x); })
      .Case([&](math::LogOp) { return f.log(x); })
      .Case([&](math::Log1pOp) { return f.log1p(x); })
      .Case([&](math::TanhOp) { return f.tanh(x); })
      .Case([&](math::ErfOp) { return f.erf(x); })
      .Case([&](math::AtanOp) { return f.atan(x); })
      .Case([&](math::AsinOp) { return f.asin(x); })
      .Case([&](math::AcosOp) { return f.acos(x); })
      .Case<math::SinOp, math::CosOp>([&](auto) { return f.wave(op); })
      .Default([&](Operation *) { return callLibrary(b, op); });
}

} // namespace atlas::cpu
