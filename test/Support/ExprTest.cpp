//===- ExprTest.cpp - The forms that expressions simplify to --------------===//

#include "lib/Support/Expr.h"

#include <gtest/gtest.h>

#include <limits>

namespace atlas {
namespace {

/// The simplified form of `text`, over d0 < n, d1 < 768 and d2 < 4.
std::string simplified(llvm::StringRef text) {
  std::optional<Expr> parsed =
      Expr::parse(text, {Expr::dimension("n", 1, 32), 768, 4});
  return parsed && text.empty() ? parsed->str() : "no expression";
}

TEST(Expr, PolynomialsAreCanonical) {
  EXPECT_EQ(simplified("(d1 + 1) * (d1 - 1)"), "d1 * d1 - 1");
  EXPECT_EQ(simplified("d2 * d1 - d1 * d2"), "0");
  EXPECT_EQ(simplified("3 - d2 + 2 * (d1 + d2)"), "d1 * 2 + d2 + 3");
  EXPECT_EQ(simplified("m[5:5] * 2"), "10");
}

TEST(Expr, AnOperandThatRepeatsIsAbsorbed) {
  EXPECT_EQ(simplified("max(max(max(d0, d1), d2), d0)"),
            simplified("max(max(d0, d1), d2)"));
  EXPECT_EQ(simplified("min(d1, min(d2, min(d0, d1)))"),
            simplified("min(d2, min(d0, d1))"));
  EXPECT_EQ(simplified("max(d2, min(d0, d1))"), "max(d2, min(d0, d1))");
}

TEST(Expr, DivisionRoundsDown) {
  EXPECT_EQ(floorDiv(-7, 2), -4);
  EXPECT_EQ(ceilDiv(-7, 2), -3);
  EXPECT_EQ(mod(-7, 2), 1);
}

TEST(Expr, BoundsRemoveDivisions) {
  EXPECT_EQ(simplified("floordiv(d0 * 768 + d1, 768)"), "d0");
  EXPECT_EQ(simplified("mod(d0 * 768 + d1, 768)"), "d1");
  EXPECT_EQ(simplified("floordiv(d1 * 4 + d2, 8)"), "floordiv(d1, 2)");
  EXPECT_EQ(simplified("floordiv(d1 * n[1:32] + d0, n[1:32])"), "d1");
  EXPECT_EQ(simplified("floordiv(d2 - 4, 4)"), "-1");
  EXPECT_EQ(simplified("floordiv(d2 + 1, 4)"), "floordiv(d2 + 1, 4)");
}

TEST(Expr, NestedDivisionsMerge) {
  EXPECT_EQ(simplified("floordiv(floordiv(d1, 4), 8)"), "floordiv(d1, 32)");
  EXPECT_EQ(simplified("mod(mod(d1, 32), 8)"), "mod(d1, 8)");
  EXPECT_EQ(simplified("mod(mod(d1, 12), 8)"), "mod(mod(d1, 12), 8)");
  EXPECT_EQ(simplified("floordiv(d1, 64) * 64 + mod(d1, 64)"), "d1");
}

TEST(Expr, ShuffledDigitsKeepTightBounds) {
  Expr channel = Expr::index(0, 232);
  for (int shuffles = 0; shuffles < 8; ++shuffles) {
    channel = mod(channel, 2) * 116 + floorDiv(channel, 2);
    EXPECT_EQ(channel.lowerBound(), 0);
    EXPECT_EQ(channel.upperBound(), 231);
  }
}

TEST(Expr, BoundsDecideMinAndMax) {
  EXPECT_EQ(simplified("min(d0, n[1:32])"), "d0");
  EXPECT_EQ(simplified("max(d2 - 3, 0)"), "0");
  EXPECT_EQ(simplified("min(d1, d2) - min(d2, d1)"), "0");
}

TEST(Expr, ReshapesCancel) {
  Shape shape{Expr::dimension("batch", 1, 8), Expr::dimension("seq", 1, 512),
              12, 64};
  Index index = identityIndex(shape);
  EXPECT_TRUE(delinearize(linearize(index, shape), shape) == index);
  Expr offset = Expr::index(0, product(shape));
  EXPECT_EQ(linearize(delinearize(offset, shape), shape).str(), "d0");
}

TEST(Expr, ProvesOnlyWhatAlwaysHolds) {
  Expr n = Expr::dimension("n", 1, 32), row = Expr::index(0, n);
  EXPECT_TRUE(provablyLess(row, n));
  EXPECT_FALSE(provablyLess(row + 1, n));
  EXPECT_TRUE(provablyAtMost(row + 1, n));
  EXPECT_TRUE((n * 24 + 8).isMultipleOf(8));
  EXPECT_FALSE((n * 24 + 4).isMultipleOf(8));
}

TEST(Expr, BoundsSaturate) {
  Expr large = Expr::dimension("large", 0, int64_t(1) << 40);
  EXPECT_EQ((large * large).upperBound(), std::numeric_limits<int64_t>::max());
  EXPECT_EQ((-large * large).lowerBound(), std::numeric_limits<int64_t>::min());
}

TEST(Expr, FindsStrides) {
  Expr n = Expr::dimension("n", 1, 32);
  Expr row = Expr::index(0, 8), column = Expr::index(1, n);
  EXPECT_EQ((row * n * 2 + column).strideOf(row), n * 2);
  EXPECT_EQ(column.strideOf(row), 0);
  EXPECT_FALSE(floorDiv(row, 2).strideOf(row));
  EXPECT_FALSE((row * row).strideOf(row));
}

TEST(Expr, DividesExactly) {
  Expr n = Expr::dimension("n", 1, 32);
  EXPECT_EQ(exactDiv((n + 1) * 12, n + 1), 12);
  EXPECT_FALSE(exactDiv(n * 12 + 1, n));
  EXPECT_FALSE(exactDiv(n, 0));
}

TEST(Expr, UsesADimensionsDivisor) {
  Expr n = Expr::dimension("n", 32, 512, /*divisor=*/32);
  EXPECT_TRUE((n * 3 + 16).isMultipleOf(16));
  EXPECT_TRUE((n * 3).isMultipleOf(96));
  EXPECT_FALSE(n.isMultipleOf(64));
  EXPECT_TRUE(floorDiv(n, 8).isMultipleOf(4));
  EXPECT_FALSE(floorDiv(n, 8).isMultipleOf(8));
  EXPECT_EQ(mod(n + 3, 8), 3);
  EXPECT_EQ(ceilDiv(n, 8) * 16, n * 2);
  EXPECT_NE(floorDiv(n, 64) * 64, n);
  EXPECT_EQ(limitDimension(*n.asAtom(), 100).upperBound(), 96);
}

TEST(Expr, HintsLeaveTheBoundsAlone) {
  Expr plain = Expr::dimension("n", 1, 512);
  Expr hinted = Expr::dimension("n", 1, 512, /*divisor=*/1, /*hint=*/8);
  EXPECT_EQ((plain * 3).hint(), 1536);
  EXPECT_EQ((hinted * 3).hint(), 24);
  EXPECT_EQ((hinted * 3).upperBound(), 1536);
  EXPECT_EQ(Expr::index(0, hinted).hint(), 7);
  EXPECT_FALSE(provablyAtMost(hinted, 8));
  EXPECT_EQ(floorDiv(hinted, 16).hint(), 1);
  EXPECT_EQ((floorDiv(hinted + 3, 2) * hinted * plain + 1).hint(), 20481);
  // Where a size falls as the dimension grows, its least value counts.
  EXPECT_EQ((600 - hinted).hint(), 599);
  EXPECT_EQ(limitDimension(*hinted.asAtom(), 4).hint(), 4);
}

TEST(Expr, PrintsDivisorsAndHints) {
  for (llvm::StringRef printed :
       {"n[1:9]", "n[1:9@4]", "n[0:64:8]", "n[8:64:8@16]"}) {
    llvm::StringRef text = printed;
    EXPECT_EQ(Expr::parse(text).value_or(0).str(/*withBounds=*/true), printed);
  }
}

TEST(Expr, AnyNameSurvivesPrinting) {
  for (const char *name :
       {"past length + 1", "0", "d0", "mod", "%41", "größe"}) {
    Expr dimension = Expr::dimension(name, 0, 9);
    std::string printed = dimension.str(/*withBounds=*/true);
    llvm::StringRef text = printed;
    EXPECT_EQ(Expr::parse(text), dimension) << printed;
  }
}

TEST(Expr, RefusesMalformedText) {
  for (const char *text :
       {"", "n", "d3", "n[4:2]", "n[-1:2]", "1 +", "(1", "mod(1)", "n[1:8:0]",
        "n[1:8:4]", "n[1:8@9]", "99999999999999999999"})
    EXPECT_EQ(simplified(text), "no expression") << text;
  EXPECT_EQ(simplified(std::string(100000, '(')), "no expression");
}

TEST(Expr, OpenDimensionsHaveNoMaximum) {
  Expr n = Expr::dimension("n", 1, unbounded), k = Expr::dimension("k", 0, 9);
  EXPECT_EQ(n.hint(), 512);
  for (const Expr &open : {n, n * n * n, floorDiv(n, 1 << 30), max(n, k)})
    EXPECT_EQ(open.maximum(), std::nullopt) << open.str();
  EXPECT_EQ(min(n, 100).maximum(), 100);
  EXPECT_EQ(mod(n, 4).maximum(), 3);
  EXPECT_EQ((k - n).maximum(), 8);
}

TEST(Expr, OpenDimensionsReadBack) {
  for (llvm::StringRef printed : {"n[1:@32]", "n[3::3@513]"}) {
    llvm::StringRef text = printed;
    Expr parsed = Expr::parse(text).value_or(0);
    EXPECT_EQ(parsed.maximum(), std::nullopt);
    EXPECT_EQ(parsed.str(/*withBounds=*/true), printed);
  }
}

} // namespace
} // namespace atlas
