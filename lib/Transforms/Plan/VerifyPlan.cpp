//===- VerifyPlan.cpp - Checks a plan from its attributes alone -----------===//
//
// Launches that use the same bytes must be ordered. That is checked at the
// sizes of reservedBytes, which proves it for every size.
//
//===----------------------------------------------------------------------===//

#include "lib/Analysis/Aliasing.h"
#include "lib/Analysis/Plan.h"
#include "lib/Transforms/Passes.h"
#include "lib/Transforms/Plan/Occupants.h"
#include "runtime/support/Precedence.h"

using namespace mlir;

namespace atlas {

#define GEN_PASS_DEF_VERIFYPLANPASS
#include "lib/Transforms/Passes.h.inc"

namespace {
class PlanVerifier {
public:
  explicit PlanVerifier(func::FuncOp function)
      : function(function), aliases(function) {}
  LogicalResult verify();

private:
  /// A buffer of the workspace.
  struct Tenant {
    /// The first launch to write it.
    FusionOp writer;
    /// Null for scratch memory.
    Value owner;
    /// The first launch that was found to follow all of its users.
    FusionOp successor;
  };

  LogicalResult verifyOrder(FusionOp fusion);
  LogicalResult verifyBuffer(FusionOp fusion, const WrittenBuffer &buffer,
                             BufferAttr place);
  LogicalResult verifyTenant(FusionOp fusion, Value owner, int64_t begin,
                             int64_t end);
  LogicalResult verifyOutputs();
  /// Whether the launch that is being verified starts after `launch` has ended.
  bool hasEnded(Operation *launch) const {
    return positions.contains(launch) &&
           order.lastFollows(positions.at(launch));
  }
  bool isVacated(const Tenant &tenant) const;

  func::FuncOp function;
  Aliases aliases;
  DenseMap<Operation *, uint32_t> positions;
  rt::Precedence order;
  SmallVector<Tenant> tenants;
  DenseMap<Value, size_t> tenantOfOwner;
  /// Where each buffer of tensors is, by owner.
  DenseMap<Value, BufferAttr> homes;
  Occupants occupants;
  DenseSet<int64_t> writtenOutputs;
};
} // namespace

LogicalResult PlanVerifier::verifyOrder(FusionOp fusion) {
  int64_t position = positions.size();
  ArrayRef<int64_t> after = fusion.getAfter().value_or(ArrayRef<int64_t>());
  if (llvm::any_of(after, [&](int64_t i) { return i < 0 || i >= position; }))
    return fusion.emitError("'after' must name earlier launches");
  order.add({after.begin(), after.end()});
  positions[fusion] = position;
  for (Value input : fusion.getInputs())
    for (FusionOp writer : writersOf(input))
      if (!hasEnded(writer))
        return fusion.emitError("may start before its input is written");
  for (OpOperand *overwritten : tiedOperandsOf(fusion))
    for (Operation *reader : overwritten->get().getUsers())
      if (reader != fusion && !hasEnded(reader))
        return fusion.emitError("may overwrite its operand while it is read");
  return success();
}

LogicalResult PlanVerifier::verifyBuffer(FusionOp fusion,
                                         const WrittenBuffer &buffer,
                                         BufferAttr place) {
  Value owner = buffer.result ? aliases.ownerOf(buffer.result) : Value();
  if (owner && homes.try_emplace(owner, place).first->second != place)
    return fusion.emitError("a tied result must be in its operand's buffer");
  int64_t begin = place.getPosition();
  int64_t end =
      begin + (owner ? reservedBytes(byteCount(owner)) : buffer.bytes);
  if (holdsAssertions(fusion) != (place.getKind() == BufferKind::Error))
    return fusion.emitError("assertions, and only they, write the error word");
  if (place.getKind() == BufferKind::Error)
    return success();
  if (place.getKind() == BufferKind::Output) {
    OperandRange outputs = function.front().getTerminator()->getOperands();
    if (begin < 0 || begin >= std::ssize(outputs) || outputs[begin] != owner)
      return fusion.emitError("writes an output that isn't its result");
    writtenOutputs.insert(begin);
    return success();
  }
  bool isState = place.getKind() == BufferKind::State;
  auto size = function->getAttrOfType<IntegerAttr>(
      isState ? stateAttribute : workspaceAttribute);
  if (!size || begin < 0 || end > size.getInt() || begin % bufferAlignment != 0)
    return fusion.emitError("has a buffer that is misaligned or out of bounds");
  return isState || begin == end ? success()
                                 : verifyTenant(fusion, owner, begin, end);
}

LogicalResult PlanVerifier::verifyTenant(FusionOp fusion, Value owner,
                                         int64_t begin, int64_t end) {
  if (auto found = tenantOfOwner.find(owner); found != tenantOfOwner.end()) {
    FusionOp first = tenants[found->second].writer;
    if (first != fusion && !hasEnded(first))
      return fusion.emitError("may write a buffer before its first writer");
    return success();
  }
  // Whatever overwrites this buffer will follow all that it displaces.
  for (size_t number : occupants.take(begin, end, tenants.size())) {
    Tenant &earlier = tenants[number];
    if (earlier.successor != fusion && !isVacated(earlier))
      return fusion.emitError("may overwrite a tensor that is still in use");
    if (!earlier.successor)
      earlier.successor = fusion;
  }
  if (owner)
    tenantOfOwner[owner] = tenants.size();
  tenants.push_back({fusion, owner});
  return success();
}

bool PlanVerifier::isVacated(const Tenant &tenant) const {
  auto isDone = [&](Operation *user) { return hasEnded(user); };
  return isDone(tenant.successor) ||
         (isDone(tenant.writer) &&
          (!tenant.owner ||
           llvm::all_of(aliases.launchesUsing(tenant.owner), isDone)));
}

LogicalResult PlanVerifier::verifyOutputs() {
  Operation *exit = function.front().getTerminator();
  for (int64_t output : llvm::seq(exit->getNumOperands()))
    if (!writtenOutputs.contains(output))
      return exit->emitError("no launch writes output ") << output;
  return success();
}

LogicalResult PlanVerifier::verify() {
  for (FusionOp fusion : function.getOps<FusionOp>()) {
    SmallVector<WrittenBuffer> buffers = writtenBuffers(fusion);
    ArrayAttr places = fusion.getBuffersAttr();
    if (!places || places.size() != buffers.size())
      return fusion.emitError("needs a place for each of its buffers");
    if (failed(verifyOrder(fusion)))
      return failure();
    for (auto [buffer, place] : llvm::zip_equal(buffers, places))
      if (failed(verifyBuffer(fusion, buffer, cast<BufferAttr>(place))))
        return failure();
  }
  return verifyOutputs();
}

namespace {
struct VerifyPlanPass : impl::VerifyPlanPassBase<VerifyPlanPass> {
  void runOnOperation() override {
    if (failed(verifyNoCopiesNeeded(getOperation())) ||
        failed(PlanVerifier(getOperation()).verify()))
      signalPassFailure();
  }
};
} // namespace

} // namespace atlas
