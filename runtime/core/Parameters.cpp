//===- Parameters.cpp - The weights that can be replaced ------------------===//

#include "runtime/core/Parameters.h"

#include "runtime/core/Swap.h"
#include "runtime/format/Size.h"
#include "runtime/format/Validate.h"

#include <algorithm>
#include <filesystem>

namespace atlas::rt {

Result<std::unique_ptr<Parameters>> Parameters::load(const Artifact &artifact,
                                                     const Program &program) {
  auto parameters = std::make_unique<Parameters>(program);
  ATLAS_TRY(parameters->allocate(artifact.module()).within("parameters"));
  ATLAS_TRY(parameters->loadPrepare().within("prepare"));
  ATLAS_TRY(parameters->setFirstValues(artifact));
  return parameters;
}

Status Parameters::allocate(const fb::ModuleT &module) {
  uint64_t total = 0;
  bool overflows = false;
  // An empty tensor gets room too: masked loads may be aimed at it.
  auto offsetFor = [&](uint64_t bytes) {
    uint64_t offset = total;
    overflows |= __builtin_add_overflow(
        total, std::max(alignUp(bytes, blobAlignment), blobAlignment), &total);
    return offset;
  };
  for (const auto &parameter : module.parameters) {
    const fb::TensorT &tensor = *parameter->tensor;
    positions[tensor.name] = entries.size();
    Entry &entry = entries.emplace_back(&tensor);
    for (const auto &extent : tensor.shape)
      entry.shape.push_back(*asConstant(extent.get()));
    entry.bytes = *fixedBytes(tensor);
    entry.address = offsetFor(entry.bytes);
  }
  for (int64_t bytes : program.describe().variant->prepared_bytes)
    prepared.push_back(offsetFor(bytes));
  if (overflows)
    return outOfMemory();
  ATLAS_ASSIGN(memory,
               program.devicePool().allocate(total, /*reusable=*/false));
  for (Entry &entry : entries)
    originals.push_back(entry.address += memory.address());
  for (Address &address : prepared)
    address += memory.address();
  return {};
}

Status Parameters::loadPrepare() {
  const Program::Description &description = program.describe();
  if (description.variant->prepare.empty())
    return {};
  ATLAS_ASSIGN(Artifact inner, Artifact::copyOf(std::as_bytes(
                                   std::span(description.variant->prepare))));
  const fb::ModuleT &module = inner.module();
  if (!module.parameters.empty() || !module.dimensions.empty())
    return failure(Code::InvalidArtifact,
                   "it has parameters or dimensions of its own");
  for (const auto &input : module.inputs) {
    auto found = positions.find(input->name);
    if (found == positions.end())
      return failure(Code::InvalidArtifact, "it takes '", input->name,
                     "', which is no parameter");
    prepareInputs.push_back(found->second);
  }
  ATLAS_ASSIGN(prepare, Model::load(std::move(inner), description.device));
  return {};
}

Status Parameters::setFirstValues(const Artifact &artifact) {
  const fb::ModuleT &module = artifact.module();
  std::vector<uint32_t> stored;
  for (const auto &parameter : module.parameters)
    if (parameter->initial >= 0)
      stored.push_back(parameter->initial);
  ATLAS_ASSIGN(Artifact values, artifact.withConstants(stored));
  Swap swap(*this, Swap::Staging::InPlace);
  ATLAS_TRY(swap.begin(nullptr));
  for (size_t i = 0; i < entries.size(); ++i)
    if (int32_t initial = module.parameters[i]->initial; initial >= 0)
      ATLAS_TRY(swap.addFromHost(i, values.constant(initial).data()));

  // An artifact in memory has nothing beside it.
  std::filesystem::path file = module.weights_file;
  if (!file.empty() && (file.is_absolute() || !artifact.path().empty()))
    ATLAS_TRY(swap.addFile(
        std::filesystem::path(artifact.path()).parent_path() / file,
        Swap::Coverage::EveryParameter));
  return swap.commit();
}

static Status unset(const Parameters::Entry &entry) {
  return failure(Code::InvalidArgument, "the parameter '", entry.tensor->name,
                 "' has no value; set the model's weights first");
}

Status Parameters::place(Addresses &addresses) const {
  addresses.parameters = originals;
  addresses.prepared = prepared;
  if (isReady)
    return {};
  auto lacking = std::ranges::find(entries, false, &Entry::isSet);
  if (lacking != entries.end())
    return unset(*lacking);
  return failure(Code::InvalidArgument,
                 "a swap of the weights was cut short; set them again");
}

Result<atlas_tensor> Parameters::view(size_t index) const {
  if (index >= entries.size())
    return failure(Code::InvalidArgument, "there is no parameter ", index,
                   " among ", entries.size());
  const Entry &entry = entries[index];
  if (!entry.isSet)
    return unset(entry);
  return entry.describe(entry.address);
}

} // namespace atlas::rt
