//===- Member.h - One device's part in a parallel run -----------*- C++ -*-===//
//
// Every member is given the whole request, in host memory, and all run at once.
// When they have finished, the request's outputs are whole in every process.
//
// A member whose kernel meets bad data goes on to the end, so that all stay in
// step. They then exchange their error words, and all report the lowest rank's:
// in a pipeline, later stages have only worked on its garbage.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_RUNTIME_PARALLEL_MEMBER_H
#define ATLAS_RUNTIME_PARALLEL_MEMBER_H

#include "atlas/parallel.h"
#include "runtime/core/Communicator.h"
#include "runtime/serving/Recovery.h"

namespace atlas::rt {

class Member {
public:
  struct Setting {
    /// The artifact as the caller sees it, and this member's model.
    const Artifact &whole;
    std::shared_ptr<const Model> model;
    std::unique_ptr<Executor> executor;
    Communicator &peers;
    /// Whether the members are threads, which all see the caller's buffers.
    bool sharesBuffers;
  };

  explicit Member(Setting setting);
  virtual ~Member() = default;

  Status run(const CheckedRequest &request);
  Result<double> greatestOfAll(double value);
  Context &context() { return own; }

  /// Every member's, as of the last run that succeeded.
  const std::vector<atlas_member_counters> &counters() const { return reports; }

protected:
  /// Does this member's work, and waits for it. Gives the rows that it has run.
  virtual Result<int64_t> compute(const CheckedRequest &request) = 0;
  /// Called once all members have, to pass outputs between processes.
  virtual Status conclude(const CheckedRequest &request) = 0;
  /// How many rows this member has the memory for.
  virtual Result<int64_t> findRoom(const CheckedRequest &request) { return 0; }

  /// Copies host memory from one process to the others.
  Status publish(size_t root, Address data, size_t bytes);

  const fb::ModuleT &module;
  Communicator &peers;
  bool sharesBuffers;
  Context own;
  Recovery recovery{own};
  /// Each member's `findRoom`.
  std::vector<int64_t> room;

private:
  /// The handshake that the members exchange before a run.
  struct Greeting {
    uint64_t fingerprint;
    int64_t room;
  };

  /// What they exchange after it.
  struct Outcome {
    atlas_member_counters counters;
    uint32_t errorWord;
  };

  template <typename Record>
  Status exchange(const Record &mine, std::vector<Record> &all);
  Result<bool> greet(const CheckedRequest &request);
  /// Gives every member's outcome.
  Result<std::vector<Outcome>> work(const CheckedRequest &request);
  Status findRunError(std::span<const Outcome> outcomes) const;

  const Artifact &whole;
  Arena scratch;
  atlas_member_counters report{sizeof report};
  std::vector<atlas_member_counters> reports;
};

// The kinds of member, a file each.

/// Runs some of the rows through the whole model.
std::unique_ptr<Member> makeReplica(Member::Setting setting);
/// Runs all the rows, a micro-batch at a time, through one stage.
Result<std::unique_ptr<Member>> makeStage(Member::Setting setting);
/// Runs everything with a share of the weights.
std::unique_ptr<Member> makeShard(Member::Setting setting);

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_PARALLEL_MEMBER_H
