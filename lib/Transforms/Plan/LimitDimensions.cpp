//===- LimitDimensions.cpp - Lowers the bounds of named dimensions --------===//

#include "lib/Transforms/Rewriting.h"

#include "llvm/ADT/StringMap.h"

using namespace mlir;

namespace atlas {

#define GEN_PASS_DEF_LIMITDIMENSIONSPASS
#include "lib/Transforms/Passes.h.inc"

namespace {
struct Limit {
  int64_t max = unbounded;
  std::optional<int64_t> hint;
};

class Limiter {
public:
  explicit Limiter(const llvm::StringMap<Limit> &limits) : limits(limits) {}
  LogicalResult run(func::FuncOp function);

private:
  Shape limit(ArrayRef<Expr> sizes) const;

  const llvm::StringMap<Limit> &limits;
};

struct LimitDimensionsPass
    : impl::LimitDimensionsPassBase<LimitDimensionsPass> {
  using LimitDimensionsPassBase::LimitDimensionsPassBase;

  void runOnOperation() override {
    llvm::StringMap<Limit> parsed;
    for (StringRef entry : limits) {
      auto [name, value] = entry.rsplit('=');
      Limit &limit = parsed[name];
      bool isHint = value.consume_front("@");
      if (value.getAsInteger(10, isHint ? limit.hint.emplace() : limit.max)) {
        getOperation().emitError("'")
            << entry << "' is not of the form NAME=8 or NAME=@8";
        return signalPassFailure();
      }
    }
    if (failed(Limiter(parsed).run(getOperation())))
      signalPassFailure();
  }
};
} // namespace

Shape Limiter::limit(ArrayRef<Expr> sizes) const {
  auto replace = [&](const Atom &atom) -> std::optional<Expr> {
    auto found = limits.find(atom.name);
    if (atom.kind != Atom::Dimension || found == limits.end())
      return std::nullopt;
    Atom hinted = atom;
    hinted.hint = found->second.hint.value_or(atom.hint);
    return limitDimension(hinted, found->second.max);
  };
  return llvm::map_to_vector<4>(
      sizes, [&](const Expr &size) { return size.substitute(replace); });
}

LogicalResult Limiter::run(func::FuncOp function) {
  if (!function.getOps<FusionOp>().empty())
    return function.emitError("dimensions must be limited before fusion");
  bool isTooSmall = false;
  AttrTypeReplacer replacer;
  replacer.addReplacement([&](SizesAttr sizes) {
    return SizesAttr::get(sizes.getContext(), limit(sizes.getValues()));
  });
  replacer.addReplacement([&](RankedTensorType type) {
    Shape shape = limit(shapeOf(type));
    isTooSmall |= llvm::any_of(
        shape, [](const Expr &extent) { return extent.upperBound() < 0; });
    return std::pair<Type, WalkResult>(
        isTooSmall ? type : tensorType(shape, type.getElementType()),
        WalkResult::skip());
  });
  // Weights have fixed shapes, and are not worth walking.
  replacer.addReplacement([](ElementsAttr weights) {
    return std::pair<Attribute, WalkResult>(weights, WalkResult::skip());
  });
  replacer.recursivelyReplaceElementsIn(function, /*replaceAttrs=*/true,
                                        /*replaceLocs=*/false,
                                        /*replaceTypes=*/true);
  if (isTooSmall)
    return function.emitError("the model takes no inputs that small");
  return success();
}

} // namespace atlas
