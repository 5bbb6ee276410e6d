//===- ExprRandomTest.cpp - Simplification against plain arithmetic -------===//
//
// Each random expression is built twice: as an Expr, which simplifies at every
// step, and as its values at a fixed set of points, in plain integers.
//
//===----------------------------------------------------------------------===//

#include "lib/Support/Expr.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

#include <gtest/gtest.h>

#include <array>
#include <random>

namespace atlas {
namespace {

constexpr size_t pointCount = 24;
constexpr unsigned seedCount = 1500;
using Values = std::array<int64_t, pointCount>;

struct Sample {
  Expr expr;
  Values values;
};

template <typename Symbolic, typename Plain>
Sample combine(const Sample &a, const Sample &b, Symbolic symbolic,
               Plain plain) {
  Sample result{symbolic(a.expr, b.expr), {}};
  for (size_t point = 0; point < pointCount; ++point)
    result.values[point] = plain(a.values[point], b.values[point]);
  return result;
}

Sample operator+(const Sample &a, const Sample &b) {
  return combine(a, b, std::plus<>(), std::plus<>());
}
Sample operator*(const Sample &a, const Sample &b) {
  return combine(a, b, std::multiplies<>(), std::multiplies<>());
}
Sample operator/(const Sample &a, const Sample &b) {
  return combine(a, b, floorDiv, llvm::divideFloorSigned<int64_t, int64_t>);
}
Sample operator%(const Sample &a, const Sample &b) {
  return combine(a, b, mod, llvm::mod<int64_t, int64_t>);
}

Sample constant(int64_t value) {
  Sample sample{value, {}};
  sample.values.fill(value);
  return sample;
}

/// Draws expressions over two dimensions, and indices that range over them.
class Generator {
public:
  explicit Generator(unsigned seed) : random(seed) {
    for (const char *name : {"m", "n"}) {
      int64_t low = between(1, 3), high = low + between(1, 12);
      int64_t divisor = std::array{1, 1, 4, 6}[between(0, 3)];
      Sample dimension =
          variable(0, constant(low), constant(high)) * constant(divisor);
      dimension.expr = Expr::dimension(name, low * divisor, high * divisor,
                                       divisor, between(low, high) * divisor);
      variables.push_back(dimension);
    }
    for (unsigned id = 0; id < 3; ++id) {
      Sample extent = positive();
      extents.push_back(extent.expr);
      variables.push_back(variable(Expr::index(id, extent.expr), constant(0),
                                   extent + constant(-1)));
    }
  }

  Sample draw(int depth) {
    if (depth == 0)
      return between(0, 4) == 0 ? constant(between(-9, 9))
                                : variables[between(0, 4)];
    Sample a = draw(depth - 1), b = draw(between(0, depth - 1));
    Sample divisor = positive();
    switch (between(0, 8)) {
    case 0:
      return a + b * constant(between(-3, 3));
    case 1:
    case 2:
      return a * divisor + b;
    case 3:
      return a / divisor;
    case 4:
      return a % divisor;
    case 5:
      return a / divisor % positive() * divisor + a % divisor;
    case 6:
      return a * draw(0);
    case 7:
      return combine(a, b, min, std::ranges::min);
    default:
      return combine(a, b, max, std::ranges::max);
    }
  }

  Expr evaluate(const Expr &expr, size_t point) const {
    return expr.substitute([&](const Atom &atom) -> std::optional<Expr> {
      bool isIndex = atom.kind == Atom::Index;
      return variables[isIndex ? 2 + atom.id : atom.name == "n"].values[point];
    });
  }

  Shape extents;

private:
  int64_t between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(random() % (high - low + 1));
  }

  /// Takes its bounds at half of the points, since faults gather there.
  Sample variable(const Expr &expr, const Sample &low, const Sample &high) {
    Sample sample{expr, {}};
    for (auto [value, least, most] :
         llvm::zip_equal(sample.values, low.values, high.values))
      value = std::array{least, most, between(least, most),
                         between(least, most)}[between(0, 3)];
    return sample;
  }

  /// An extent or a divisor, of the kinds that shapes have.
  Sample positive() {
    Sample factor = constant(std::array{1, 2, 3, 4, 6, 8, 12}[between(0, 6)]);
    switch (between(0, 6)) {
    case 0:
      return factor * variables[between(0, 1)];
    case 1:
      return factor * (variables[between(0, 1)] + constant(between(1, 2)));
    case 2:
      return variables[0] * variables[1];
    default:
      return factor;
    }
  }

  std::mt19937 random;
  std::vector<Sample> variables;
};

TEST(RandomExpr, KeepsItsValuesAndBounds) {
  for (unsigned seed = 0; seed < seedCount; ++seed) {
    Generator generator(seed);
    auto [expr, values] = generator.draw(3);
    SCOPED_TRACE(testing::Message()
                 << "seed " << seed << ": " << expr.str(true));
    for (auto [point, value] : llvm::enumerate(values)) {
      ASSERT_EQ(generator.evaluate(expr, point).asConstant(), value);
      ASSERT_LE(expr.lowerBound(), value);
      ASSERT_GE(expr.upperBound(), value);
      for (int64_t factor : {2, 3, 4, 8})
        ASSERT_TRUE(value % factor == 0 || !expr.isMultipleOf(factor));
    }
  }
}

TEST(RandomExpr, IsWithinItsMagnitudeBound) {
  for (unsigned seed = 0; seed < seedCount; ++seed) {
    Generator generator(seed);
    auto [expr, values] = generator.draw(3);
    Expr bound = magnitudeBound(expr);
    bound.forEachVariable(
        [](const AtomRef &atom) { EXPECT_EQ(atom->kind, Atom::Dimension); });
    for (auto [point, value] : llvm::enumerate(values))
      ASSERT_LE(std::abs(value), generator.evaluate(bound, point).asConstant())
          << expr.str(true);
  }
}

TEST(RandomExpr, IsLessWhereThatIsProved) {
  unsigned proved = 0;
  for (unsigned seed = 0; seed < seedCount; ++seed) {
    Generator generator(seed);
    Sample a = generator.draw(2), b = generator.draw(1);
    if (!provablyLess(a.expr, b.expr))
      continue;
    ++proved;
    for (auto [less, more] : llvm::zip_equal(a.values, b.values))
      ASSERT_LT(less, more) << "seed " << seed;
  }
  EXPECT_GT(proved, seedCount / 50);
}

TEST(RandomExpr, ReadsBackAsItPrints) {
  for (unsigned seed = 0; seed < seedCount; ++seed) {
    Generator generator(seed);
    auto [expr, values] = generator.draw(3);
    std::string printed = expr.str(/*withBounds=*/true);
    llvm::StringRef text = printed;
    std::optional<Expr> parsed = Expr::parse(text, generator.extents);
    ASSERT_TRUE(parsed && text.empty()) << printed;
    for (auto [point, value] : llvm::enumerate(values))
      ASSERT_EQ(generator.evaluate(*parsed, point).asConstant(), value)
          << printed;
  }
}

} // namespace
} // namespace atlas
