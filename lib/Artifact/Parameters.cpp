//===- Parameters.cpp - Parameters and `prepare` in an artifact -----------===//

#include "lib/Artifact/Artifact.h"

#include "lib/Analysis/Preparation.h"

using namespace mlir;

namespace atlas {

void ArtifactContents::findPrepared(const Variant &variant) {
  preparedNumbers.clear();
  if (!variant.prepare)
    return;
  func::FuncOp prepare = variant.prepare->function.get();
  for (unsigned result : llvm::seq(prepare.getNumResults()))
    preparedNumbers[prepare.getResultAttr(result, nameAttribute)] = result;
}

ArtifactContents::Place
ArtifactContents::placeOfParameter(ParameterOp parameter) const {
  if (std::optional<size_t> position =
          Preparation::of(parameter.getContext()).positionOf(parameter))
    return {fb::BufferKind::Parameter, static_cast<uint32_t>(*position)};
  return {fb::BufferKind::Prepared,
          preparedNumbers.at(parameter.getNameAttr())};
}

rt::Status ArtifactContents::addParameters(ArrayRef<Variant> variants,
                                           const std::string &weightsFile) {
  module.weights_file = weightsFile;
  MLIRContext *context = variants.front().function.get().getContext();
  for (ParameterOp parameter : Preparation::of(context).parameters()) {
    auto entry = std::make_unique<fb::ParameterT>();
    entry->tensor = describe(parameter.getType(), parameter.getNameAttr(), "");
    if (ElementsAttr value = parameter.getValueAttr())
      entry->initial = static_cast<int32_t>(addConstant(value));
    module.parameters.push_back(std::move(entry));
  }
  for (auto [from, to] : llvm::zip_equal(variants, module.variants)) {
    if (!from.prepare)
      continue;
    ArtifactContents inner(prepareName, *from.prepare);
    ATLAS_ASSIGN(std::vector<std::byte> bytes,
                 rt::writeArtifact(inner.module, inner.constants));
    std::string_view text = rt::asText(bytes);
    to->prepare.assign(text.begin(), text.end());
    for (Value result :
         from.prepare->function.get().front().back().getOperands())
      to->prepared_bytes.push_back(byteCount(result).constantTerm());
  }
  return {};
}

} // namespace atlas
