//===- NodeNames.cpp - Which of the model's nodes an op came from ---------===//

#include "lib/Dialect/NodeNames.h"

#include "mlir/IR/BuiltinAttributes.h"
#include "llvm/ADT/SetVector.h"

using namespace mlir;

namespace atlas {

SmallVector<StringRef> nodeNames(Location location) {
  SetVector<StringRef> names;
  location->walk([&](Location part) {
    if (auto name = dyn_cast<NameLoc>(part))
      names.insert(name.getName());
    return WalkResult::advance();
  });
  return llvm::to_vector(names);
}

} // namespace atlas
