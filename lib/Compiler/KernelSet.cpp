//===- KernelSet.cpp - Which fusions share a kernel -----------------------===//

#include "lib/Compiler/KernelSet.h"

#include "lib/Analysis/SizeLimits.h"
#include "lib/Compiler/DimensionRoles.h"
#include "lib/Dialect/ControlOps.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace atlas {

KernelSet::KernelSet(const Variant &variant)
    : lastIsWide(!variant.target->isCpu() &&
                 DimensionRoles(variant.function.get()).anyIsOpen()) {}

/// `text`, with each of `dimensions` replaced by its position among them:
/// `seq[1:512] * 2` may become `$0 * 2`.
static std::string anonymize(StringRef text, ArrayRef<Expr> dimensions) {
  llvm::StringMap<size_t> positions;
  for (auto [position, dimension] : llvm::enumerate(dimensions))
    positions[dimension.str(/*withBounds=*/true)] = position;
  auto isInName = [](char c) {
    return llvm::isAlnum(c) || c == '_' || c == '.' || c == '%';
  };
  std::string result;
  while (!text.empty()) {
    StringRef word = text.take_while(isInName);
    auto found = positions.end();
    if (!word.empty() && text.drop_front(word.size()).starts_with("["))
      found = positions.find(text.take_front(text.find(']') + 1));
    if (found == positions.end()) {
      word = text.take_front(std::max<size_t>(word.size(), 1));
      result += word;
    } else {
      word = found->first();
      result += "$" + std::to_string(found->second);
    }
    text = text.drop_front(word.size());
  }
  return result;
}

const KernelSet::Kind &KernelSet::kindOf(FusionOp fusion) {
  unsigned number = numbering.numberOf(fusion);
  if (number == kinds.size()) {
    Shape dimensions = dimensionsOf(fusion);
    std::string code = anonymize(fingerprint(fusion), dimensions);
    kinds.push_back(
        {codes.try_emplace(code, codes.size()).first->second, dimensions});
  }
  return kinds[number];
}

KernelSet::Indices KernelSet::indicesOf(const Kind &kind,
                                        bool isGuarded) const {
  if (!lastIsWide || kind.dimensions.empty())
    return Indices::ByBounds;
  if (isGuarded)
    return Indices::Guarded;
  auto isOpen = [](const Expr &dimension) { return !dimension.maximum(); };
  return llvm::any_of(kind.dimensions, isOpen) ? Indices::Wide
                                               : Indices::ByBounds;
}

/// A kernel that was made for some sizes is right for any subset of them. A
/// guarded one may have room for only a few times its hints.
bool KernelSet::Kernel::serves(ArrayRef<Expr> others) const {
  return llvm::equal(dimensions, others, [&](const Expr &a, const Expr &b) {
    const Atom &own = *a.asAtom(), &other = *b.asAtom();
    return own.lowerBound <= other.lowerBound &&
           other.upperBound <= own.upperBound &&
           other.divisor % own.divisor == 0 &&
           !(isGuarded && own.isOpenDimension() && other.hint > own.hint);
  });
}

KernelSet::Code KernelSet::codeOf(FusionOp fusion) {
  const Kind &kind = kindOf(fusion);
  return {kind.code, indicesOf(kind, isGuarded(fusion))};
}

bool KernelSet::covers(FusionOp source, FusionOp other) {
  return Kernel{0, kindOf(source).dimensions, isGuarded(source)}.serves(
      kindOf(other).dimensions);
}

SmallVector<unsigned> KernelSet::add(func::FuncOp plan) {
  SmallVector<unsigned> numbers;
  for (FusionOp fusion : launchesOf(plan)) {
    const Kind &kind = kindOf(fusion);
    bool guarded = isGuarded(fusion);
    std::vector<Kernel> &alike =
        known[{{kind.code, indicesOf(kind, guarded)},
               fusion.getScheduleAttr().getAsOpaquePointer(),
               fusion.getScratchBytes(),
               fusion.getCounterBytes()}];
    auto found = llvm::find_if(alike, [&](const Kernel &kernel) {
      return kernel.serves(kind.dimensions);
    });
    if (found == alike.end()) {
      found = alike.emplace(found, sources.size(), kind.dimensions, guarded);
      sources.push_back(fusion);
    }
    numbers.push_back(found->number);
  }
  return numbers;
}

} // namespace atlas
