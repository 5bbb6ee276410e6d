//===- Bits.cpp - BitCast -------------------------------------------------===//
//
// 16-bit floats are computed in f32, so their bits are worked out from those of
// the f32 with the same value.
//
//===----------------------------------------------------------------------===//

#include "lib/Import/Operators/Operators.h"

namespace atlas::importer {

using enum BinaryKind;

/// Scaled by this, an f32 has the exponent's bits that an f16 would, even where
/// the f16 is subnormal.
constexpr double halfBias = 0x1p-112;
constexpr int64_t halfSign = 0x8000, halfInfinity = 0x7c00, extraFraction = 13;

/// The bits of a 16-bit float, in the low half of an i32.
static Tensor bitsOf16BitFloat(const Tensor &x) {
  mlir::Type i32 = x.graph().builder.getI32Type();
  Tensor real = x.rounded().upcast(), top = real.bitcast(i32).apply(Shr, 16);
  if (x.element().isBF16())
    return top;
  return ((real * halfBias).bitcast(i32).apply(Shr, extraFraction) &
          (halfSign - 1)) |
         (top & halfSign);
}

static Tensor narrowFloat(const Tensor &bits, mlir::Type element) {
  mlir::Type f32 = bits.graph().builder.getF32Type();
  if (element.isBF16())
    return bits.apply(Shl, 16).bitcast(f32).cast(element);
  Tensor shifted = (bits & (halfSign - 1)).apply(Shl, extraFraction) |
                   (bits & halfSign).apply(Shl, 16);
  Tensor special = (shifted | 0x7f800000).bitcast(f32);
  return special
      .where((bits & halfInfinity).equals(halfInfinity),
             shifted.bitcast(f32) / halfBias)
      .cast(element);
}

static Results bitCast(const Node &node) {
  Tensor x = node.input(0);
  mlir::Type from = x.element(), to = node.elementType("to");
  require(byteWidth(from) == byteWidth(to), "{0} and {1} differ in width",
          typeName(from), typeName(to));
  if (from == to)
    return x;
  if (is16BitFloat(from))
    x = bitsOf16BitFloat(x);
  if (is16BitFloat(to))
    return narrowFloat(x.cast(node.graph.builder.getI32Type()), to);
  return x.isFloat() || !to.isInteger() ? x.bitcast(to) : x.cast(to);
}

OperatorTable bitOperators() { return {{"BitCast", bitCast}}; }

} // namespace atlas::importer
