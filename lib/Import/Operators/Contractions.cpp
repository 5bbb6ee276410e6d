//===- Contractions.cpp - Matrix products, Det and Einsum-----------------===//

#include "lib/Frontend/Control.h"
#include "lib/Import/Operators/Operators.h"

namespace atlas::importer {

static Tensor multiply(const Tensor &lhs, const Tensor &rhs) {
  std::optional<Tensor> quantized = quantizedProduct(lhs, rhs);
  return quantized ? *quantized : matmul(lhs, rhs);
}

static Results matrixProduct(const Node &node) {
  return multiply(node.input(0), node.input(1));
}

static Tensor scaled(const Tensor &x, double factor) {
  if (factor == 1)
    return x;
  Tensor wide =
      x.isFloat() ? x.upcast() : x.cast(x.graph().builder.getF64Type());
  return (wide * factor).convert(x.element());
}

Tensor gemmOperand(const Node &node, size_t index, llvm::StringRef transposed) {
  Tensor x = node.input(index);
  require(x.rank() == 2, "its input {0} must be a matrix, not {1}", index,
          toString(x.shape()));
  return node.integer(transposed) ? x.transpose({1, 0}) : x;
}

static Results gemm(const Node &node) {
  Tensor a = gemmOperand(node, 0, "transA"), b = gemmOperand(node, 1, "transB");
  Tensor y = scaled(multiply(a, b), node.real("alpha"));
  std::optional<Tensor> c = node.optionalInput(2);
  if (!c || node.real("beta") == 0)
    return y;
  return y + scaled(*c, node.real("beta")).broadcastTo(y.shape());
}

namespace {
/// Gaussian elimination of [count, n, n]. Rows stay where they are: each pivot
/// is the largest entry among those that are left.
///
/// Eliminating a column subtracts an outer product from the matrix. Those are
/// put off, so that one pass over the matrix serves several columns.
struct Elimination {
  Tensor matrices, isLeft, determinant;
  /// The outer products' factors, [count, n], and rows, [count, 1, n].
  llvm::SmallVector<std::pair<Tensor, Tensor>> pending = {};

  /// A column beyond the last changes nothing.
  void eliminate(const Tensor &k);
  Tensors finish() const;
};
} // namespace

void Elimination::eliminate(const Tensor &k) {
  Expr n = matrices.extent(2);
  Tensor each = k.graph().iota(matrices.extent(0)).along(0, 2),
         rows = k.graph().iota(n), place = k.atMost(n - 1);
  Tensor column = matrices.gather(place, 2);
  for (const auto &[factors, row] : pending)
    column = column - factors * row.gather(place, 2);
  column = column.stored();

  Tensor chosen = argExtreme(column.apply(UnaryKind::Abs).where(isLeft, -1),
                             ReduceKind::Max, 1, /*last=*/false);
  Tensor pivot = gatherAt(column, {each, chosen});
  Tensor pivotRow = gatherAt(matrices, {each, chosen});
  for (const auto &[factors, row] : pending)
    pivotRow = pivotRow - gatherAt(factors, {each, chosen}).unsqueeze(2) * row;
  pending.emplace_back((column / pivot)
                           .where(isLeft & pivot.compare(CompareKind::Ne, 0), 0)
                           .stored(),
                       pivotRow.stored());

  // Moving the pivot's row ahead of the others would change the sign for each.
  Tensor passed = (isLeft & (rows < chosen))
                      .cast(rows.element())
                      .reduce(ReduceKind::Sum, {1});
  determinant =
      determinant * pivot.where((passed & 1).equals(0), -pivot).where(k < n, 1);
  isLeft = isLeft & rows.compare(CompareKind::Ne, chosen);
}

Tensors Elimination::finish() const {
  Tensor rest = matrices;
  for (const auto &[factors, row] : pending)
    rest = rest - factors.unsqueeze(2) * row;
  return {rest, isLeft, determinant};
}

static Results determinant(const Node &node) {
  Tensor x = node.input(0).upcast();
  Expr n = x.extent(-1);
  Shape shape = x.shape();
  shape[x.axis(-2)] = n;
  x = conform(x, shape, "its matrices {0} are not square", toString(x.shape()));
  shape.pop_back_n(2);
  Graph &graph = node.graph;
  Expr count = product(shape);

  constexpr int64_t maxColumns = 4;
  int64_t columns = std::clamp<int64_t>(n.upperBound(), 1, maxColumns);
  auto pass = [&](const Tensor &number, const Tensors &state) {
    Elimination elimination{state[0], state[1], state[2]};
    for (int64_t column : range(0, columns))
      elimination.eliminate(number * columns + column);
    return elimination.finish();
  };
  Tensors start{
      x.reshape({count, n, n}),
      graph.scalar(graph.builder.getI1Type(), 1).broadcastTo({count, n}),
      x.like(1).broadcastTo({count, 1})};
  return repeat(graph, ceilDiv(n, columns), start, pass)[2]
      .reshape(shape)
      .convert(node.input(0).element());
}

//===----------------------------------------------------------------------===//
// Einsum
//===----------------------------------------------------------------------===//

namespace {
/// A tensor with a label for each axis. The axes that an ellipsis stands for
/// have labels that are no letters: 1 for the last, 2 for the one before, and
/// so on.
struct Labelled {
  Tensor tensor;
  std::string labels;

  bool has(char label) const { return llvm::is_contained(labels, label); }
  int64_t axis(char label) const {
    return static_cast<int64_t>(labels.find(label));
  }
  Shape extents(llvm::StringRef of) const {
    return llvm::map_to_vector<4>(
        of, [&](char c) { return tensor.extent(axis(c)); });
  }
  Tensor arranged(llvm::StringRef order) const {
    return tensor.transpose(
        llvm::map_to_vector(order, [&](char c) { return axis(c); }));
  }
};
} // namespace

static std::string expandEllipsis(llvm::StringRef term, int64_t count) {
  auto [before, after] = term.split("...");
  require(llvm::all_of(before.str() + after.str(), llvm::isAlpha),
          "its equation has the invalid term '{0}'", term);
  std::string labels = before.str();
  if (term.contains("..."))
    llvm::append_range(labels, llvm::reverse(range(1, count + 1)));
  return labels + after.str();
}

/// Takes the diagonal for each label that is repeated.
static Labelled takeDiagonals(Labelled x) {
  for (size_t first = 0; first < x.labels.size();) {
    char label = x.labels[first];
    size_t second = x.labels.find(label, first + 1);
    if (second == std::string::npos) {
      ++first;
      continue;
    }
    Integers order = range(0, x.tensor.rank());
    order.erase(order.begin() + second);
    order.insert(order.begin() + first + 1, static_cast<int64_t>(second));
    Tensor adjacent = x.tensor.transpose(order);
    Shape shape = adjacent.shape();
    Expr n = shape[first + 1] = shape[first];
    adjacent =
        conform(adjacent, shape, "the label '{0}' has two extents", label);
    *shape.erase(shape.begin() + first) = n * n;
    x.tensor = adjacent.reshape(shape).gather(
        x.tensor.graph().iota(n) * (n + 1), static_cast<int64_t>(first));
    x.labels.erase(second, 1);
  }
  return x;
}

/// Sums over each label that isn't `needed`.
static Labelled sumOthers(const Labelled &x, llvm::StringRef needed) {
  std::string kept;
  Integers axes;
  for (char label : x.labels) {
    if (needed.contains(label))
      kept += label;
    else
      axes.push_back(x.axis(label));
  }
  return {x.tensor.reduce(ReduceKind::Sum, axes).squeeze(axes), kept};
}

/// `x`, broadcast with `other` along the labels that they share.
static Labelled stretched(const Labelled &x, const Labelled &other) {
  Broadcasting &broadcasting = x.tensor.graph().broadcasting;
  Shape shape = x.tensor.shape();
  for (auto [label, extent] : llvm::zip(x.labels, shape))
    if (other.has(label)) {
      Expr theirs = other.tensor.extent(other.axis(label));
      require(mayBeEqual(extent, theirs) || mayBeEqual(extent, {1}) ||
                  mayBeEqual(theirs, {1}),
              "its inputs' extents {0} and {1} differ where their labels agree",
              toString(x.tensor.shape()), toString(other.tensor.shape()));
      extent = broadcasting.commonShape(theirs, extent).front();
    }
  return {x.tensor.broadcastTo(shape), x.labels};
}

/// One matmul, which keeps the labels that are `needed` later.
static Labelled contract(Labelled a, Labelled b, const std::string &needed) {
  a = stretched(sumOthers(a, needed + b.labels), b);
  b = stretched(sumOthers(b, needed + a.labels), a);
  std::string batch, rows, inner, columns;
  for (char label : a.labels)
    (!b.has(label)                       ? rows
     : llvm::is_contained(needed, label) ? batch
                                         : inner) += label;
  for (char label : b.labels)
    if (!a.has(label))
      columns += label;

  auto matrices = [&](const Labelled &x, const std::string &m,
                      const std::string &n) {
    Shape shape = x.extents(batch);
    shape.append({product(x.extents(m)), product(x.extents(n))});
    return x.arranged(batch + m + n).reshape(shape);
  };
  Tensor left = matrices(a, rows, inner), right = matrices(b, inner, columns);
  Shape shape = a.extents(batch + rows);
  shape.append(b.extents(columns));
  Tensor result = inner.empty() ? left * right : matmul(left, right);
  return {result.reshape(shape), batch + rows + columns};
}

/// With no arrow: the ellipsis, then the labels that occur once, in order.
static std::string implicitOutput(llvm::StringRef inputs) {
  std::string labels;
  for (char label : inputs)
    if (llvm::isAlpha(label) && inputs.count(label) == 1)
      labels += label;
  llvm::sort(labels);
  return "..." + labels;
}

static Results einsum(const Node &node) {
  std::string equation = node.text("equation").str();
  llvm::erase(equation, ' ');
  auto [left, right] = llvm::StringRef(equation).split("->");
  auto terms = llvm::to_vector(llvm::split(left, ','));
  terms.resize(std::max<size_t>(terms.size(), 1));
  require(terms.size() == node.inputs().size(),
          "its equation has {0} terms for {1} inputs", terms.size(),
          node.inputs().size());

  llvm::SmallVector<Labelled> operands;
  int64_t widest = 0;
  for (auto [term, x] : llvm::zip(terms, node.inputs())) {
    int64_t unnamed = x.rank() - llvm::count_if(term, llvm::isAlpha);
    std::string labels = expandEllipsis(term, unnamed);
    require(std::ssize(labels) == x.rank(), "the term '{0}' does not fit {1}",
            term, toString(x.shape()));
    operands.push_back(takeDiagonals({x, labels}));
    widest = std::max(widest, unnamed);
  }
  std::string output = expandEllipsis(
      left.size() == equation.size() ? implicitOutput(left) : right.str(),
      widest);

  Labelled total = operands.front();
  for (size_t i = 1; i < operands.size(); ++i) {
    std::string needed = output;
    for (const Labelled &later : llvm::drop_begin(operands, i + 1))
      needed += later.labels;
    total = contract(total, operands[i], needed);
  }
  total = sumOthers(total, output);
  require(std::ranges::is_permutation(total.labels, output),
          "its output '{0}' repeats a label, or has one that no input has",
          right);
  return total.arranged(output);
}

OperatorTable contractionOperators() {
  return {{"Det", determinant},
          {"Einsum", einsum},
          {"Gemm", gemm},
          {"MatMul", matrixProduct}};
}

} // namespace atlas::importer
