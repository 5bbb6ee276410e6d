//===- KernelFamily.h - One way to compute a fusion -----------------------===//
//
// A family is a kind of kernel, such as a `wgmma` matmul or a row reduction.
// For a fusion's stage graph and a device it answers, in turn:
//
//   match        its own view of the work, a Problem; or why it can't do it
//   candidates   the schedules that are legal for that problem
//   resources    the threads and the memory that one of them needs
//   estimate     how long that one takes, in seconds
//   emit         its code
//
// Tiling takes the least time over all families, and the tuner times the next
// best. The answers depend on the fusion and the device alone. They must be
// right for every size within the bounds, and are estimated at the hints.
//
// A family derives from CudaFamily or CpuFamily, which add `emit`, and is
// listed in lib/Compiler/Families.def. CONTRIBUTING.md walks through one.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_KERNELS_KERNELFAMILY_H
#define ATLAS_LIB_KERNELS_KERNELFAMILY_H

#include "lib/Analysis/StageGraph.h"
#include "lib/Kernels/CostModel.h"
#include "lib/Kernels/Schedule.h"

#include <memory>

namespace atlas {

/// A stage graph that a family has accepted. A family derives from this to keep
/// what it found out.
class Problem {
public:
  Problem(const StageGraph &graph, const Device &device)
      : source(graph.fusion()), target(&device) {}
  Problem(const Problem &) = default;
  Problem(Problem &&) = default;
  Problem &operator=(const Problem &) = default;
  Problem &operator=(Problem &&) = default;
  virtual ~Problem() = default;

  FusionOp fusion() const { return source; }
  const Device &device() const { return *target; }

  /// Where the kernel keeps what one stage passes to another.
  Scope scope = Scope::Thread;
  /// If not empty, tiling warns with this text when it has no better family.
  llvm::StringRef caveat;

private:
  FusionOp source;
  const Device *target;
};

/// Why a family can't compute a stage graph. The text completes a sentence that
/// starts with the family's name: "needs a matmul or a convolution".
struct Refusal {
  llvm::StringLiteral reason;
};

/// A problem or a refusal.
class Match {
public:
  template <std::derived_from<Problem> Derived>
  // NOLINTNEXTLINE(google-explicit-constructor): `return problem;`
  Match(Derived problem)
      : accepted(std::make_unique<Derived>(std::move(problem))) {}
  // NOLINTNEXTLINE(google-explicit-constructor): `return Refusal{"..."};`
  Match(Refusal refusal) : why(refusal.reason) {}

  explicit operator bool() const { return accepted != nullptr; }
  const Problem &problem() const { return *accepted; }
  llvm::StringRef reason() const { return why; }

private:
  std::unique_ptr<Problem> accepted;
  llvm::StringRef why;
};

/// How a kernel takes an anchor's operand, from the most work for other kernels
/// to the least.
enum class OperandAccess : uint8_t {
  /// Another kernel must store it densely first.
  DenseCopy,
  /// It reads the stored tensor behind the operand's views.
  InPlace,
  /// It computes the operand's elements as it loads them.
  ComputedOnLoad,
  /// The operand is a concatenation, and it reads each piece in place.
  PiecesInPlace,
};

/// What a stage can be in a family's graphs of several. Each such graph has a
/// leader, such as a matmul, and its other stages lead or follow.
enum class MergeRole : uint8_t { None, Follower, Leader };

/// What one block of a kernel occupies, and the global memory that the kernel
/// needs besides its tensors. A CPU's kernels leave all of it at the default.
struct Resources {
  int64_t threads = 0;
  /// Dynamic shared memory.
  int64_t sharedBytes = 0;
  int64_t clusterSize = 1;
  /// If not 0, ptxas must leave registers for this many blocks on an SM.
  int64_t blocksPerSm = 0;
  /// See `atlas.fusion`.
  int64_t scratchBytes = 0, counterBytes = 0;

  bool fits(const Device &device) const {
    constexpr int64_t maxThreads = 1024;
    return threads <= maxThreads && sharedBytes <= device.blockSharedBytes &&
           clusterSize <= device.maxClusterSize;
  }
};

class KernelFamily;

/// One way to compute a fusion.
struct Candidate {
  const KernelFamily *family;
  ScheduleAttr schedule;
  Resources resources;
  Estimate estimate;
  /// Those of the problem.
  Scope scope;
  llvm::StringRef caveat;

  /// Gives `fusion` the schedule, and the global memory that it needs.
  void applyTo(FusionOp fusion) const;
  /// Whether `fusion` has both.
  bool isAppliedTo(FusionOp fusion) const;
};
using Candidates = llvm::SmallVector<Candidate, 0>;

/// The positions of the `limit` fastest candidates that fit the device, the
/// fastest first. Ties keep their order.
llvm::SmallVector<size_t> fastestThatFit(llvm::ArrayRef<Candidate> candidates,
                                         const Device &device, size_t limit);

/// What passes see of a family. Its methods may be called from many threads.
class KernelFamily {
public:
  KernelFamily() = default;
  KernelFamily(const KernelFamily &) = delete;
  KernelFamily &operator=(const KernelFamily &) = delete;
  virtual ~KernelFamily() = default;

  virtual llvm::StringRef name() const = 0;
  virtual bool isForCpu() const = 0;
  virtual llvm::SmallVector<llvm::StringRef> scheduleFields() const = 0;

  /// For an anchor's operand, before fusion. None if the family won't compute
  /// the anchor, or reads the operand as any strided tensor is read.
  virtual std::optional<OperandAccess> access(mlir::OpOperand &operand,
                                              const Device &device) const {
    return std::nullopt;
  }

  /// A quick test, before a graph of several stages is built for `match`. By
  /// default, a family is only asked to match single stages.
  virtual MergeRole mergeRole(Stage stage, const Device &device) const {
    return MergeRole::None;
  }

  /// Leaves the IR unchanged.
  virtual Match match(const StageGraph &graph, const Device &device) const = 0;

  /// The `limit` fastest schedules that fit the device, the fastest first.
  virtual Candidates rank(const Problem &problem, size_t limit) const = 0;
  /// The same of all that are among `schedules`, which are the family's own.
  virtual Candidates
  rankAmong(const Problem &problem,
            llvm::ArrayRef<ScheduleAttr> schedules) const = 0;

  /// Stores the constant inputs of `fusions`, which the family is to compute,
  /// in the layout that its kernels read, where they aren't yet.
  virtual void packConstants(llvm::ArrayRef<FusionOp> fusions,
                             const Device &device) const {}
};

/// Gives a family its own types for problems and schedules. `Base` is a
/// KernelFamily whose `match` returns a `ProblemT`.
template <typename Base, typename ProblemT, typename Schedule>
class TypedFamily : public Base {
public:
  using Schedules = llvm::SmallVector<Schedule, 0>;

  /// Of schedules with equal estimates, the first is taken.
  virtual Schedules candidates(const ProblemT &problem) const = 0;
  virtual Resources resources(const ProblemT &problem,
                              const Schedule &schedule) const = 0;
  virtual Estimate estimate(const ProblemT &problem,
                            const Schedule &schedule) const = 0;

  llvm::SmallVector<llvm::StringRef> scheduleFields() const final {
    llvm::SmallVector<llvm::StringRef> names;
    for (const auto &field : Schedule::fields())
      names.push_back(field.name());
    return names;
  }

  Candidates rank(const Problem &matched, size_t limit) const final {
    const auto &problem = static_cast<const ProblemT &>(matched);
    return fastestOf(problem, candidates(problem), limit);
  }

  Candidates rankAmong(const Problem &matched,
                       llvm::ArrayRef<ScheduleAttr> attributes) const final {
    const auto &problem = static_cast<const ProblemT &>(matched);
    auto wanted = llvm::map_to_vector<0>(attributes, fromAttribute<Schedule>);
    Schedules schedules = candidates(problem);
    llvm::erase_if(schedules, [&](const Schedule &schedule) {
      return llvm::none_of(wanted, [&](const Schedule &other) {
        return haveEqualFields(schedule, other);
      });
    });
    return fastestOf(problem, schedules, SIZE_MAX);
  }

private:
  Candidates fastestOf(const ProblemT &problem, const Schedules &schedules,
                       size_t limit) const {
    Candidates all;
    for (const Schedule &schedule : schedules)
      all.push_back({this, nullptr, resources(problem, schedule),
                     estimate(problem, schedule), problem.scope,
                     problem.caveat});
    // Attributes are never freed, so only the chosen get one.
    Candidates chosen;
    for (size_t position : fastestThatFit(all, problem.device(), limit))
      chosen.emplace_back(all[position]).schedule = toAttribute(
          problem.fusion().getContext(), this->name(), schedules[position]);
    return chosen;
  }
};

} // namespace atlas

#endif // ATLAS_LIB_KERNELS_KERNELFAMILY_H
