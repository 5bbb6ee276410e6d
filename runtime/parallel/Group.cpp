//===- Group.cpp - Several devices that act as one ------------------------===//

#include "runtime/parallel/Group.h"

#include "runtime/format/Size.h"
#include "runtime/parallel/GroupExecutor.h"

#include <algorithm>
#include <ranges>

namespace atlas::rt {
namespace {

class GroupProgram final : public Program {
public:
  explicit GroupProgram(Artifact whole) : group{std::move(whole)} {}
  Status load(std::string_view devices);

  const Description &describe() const override { return description; }
  PeakRates peakRates(fb::ElementType) const override { return {}; }
  MemoryPool &devicePool() const override { return *pool; }
  MemoryPool &pinnedPool() const override { return *pool; }
  bool survivesFork() const override {
    return !group.ranks &&
           std::ranges::none_of(group.devices, [](DeviceName device) {
             return device.gpu.has_value();
           });
  }

  Result<std::unique_ptr<Executor>> createExecutor() const override {
    auto executor = std::make_unique<GroupExecutor>(group);
    ATLAS_TRY(executor->start());
    return executor;
  }

private:
  Status findDevices(std::string_view list);
  Status joinRanks(std::string_view device);
  Status checkFit(size_t members) const;
  Status loadMember(DeviceName device, size_t rank);

  Group group;
  fb::VariantT noSteps;
  Description description;
  std::shared_ptr<MemoryPool> pool;
};

constexpr std::string_view ranksName = "ranks";

Status GroupProgram::findDevices(std::string_view list) {
  // A last comma makes a list of one.
  if (list.ends_with(','))
    list.remove_suffix(1);
  if (list.empty())
    return failure(Code::InvalidArgument, "the list of devices is empty");
  for (auto entry : std::views::split(list, ',')) {
    ATLAS_ASSIGN(DeviceName device,
                 DeviceName::parse({entry.begin(), entry.end()}));
    group.devices.push_back(device);
  }
  return {};
}

Status GroupProgram::joinRanks(std::string_view device) {
  std::string own(device.substr(std::min(device.size(), ranksName.size() + 1)));
  group.ranks = Ranks::current();
  if (!group.ranks) {
    atlas_rank_options options = ATLAS_DEFAULT_RANK_OPTIONS;
    options.device = own.empty() ? nullptr : own.c_str();
    ATLAS_ASSIGN(group.ranks, Ranks::join(options));
  }
  std::string joined = group.ranks->device.text();
  if (!own.empty() && joined != own && !joined.starts_with(own + ":"))
    return failure(Code::InvalidArgument, "this rank has joined on ", joined,
                   ", not on ", own);
  group.devices = {group.ranks->device};
  return {};
}

Status GroupProgram::checkFit(size_t members) const {
  const fb::ModuleT &module = group.whole.module();
  if (module.partition) {
    size_t parts = module.constants.size();
    if (members == parts)
      return {};
    return failure(Code::InvalidArgument, "the artifact is split into ", parts,
                   " parts, and needs as many devices or ranks, not ", members,
                   ": list them, as in cuda:0,cuda:1");
  }
  if (module.batch_dimension < 0)
    return failure(Code::InvalidArgument,
                   "several devices cannot share this model's batch: ",
                   whyNoBatch(module));
  const fb::DimensionT &batch = *module.dimensions[module.batch_dimension];
  if (batch.min > 1)
    return failure(
        Code::InvalidArgument,
        "a device's share may be a single row, so compile with --dim ",
        batch.name, "=1:", isOpen(batch) ? "" : concat(batch.max));
  return {};
}

Status GroupProgram::loadMember(DeviceName device, size_t rank) {
  std::shared_ptr<const Model> model;
  if (group.whole.module().partition) {
    ATLAS_ASSIGN(Artifact part, group.whole.part(rank));
    ATLAS_ASSIGN(model, Model::load(std::move(part), device.text()));
  } else {
    // Replicas on one device share their weights.
    for (const auto &earlier : group.models)
      if (earlier->program().describe().device == device.text())
        model = earlier;
    if (!model) {
      ATLAS_ASSIGN(model, Model::load(group.whole, device.text()));
    }
  }
  const Description &own = model->program().describe();
  const char *comma = group.models.empty() ? "" : ",";
  description.device += comma + own.device;
  description.deviceName += comma + own.deviceName;
  description.jit |= own.jit;
  noSteps.target += comma + own.variant->target;
  group.models.push_back(std::move(model));
  return {};
}

Status GroupProgram::load(std::string_view devices) {
  bool isRanks = devices == ranksName || devices.starts_with("ranks:");
  // "auto" and the like get the message about the number of parts.
  if (!isRanks && devices.find(',') == std::string_view::npos)
    return checkFit(1);
  ATLAS_TRY(isRanks ? joinRanks(devices) : findDevices(devices));
  const Communicator *peers = isRanks ? &*group.ranks->communicator : nullptr;
  ATLAS_TRY(checkFit(peers ? peers->ranks() : group.devices.size()));
  for (size_t i = 0; i < group.devices.size(); ++i)
    ATLAS_TRY(loadMember(group.devices[i], peers ? peers->rank() : i)
                  .within(group.devices[i].text()));
  ATLAS_ASSIGN(group.whole, group.whole.withConstants({}));
  if (peers)
    description.device = concat("ranks:", description.device);

  noSteps.plan = std::make_unique<fb::RegionT>();
  description.variant = &noSteps;
  description.profile = group.models.front()->profile();
  ATLAS_ASSIGN(pool, openHostPool());
  return {};
}

} // namespace

Result<std::shared_ptr<const Model>> loadOnDevices(Artifact artifact,
                                                   std::string_view device) {
  if (!artifact.module().partition && device != ranksName &&
      !device.starts_with("ranks:") &&
      device.find(',') == std::string_view::npos)
    return Model::load(std::move(artifact), device);
  auto program = std::make_unique<GroupProgram>(artifact);
  ATLAS_TRY(program->load(device));
  ATLAS_ASSIGN(artifact, artifact.withConstants({}));
  return std::make_shared<const Model>(std::move(artifact), std::move(program));
}

std::span<const atlas_member_counters>
memberCounters(const Executor &executor) {
  const auto *group = dynamic_cast<const GroupExecutor *>(&executor);
  return group ? group->counters() : std::span<const atlas_member_counters>();
}

} // namespace atlas::rt
