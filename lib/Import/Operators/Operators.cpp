//===- Operators.cpp - The table of ONNX's operators ----------------------===//

#include "lib/Import/Operators/Operators.h"

namespace atlas::importer {

static OperatorTable allOperators() {
  OperatorTable table;
  for (auto family :
       {activationOperators,    attentionOperators,  bitOperators,
        blockedOperators,       constantOperators,   contractionOperators,
        convolutionOperators,   detectionOperators,  elementwiseOperators,
        expertOperators,        extensionOperators,  fusedOperators,
        gridSampleOperators,    indexingOperators,   integerProductOperators,
        legacyOperators,        lossOperators,       nGramOperators,
        normalizationOperators, poolOperators,       qLinearOperators,
        quantizationOperators,  randomOperators,     recurrentOperators,
        reductionOperators,     resizeOperators,     scatterOperators,
        sequenceOperators,      shapeOperators,      signalOperators,
        sortingOperators,       transformerOperators})
    table.merge(family());
  return table;
}

const Converter *findConverter(llvm::StringRef name) {
  static const OperatorTable table = allOperators();
  auto found = table.find(name);
  return found == table.end() ? nullptr : &found->second;
}

Tensor convertAs(llvm::StringRef name, const Node &node) {
  return (*findConverter(name))(node).front();
}

} // namespace atlas::importer
