//===- Assumptions.cpp - What a model leaves unsaid of its dimensions -----===//

#include "lib/Import/Assumptions.h"

using llvm::ArrayRef;

namespace atlas::importer {

ImportOptions Assumption::appliedTo(ImportOptions options) const {
  if (const auto *range = std::get_if<DimensionRange>(&value))
    options.dimensions[name] = *range;
  else
    options.formulas[name] = std::get<Expr>(value);
  return options;
}

mlir::Diagnostic Assumption::warning(mlir::Location node) const {
  const auto *range = std::get_if<DimensionRange>(&value);
  mlir::Diagnostic warning(node, mlir::DiagnosticSeverity::Warning);
  warning << "assuming that the dimension '" + name + "' ";
  if (range)
    warning << "is from " << range->min << " to " << range->max;
  else
    warning << "equals " + std::get<Expr>(value).str();
  warning << ", as this node needs";
  return warning;
}

static bool mentions(const Expr &size,
                     llvm::function_ref<bool(const std::string &)> isWanted) {
  bool found = false;
  size.forEachVariable(
      [&](const AtomRef &atom) { found |= isWanted(atom->name); });
  return found;
}

/// The range of `extent` without 0 and 1, if that makes `difference` zero.
static std::optional<DimensionRange> rangeAboveOne(const Expr &extent,
                                                   const Expr &difference) {
  const Atom *atom = extent.asAtom();
  if (!atom || atom->kind != Atom::Dimension || atom->lowerBound > 1 ||
      atom->upperBound <= 2 ||
      difference.substitute(
          extent, Expr::dimension(atom->name, 2, atom->upperBound)) != 0)
    return std::nullopt;
  return DimensionRange{2, atom->upperBound};
}

std::vector<Assumption> guessAssumptions(const Mismatches &mismatches,
                                         const NamedExtents &extents,
                                         const ImportOptions &options) {
  auto isUndeclared = [&](const std::string &name) {
    return !llvm::is_contained(llvm::make_first_range(extents), name);
  };
  std::vector<Assumption> guesses;
  auto guess = [&](const std::string &name, const Expr &extent,
                   const Expr &other) {
    if (mentions(other, isUndeclared))
      return;
    auto given = options.dimensions.find(name);
    if (given != options.dimensions.end() &&
        (other.upperBound() < given->second.min ||
         other.lowerBound() > given->second.max))
      return;
    if (!mentions(other, [&](const std::string &used) { return used == name; }))
      guesses.push_back({name, other});
    else if (given == options.dimensions.end() &&
             other.upperBound() < extent.upperBound() &&
             other.upperBound() >= extent.lowerBound())
      guesses.push_back(
          {name, DimensionRange{extent.lowerBound(), other.upperBound()}});
  };
  for (const auto &[a, b] : mismatches)
    for (const auto &[name, extent] : llvm::reverse(extents)) {
      if (options.formulas.contains(name))
        continue;
      if (extent == a || extent == b)
        guess(name, extent, extent == a ? b : a);
      else if (std::optional range = rangeAboveOne(extent, a - b);
               range && !options.dimensions.contains(name))
        guesses.push_back({name, *range});
    }

  // Prefer to keep what the user bounded, and to equate a dimension with others
  // rather than fix it.
  std::ranges::stable_sort(guesses, {}, [&](const Assumption &assumption) {
    const auto *formula = std::get_if<Expr>(&assumption.value);
    return std::pair(formula && formula->isConstant(),
                     options.dimensions.contains(assumption.name));
  });
  return guesses;
}

std::optional<Assumption> assumeInRange(const IndexCheck &check,
                                        const ImportOptions &options) {
  ArrayRef<Term> terms = check.index.terms();
  if (!check.extent.isConstant() || terms.size() != 1 ||
      terms[0].coefficient < 0 || terms[0].factors.size() != 1)
    return std::nullopt;
  const Atom &dimension = *terms[0].factors[0];
  int64_t maxValue = floorDiv(check.extent - 1 - check.index.constantTerm(),
                              terms[0].coefficient)
                         .constantTerm();
  if (dimension.kind != Atom::Dimension ||
      options.dimensions.contains(dimension.name) ||
      maxValue < dimension.lowerBound || maxValue >= dimension.upperBound)
    return std::nullopt;
  return Assumption{dimension.name,
                    DimensionRange{dimension.lowerBound, maxValue}};
}

} // namespace atlas::importer
