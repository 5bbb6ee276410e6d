//===- Combiners.cpp - The names of device/reduce.cuh's combiners ---------===//

#include "lib/Codegen/CUDA/KernelWriter.h"

using namespace mlir;

namespace atlas {

StringRef combinerName(ReduceKind kind, Type element) {
  bool isUnsigned = element.isUnsignedInteger() || element.isInteger(1);
  switch (kind) {
  case ReduceKind::Sum:
    return "Sum";
  case ReduceKind::Prod:
    return "Product";
  case ReduceKind::Max:
    return isUnsigned ? "MaximumUnsigned" : "Maximum";
  case ReduceKind::Min:
    return isUnsigned ? "MinimumUnsigned" : "Minimum";
  }
  llvm_unreachable("an unknown reduction");
}

} // namespace atlas
