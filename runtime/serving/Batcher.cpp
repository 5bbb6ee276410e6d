//===- Batcher.cpp - Merges concurrent requests ---------------------------===//

#include "runtime/serving/Batcher.h"

#include "runtime/support/Cancellation.h"

#include <algorithm>
#include <future>

namespace atlas::rt {

//===----------------------------------------------------------------------===//
// Starting and stopping
//===----------------------------------------------------------------------===//

Status Batcher::chooseLimits(atlas_batcher_options &options) const {
  constexpr int64_t maxDelay = 3'600'000'000;
  constexpr size_t maxWorkers = 256;
  constexpr int64_t maxBatch = 1 << 20;
  constexpr size_t queuedBatches = 16;
  const fb::ModuleT &module = model->module();
  if (module.batch_dimension < 0)
    return failure(
        Code::InvalidArgument,
        "the model's requests cannot be merged: ", whyNoBatch(module));
  const fb::DimensionT &batch = *module.dimensions[module.batch_dimension];
  int64_t maxRows = std::min(batch.max, maxBatch);
  if (options.max_rows < 0 || options.max_rows > maxRows)
    return failure(Code::InvalidArgument, "max_rows is ", options.max_rows,
                   ", but '", batch.name, "' goes up to ", maxRows);
  if (options.max_delay_microseconds < 0 ||
      options.max_delay_microseconds > maxDelay)
    return failure(Code::InvalidArgument,
                   "the delay must be between 0 and an hour");
  if (options.workers > maxWorkers)
    return failure(Code::InvalidArgument, "there may be at most ", maxWorkers,
                   " workers");
  if (options.max_rows == 0)
    options.max_rows = std::min(model->profile().batch_rows, maxRows);
  if (options.queue_capacity == 0)
    options.queue_capacity = queuedBatches * options.max_rows;
  // On a GPU, one worker copies while the other's kernels run.
  if (options.workers == 0)
    options.workers = model->variant().code.AsCudaCode() ? 2 : 1;
  return {};
}

Status Batcher::start(atlas_batcher_options options) {
  constexpr size_t maxPlans = 256;
  ATLAS_TRY(model->checkProcess());
  ATLAS_TRY(chooseLimits(options));
  limits = options;
  // A graph for each size of batch.
  size_t plans = std::max(std::min<size_t>(limits.max_rows, maxPlans),
                          model->profile().cached_plans);
  for (size_t i = 0; i < limits.workers; ++i) {
    ATLAS_ASSIGN(auto executor, model->program().createExecutor());
    if (limits.threads > 0)
      ATLAS_TRY(executor->setThreads(limits.threads));
    BatchRunner &runner =
        runners.emplace_back(model, std::move(executor), limits.max_rows);
    ATLAS_TRY(runner.context().setCachedPlans(plans));
    workers.emplace_back([this, &runner] {
      for (Jobs batch = takeBatch(); !batch.empty(); batch = takeBatch())
        serve(runner, batch);
    });
  }
  return {};
}

Batcher::~Batcher() {
  {
    std::scoped_lock lock(mutex);
    stopping = true;
  }
  changed.notify_all();
  for (std::thread &worker : workers)
    worker.join();
}

//===----------------------------------------------------------------------===//
// The clients' side
//===----------------------------------------------------------------------===//

Status Batcher::checkOwner() const {
  if (isOrphaned())
    return failure(Code::InvalidArgument,
                   "the batcher's threads did not survive a fork: create it in "
                   "the process that uses it");
  return {};
}

Status Batcher::add(const Request &request, Completion done,
                    const void *ticket) {
  ATLAS_TRY(checkOwner());
  const fb::ModuleT &module = model->module();
  ATLAS_ASSIGN(CheckedRequest checked, CheckedRequest::make(module, request));
  int64_t rows = checked.rows;
  Jobs job;
  job.push_back(
      {std::move(checked), std::move(done),
       Clock::now() + std::chrono::microseconds(limits.max_delay_microseconds),
       ticket});

  std::scoped_lock lock(mutex);
  if (totals.queued >= limits.queue_capacity) {
    ++totals.refused;
    return failure(Code::Busy, "the batcher's queue is full, with ",
                   totals.queued, " requests");
  }
  auto group = std::ranges::find_if(groups, [&](const Group &candidate) {
    return canMerge(module, candidate.jobs.front().request,
                    job.front().request);
  });
  if (group == groups.end())
    group = groups.emplace(group);
  group->jobs.splice(group->jobs.end(), job);
  group->rows += rows;
  ++totals.queued;
  if (group->jobs.size() == 1 || group->rows >= limits.max_rows)
    changed.notify_one();
  return {};
}

bool Batcher::withdraw(const void *ticket) {
  std::scoped_lock lock(mutex);
  for (auto group = groups.begin(); group != groups.end(); ++group) {
    auto job = std::ranges::find(group->jobs, ticket, &Job::ticket);
    if (job == group->jobs.end())
      continue;
    group->rows -= job->request.rows;
    group->jobs.erase(job);
    if (group->jobs.empty())
      groups.erase(group);
    --totals.queued;
    return true;
  }
  return false;
}

Status Batcher::run(const Request &request) {
  // Shared, since the worker may still be in set_value when the wait ends.
  auto outcome = std::make_shared<std::promise<Status>>();
  std::future<Status> future = outcome->get_future();
  auto done = [outcome](Status status) {
    outcome->set_value(std::move(status));
  };
  ATLAS_TRY(add(request, done, outcome.get()));
  Status cancelled = CancellableCall::poll();
  while (cancelled.ok()) {
    if (future.wait_for(cancelCheckPeriod) == std::future_status::ready)
      return future.get();
    cancelled = CancellableCall::poll();
  }
  if (!withdraw(outcome.get()))
    future.wait();
  return cancelled;
}

Result<atlas_batcher_counters> Batcher::counters() {
  ATLAS_TRY(checkOwner());
  std::scoped_lock lock(mutex);
  return totals;
}

//===----------------------------------------------------------------------===//
// The workers' side
//===----------------------------------------------------------------------===//

Batcher::Jobs Batcher::takeFrom(std::list<Group>::iterator group) {
  Jobs batch;
  int64_t rows = 0;
  // A request that is larger than a batch runs alone.
  do {
    rows += group->jobs.front().request.rows;
    batch.splice(batch.end(), group->jobs, group->jobs.begin());
  } while (!group->jobs.empty() &&
           rows + group->jobs.front().request.rows <= limits.max_rows);
  group->rows -= rows;
  if (group->jobs.empty())
    groups.erase(group);
  totals.queued -= batch.size();
  totals.requests += batch.size();
  totals.rows += rows;
  ++totals.batches;
  if (!groups.empty())
    changed.notify_one();
  return batch;
}

Batcher::Jobs Batcher::takeBatch() {
  std::unique_lock lock(mutex);
  while (!groups.empty() || !stopping) {
    if (groups.empty()) {
      changed.wait(lock);
      continue;
    }
    Clock::time_point now = Clock::now();
    auto urgency = [&](const Group &group) {
      Clock::time_point deadline = group.jobs.front().deadline;
      bool ready = stopping || group.rows >= limits.max_rows || deadline <= now;
      return std::pair(!ready, deadline);
    };
    auto next = std::ranges::min_element(groups, {}, urgency);
    auto [mustWait, deadline] = urgency(*next);
    if (!mustWait)
      return takeFrom(next);
    changed.wait_until(lock, deadline);
  }
  return {};
}

void Batcher::serve(BatchRunner &runner, Jobs &batch) {
  auto guarded = [&](auto body) {
    Status outcome = catchExceptions(body);
    if (outcome.ok())
      return outcome;
    return runner.context().abandon(std::move(outcome));
  };
  auto runMerged = [&] {
    std::vector<const CheckedRequest *> requests;
    for (const Job &job : batch)
      requests.push_back(&job.request);
    return runner.runMerged(requests);
  };
  if (batch.size() > 1 && guarded(runMerged).ok()) {
    // Each request completes as soon as its rows are copied, so that the next
    // batch forms meanwhile.
    for (int64_t row = 0; Job &job : batch) {
      runner.deliver(job.request, std::exchange(row, row + job.request.rows));
      job.done({});
    }
    return;
  }
  // After a failure each runs alone, so that one's bad data fails no other.
  for (Job &job : batch)
    job.done(guarded([&] { return runner.runAlone(job.request); }));
}

} // namespace atlas::rt
