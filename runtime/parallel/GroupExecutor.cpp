//===- GroupExecutor.cpp - Hands each run to a group's members ------------===//

#include "runtime/parallel/GroupExecutor.h"

#include "runtime/parallel/Nccl.h"

#include <set>

namespace atlas::rt {

static bool isKind(const Group &group, fb::PartitionKind kind) {
  const auto &partition = group.whole.module().partition;
  return partition && partition->kind == kind;
}

/// The crew's threads don't exist in a child of fork, so joining them would
/// hang.
void GroupExecutor::dropOrphanedCrew() {
  if (originOfThreads.isInherited()) [[maybe_unused]]
    const Crew *abandoned = threads.release();
}

GroupExecutor::~GroupExecutor() { dropOrphanedCrew(); }

Crew &GroupExecutor::crew() {
  dropOrphanedCrew();
  if (!threads) {
    threads = std::make_unique<Crew>();
    originOfThreads = {};
  }
  return *threads;
}

/// NCCL does the collectives between the cards of one process. It can't be used
/// if a member is the CPU, or if two share a card.
Status GroupExecutor::connect() {
  size_t count = group.devices.size();
  std::set<int> cards;
  for (DeviceName device : group.devices)
    if (device.gpu)
      cards.insert(*device.gpu);
  if (!isKind(group, fb::PartitionKind::Tensor) || cards.size() < count) {
    ATLAS_ASSIGN(communicators, connectThreads(group.devices));
    return {};
  }
  ATLAS_ASSIGN(Seconds timeout, defaultRankTimeout());
  ATLAS_ASSIGN(NcclId id, createNcclId());
  communicators.resize(count);
  return crew().run(count, [&](size_t rank) -> Status {
    ATLAS_ASSIGN(communicators[rank],
                 joinNccl(id, rank, count, group.devices[rank].gpu.value_or(0),
                          timeout, /*spansProcesses=*/false));
    return {};
  });
}

Result<std::unique_ptr<Member>> GroupExecutor::makeMember(size_t position) {
  const std::shared_ptr<const Model> &model = group.models[position];
  ATLAS_ASSIGN(auto executor, model->program().createExecutor());
  Member::Setting setting{group.whole, model, std::move(executor),
                          group.ranks ? *group.ranks->communicator
                                      : *communicators[position],
                          /*sharesBuffers=*/!group.ranks};
  if (isKind(group, fb::PartitionKind::Pipeline))
    return makeStage(std::move(setting));
  if (isKind(group, fb::PartitionKind::Tensor))
    return makeShard(std::move(setting));
  return makeReplica(std::move(setting));
}

Status GroupExecutor::start() {
  if (!group.ranks)
    ATLAS_TRY(connect());
  for (size_t position = 0; position < group.models.size(); ++position) {
    ATLAS_ASSIGN(auto member, makeMember(position));
    members.push_back(std::move(member));
  }
  return {};
}

Status GroupExecutor::enqueue(const BoundPlan &plan,
                              const Addresses &addresses) {
  const fb::ModuleT &module = group.whole.module();
  std::vector<std::vector<int64_t>> shapes;
  std::vector<atlas_tensor> inputs;
  for (size_t i = 0; i < module.inputs.size(); ++i) {
    const fb::TensorT &input = *module.inputs[i];
    std::vector<int64_t> &shape = shapes.emplace_back(input.shape.size());
    ATLAS_TRY(evaluateShape(input, plan.dimensions, shape));
    inputs.push_back({pointerTo(addresses.inputs[i]), ATLAS_HOST_MEMORY,
                      static_cast<atlas_type>(input.type), shape.size(),
                      shape.data()});
  }
  std::vector<atlas_buffer> outputs;
  outputs.reserve(module.outputs.size());
  for (size_t i = 0; i < module.outputs.size(); ++i)
    outputs.push_back({pointerTo(addresses.outputs[i]), ATLAS_HOST_MEMORY,
                       static_cast<size_t>(plan.outputBytes[i])});
  ATLAS_ASSIGN(CheckedRequest request,
               CheckedRequest::make(module, {inputs, outputs}));

  if (group.ranks) {
    std::scoped_lock lock(group.ranks->turn);
    return members.front()->run(request);
  }
  return crew().run(members.size(),
                    [&](size_t rank) { return members[rank]->run(request); });
}

/// All ranks get the same answer, so that they decide alike how to go on.
Result<double> GroupExecutor::time(const BoundPlan &plan,
                                   const Addresses &addresses, size_t runs) {
  ATLAS_ASSIGN(double own, HostExecutor::time(plan, addresses, runs));
  if (!group.ranks)
    return own;
  std::scoped_lock lock(group.ranks->turn);
  return members.front()->greatestOfAll(own);
}

/// The members trace their own steps.
Result<std::vector<double>>
GroupExecutor::timeSteps(const BoundPlan &plan, const Addresses &addresses) {
  ATLAS_TRY(enqueue(plan, addresses));
  return std::vector<double>{0};
}

Status GroupExecutor::setThreads(size_t count) {
  for (const auto &member : members)
    ATLAS_TRY(member->context().executor().setThreads(count));
  return {};
}

/// The group's context calls this to give up its memory, which the members
/// hold.
Status GroupExecutor::dropGraphs() {
  for (const auto &member : members)
    ATLAS_TRY(member->context().releaseMemory());
  return {};
}

void GroupExecutor::addMembers(atlas_counters &totals) const {
  double tensorCoreFlops = 0;
  for (const atlas_member_counters &member : counters()) {
    const atlas_counters &part = member.context;
    totals.launches += part.launches;
    totals.flops += part.flops;
    totals.bytes += part.bytes;
    tensorCoreFlops += part.flops * part.tensor_core_share;
    totals.uploaded_bytes += part.uploaded_bytes;
    totals.downloaded_bytes += part.downloaded_bytes;
    totals.memory_bytes += part.memory_bytes;
    totals.peak_memory_bytes += part.peak_memory_bytes;
    totals.allocations += part.allocations;
    totals.graphs_built += part.graphs_built;
    totals.graphs_updated += part.graphs_updated;
    totals.shortages += part.shortages;
  }
  if (totals.flops > 0)
    totals.tensor_core_share = tensorCoreFlops / totals.flops;
}

} // namespace atlas::rt
