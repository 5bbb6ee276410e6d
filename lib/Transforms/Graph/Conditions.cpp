//===- Conditions.cpp - What a rewrite needs of parameters ----------------===//

#include "lib/Transforms/Graph/Conditions.h"

#include "lib/Analysis/Preparation.h"
#include "lib/Dialect/Constants.h"
#include "lib/Transforms/Evaluator.h"
#include "runtime/support/File.h"

#include <deque>

using namespace mlir;

namespace atlas {

/// Every parameter behind the conditions has a first value. `outcomes` gets a
/// byte for each.
static LogicalResult evaluate(Preparation &preparation,
                              ArrayRef<Value> conditions,
                              MutableArrayRef<char> outcomes) {
  OwningOpRef<func::FuncOp> function = preparation.functionOf(conditions);
  std::deque<ConstantData> held;
  std::vector<std::shared_ptr<const rt::Mapping>> read;
  SmallVector<ArrayRef<char>> arguments;
  for (ParameterOp parameter : function->getOps<ParameterOp>()) {
    if (ElementsAttr value = parameter.getValueAttr()) {
      arguments.push_back(held.emplace_back(dataOf(value)).bytes());
      continue;
    }
    if (!read.emplace_back(preparation.readValue(parameter)))
      return failure();
    std::string_view bytes = rt::asText(read.back()->bytes());
    arguments.emplace_back(bytes.data(), bytes.size());
  }
  makeParametersArguments(*function);
  SmallVector<MutableArrayRef<char>> results(outcomes.begin(), outcomes.end());
  return preparation.getDialect()
      ->getRegisteredInterface<Evaluator>()
      ->evaluate(*function, arguments, results);
}

FailureOr<SmallVector<Verdict>> judgeFirstValues(ArrayRef<Value> conditions) {
  // Weights that stay in a file are read a part at a time.
  constexpr int64_t maxReadBytes = 128 << 20;
  SmallVector<Verdict> verdicts(conditions.size(), Verdict::Unknown);
  for (size_t next = 0; next < conditions.size();) {
    Preparation &preparation = Preparation::of(conditions[next].getContext());
    SmallVector<Value> batch;
    SmallVector<size_t> positions;
    for (int64_t bytes = 0; next < conditions.size() && bytes < maxReadBytes;
         ++next) {
      int64_t absent = 0;
      for (ParameterOp source : preparation.sourcesOf(conditions[next]))
        absent += source.getValue() ? 0 : byteCount(source).upperBound() + 1;
      if (absent > 0 && !preparation.readValue)
        continue;
      bytes += absent;
      batch.push_back(conditions[next]);
      positions.push_back(next);
    }
    SmallVector<char> outcomes(batch.size());
    if (!batch.empty() && failed(evaluate(preparation, batch, outcomes)))
      return failure();
    for (auto [position, outcome] : llvm::zip_equal(positions, outcomes))
      verdicts[position] = outcome ? Verdict::Holds : Verdict::Fails;
  }
  return verdicts;
}

} // namespace atlas
