//===- Operators.cpp - The table of ONNX's operators ----------------------===//

#include "lib/Import/Operators/Operators.h"

namespace atlas::importer {

static OperatorTable allOperators() {
  OperatorTable table;
  for (auto family :
       {activationOperators,  attentionOperators,      bitOperators,
        constantOperators,    contractionOperators,    detectionOperators,
        elementwiseOperators, fusedOperators,          gridSampleOperators,
        indexingOperators,    integerProductOperators, lossOperators,
        nGramOperators,       normalizationOperators,  quantizationOperators,
        randomOperators,      recurrentOperators,      reductionOperators,
        resizeOperators,      scatterOperators,        sequenceOperators,
        shapeOperators,       signalOperators,         sortingOperators,
        transformerOperators, windowOperators})
    table.merge(family());
  return table;
}

const Converter *findConverter(llvm::StringRef name) {
  static const OperatorTable table = allOperators();
  auto found = table.find(name);
  return found == table.end() ? nullptr : &found->second;
}

} // namespace atlas::importer
