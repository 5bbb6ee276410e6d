//===- KernelName.cpp - A name for what a fusion computes -----------------===//

#include "lib/Codegen/KernelName.h"

#include "lib/Analysis/Contraction.h"
#include "lib/Analysis/StageGraph.h"
#include "lib/Codegen/Idioms.h"
#include "llvm/ADT/SmallPtrSet.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace atlas {
namespace {

/// A name that is too long loses its least important words.
enum class Importance : uint8_t { Arithmetic, Linear, Function, Main };

struct Word {
  std::string text;
  Importance importance;
  /// How many contractions it stands for.
  int contractions = 0;
};
using Words = SmallVector<Word>;

} // namespace

static Words wordsFor(ArrayRef<Operation *> ops);

static SmallVector<Operation *> opsIn(Region &region) {
  return llvm::to_vector(llvm::make_pointer_range(region.getOps()));
}

static std::string describeConv(ConvOp conv) {
  std::string text = isDepthwise(conv) ? "depthwise" : "conv";
  Shape filter = shapeOf(conv.getFilter());
  ArrayRef<Expr> window = ArrayRef(filter).drop_front().drop_back();
  if (window.size() == 1)
    return text + "1d";
  if (llvm::all_of(window, std::mem_fn(&Expr::isConstant)))
    for (llvm::ListSeparator times("x"); const Expr &extent : window)
      text += (StringRef(times) + Twine(extent.constantTerm())).str();
  return text;
}

/// Without a softmax, it is a back-to-back GEMM such as `matmul_gelu_matmul`.
static std::string describeAttention(AttentionOp op) {
  if (op.getSoftmax())
    return op.getCausalOffset() ? "causal_attention" : "attention";
  std::string between;
  for (const Word &word : wordsFor(opsIn(op.getScore())))
    if (word.importance >= Importance::Function)
      between = word.text + "_";
  return (op.getDistances() ? "distance_" : "matmul_") + between + "matmul";
}

static Word wordFor(Operation *op) {
  using enum Importance;
  std::string name = op->getName().stripDialect().str();
  return llvm::TypeSwitch<Operation *, Word>(op)
      .Case([&](MatmulOp) { return Word{name, Main, 1}; })
      .Case([](ConvOp conv) { return Word{describeConv(conv), Main, 1}; })
      .Case([](AttentionOp attention) {
        return Word{describeAttention(attention), Main, 1};
      })
      .Case([](ReduceOp reduce) {
        return Word{"reduce_" + stringifyEnum(reduce.getKind()).str(), Main};
      })
      .Case([](PoolOp pool) {
        return Word{stringifyEnum(pool.getKind()).str() + "_pool", Main};
      })
      .Case<CustomOp, CustomElementwiseOp>(
          [](auto custom) { return Word{custom.getCallee().str(), Main}; })
      .Case([](UnaryOp unary) {
        return Word{stringifyEnum(unary.getKind()).str(), Function};
      })
      .Case([](BinaryOp binary) {
        return Word{stringifyEnum(binary.getKind()).str(), Arithmetic};
      })
      .Default([&](Operation *) {
        return Word{name, ownsKernel(op)      ? Main
                          : isElementwise(op) ? Arithmetic
                                              : Function};
      });
}

static Word wordFor(const Idiom &idiom) {
  using enum Importance;
  if (llvm::any_of(idiom.ops, llvm::IsaPred<ReduceOp, PoolOp>))
    return {idiom.name.str(), Main};
  bool isLinear = idiom.name == "bias" || idiom.name.starts_with("scale");
  return {idiom.name.str(), isLinear ? Linear : Function};
}

/// A word for each idiom among `ops`, and for each other op that computes.
static Words wordsFor(ArrayRef<Operation *> ops) {
  // An idiom is matched from its last op.
  Words words;
  llvm::SmallPtrSet<Operation *, 16> named;
  for (Operation *op : llvm::reverse(ops)) {
    if (named.contains(op) || isTransparent(op) || op->getNumOperands() == 0 ||
        isa<YieldOp>(op))
      continue;
    std::optional<Idiom> idiom = matchIdiom(op->getResult(0));
    if (idiom)
      named.insert_range(idiom->ops);
    words.push_back(idiom ? wordFor(*idiom) : wordFor(op));
  }
  std::reverse(words.begin(), words.end());
  return words;
}

/// After a contraction, `add` is a skip connection. Before one, `scale` only
/// keeps an operand in range, or stands for a factor of the product.
static void nameByPosition(Words &words) {
  for (bool isEpilogue = false; Word &word : words) {
    if (isEpilogue && word.text == "add")
      word = {"residual", Importance::Linear};
    isEpilogue |= word.contractions > 0;
  }
  for (size_t next = words.size(); next > 1; --next)
    if (words[next - 1].contractions > 0 && words[next - 2].text == "scale")
      words.erase(words.begin() + next - 2);
}

/// Keeps the first of equal words, and then as many as make a short name.
static Words shorten(const Words &all) {
  constexpr size_t maxWords = 4;
  Words words;
  for (const Word &word : all) {
    Word *same = llvm::find_if(
        words, [&](const Word &seen) { return seen.text == word.text; });
    if (same == words.end())
      words.push_back(word);
    else
      same->contractions += word.contractions;
  }
  using enum Importance;
  for (Importance least : {Arithmetic, Linear, Function})
    if (words.size() > maxWords)
      llvm::erase_if(
          words, [&](const Word &word) { return word.importance == least; });
  words.truncate(std::min(words.size(), maxWords));
  return words;
}

static std::string describeStages(ArrayRef<Stage> stages) {
  SmallVector<Operation *> ops;
  for (Stage stage : stages)
    ops.append(opsIn(stage->getRegion(0)));
  Words words = wordsFor(ops);
  if (words.empty())
    return llvm::any_of(ops, llvm::IsaPred<TransposeOp>) ? "transpose"
           : llvm::any_of(ops, llvm::IsaPred<CastOp>)    ? "cast"
                                                         : "copy";
  nameByPosition(words);
  SmallVector<std::string> texts;
  for (const Word &word : shorten(words))
    texts.push_back(word.contractions > 1
                        ? word.text + "_x" + std::to_string(word.contractions)
                        : word.text);
  return texts.empty() ? "elementwise" : llvm::join(texts, "_");
}

std::string describeFusion(FusionOp fusion) {
  if (holdsAssertions(fusion))
    return "assertions";
  StageGraph graph(fusion);
  if (graph.stages().size() > 1 && graph.edges().empty())
    return "grouped_" + describeStages(graph.stages().front());
  return describeStages(graph.stages());
}

} // namespace atlas
