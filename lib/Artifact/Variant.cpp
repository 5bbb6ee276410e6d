//===- Variant.cpp - A model compiled for one target ----------------------===//

#include "lib/Artifact/Variant.h"

#include "llvm/ADT/StringMap.h"

#include <numeric>

using namespace mlir;

namespace atlas {

KernelInterface Variant::interfaceFor(FusionOp fusion, size_t number) const {
  KernelInterface interface = kernel(number);
  // After its tensors, a kernel takes its own fusion's dimensions.
  ArrayRef<KernelArgument> own =
      ArrayRef<KernelArgument>(interface.arguments)
          .drop_front(fusion.getNumOperands() + fusion.getNumResults());
  if (own.empty())
    return interface;
  Shape dimensions = dimensionsOf(fusion);
  llvm::StringMap<Expr> renamed;
  for (auto [dimension, argument] : llvm::zip_first(dimensions, own))
    if (const Atom *atom = std::get<SizeArgument>(argument).value.asAtom();
        atom->name != dimension.asAtom()->name)
      renamed[atom->name] = dimension;
  if (renamed.empty())
    return interface;

  auto rename = [&](Expr &size) {
    size = size.substitute([&](const Atom &atom) -> std::optional<Expr> {
      auto found = renamed.find(atom.name);
      if (found == renamed.end())
        return std::nullopt;
      return found->second;
    });
  };
  llvm::for_each(interface.grid, rename);
  for (SizeLimit &guard : interface.guards)
    rename(guard.size);
  for (KernelArgument &argument : interface.arguments) {
    if (auto *size = std::get_if<SizeArgument>(&argument)) {
      rename(size->value);
    } else if (auto *map = std::get_if<TensorMapArgument>(&argument)) {
      rename(map->byteOffset);
      llvm::for_each(map->extents, rename);
      llvm::for_each(map->byteStrides, rename);
    }
  }
  return interface;
}

std::vector<SizeLimit> Variant::guardsOf(func::FuncOp plan,
                                         ArrayRef<unsigned> kernels,
                                         const SizeRange &range) const {
  // Of those that differ only in a factor, the tightest will do.
  std::map<Expr, int64_t, Expr::Order> tightest;
  auto add = [&](const SizeLimit &guard) {
    int64_t factor = guard.size.constantTerm();
    for (const Term &term : guard.size.terms())
      factor = std::gcd(factor, term.coefficient);
    factor = std::max<int64_t>(factor, 1);
    int64_t limit = guard.limit / factor;
    int64_t &known =
        tightest.try_emplace(floorDiv(guard.size, factor), limit).first->second;
    known = std::min(known, limit);
  };
  if (range.work)
    add(*range.work);
  for (auto [fusion, number] :
       llvm::zip_equal(plan.getOps<FusionOp>(), kernels))
    if (!kernel(number).guards.empty())
      for (const SizeLimit &guard : interfaceFor(fusion, number).guards)
        add(guard);

  std::vector<SizeLimit> guards;
  guards.reserve(tightest.size());
  for (const auto &[size, limit] : tightest)
    guards.push_back({size, limit});
  return guards;
}

} // namespace atlas
