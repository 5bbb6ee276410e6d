//===- KernelWriter.h - Assembles one kernel's source ---------------------===//
//
// A kernel is a hand-written skeleton, from device/, run on a generated struct
// `Op`. The struct holds the buffers (`in0`..., `out0`...) and the dimensions,
// and its member functions, the hooks, are all that the skeleton knows of the
// fusion. A family's emitter says which hooks it needs:
//
//   writer.include("transpose.cuh");
//   writer.addSize("rows", rows);
//   writer.addHook({"read", {{"row", rows, /*step=*/8}}},
//                  [&](ElementEmitter &e, ArrayRef<Expr> at, ValueRange) {
//                    return e.storedElement(input, {at[0] + e.lane(8)});
//                  });
//   writer.addStatement("transposeTile<8>(op);");
//   return writer.finish({.grid = {tiles}, .threads = 256});
//
// which gives
//
//   struct Op {
//     const f16 *in0;
//     f16 *out0;
//     ATLAS_DEVICE Index rows() const { return 3136; }
//     ATLAS_DEVICE Vec<f16, 8> read(Index row) const { ... }
//   };
//   extern "C" __global__ void transpose(const f16 *in0, f16 *out0) {
//     const Op op{in0, out0};
//     transposeTile<8>(op);
//   }
//
// `Index`, also `Op::Index`, is i32 where that holds every offset into the
// fusion's tensors, and every step on the way to one, in each run that passes
// the kernel's guards. Otherwise it is i64.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_CODEGEN_CUDA_KERNELWRITER_H
#define ATLAS_LIB_CODEGEN_CUDA_KERNELWRITER_H

#include "lib/Analysis/Indexing.h"
#include "lib/Codegen/CUDA/CudaKernel.h"
#include "lib/Codegen/ElementEmitter.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/OwningOpRef.h"

namespace atlas {

/// The signature of a hook. Its result is what its body returns.
struct Hook {
  /// The skeleton promises a multiple of `step` in [0, extent).
  struct IndexParameter {
    llvm::StringRef name;
    Expr extent;
    int64_t step = 1;
  };
  struct ValueParameter {
    llvm::StringRef name;
    mlir::Type element;
    /// A scalar if 1, else a Vec.
    int64_t lanes = 1;
  };

  llvm::StringRef name;
  llvm::SmallVector<IndexParameter> indices;
  llvm::SmallVector<ValueParameter> values = {};
};

/// Emits a hook's code from its parameters. Returns its result, or null.
using HookBody = llvm::function_ref<mlir::Value(
    ElementEmitter &, llvm::ArrayRef<Expr> indices, mlir::ValueRange values)>;

struct LaunchShape {
  Shape grid;
  int64_t threads = 0;
  int64_t sharedBytes = 0;
  int64_t cluster = 1;
  /// The second argument of `__launch_bounds__`; 0 leaves it out.
  int64_t minBlocks = 0;
  /// See CudaKernel.
  int64_t persistentBlocks = 0;
  mlir::Type tensorCoreType = {};
};

class KernelWriter {
public:
  KernelWriter(FusionOp fusion, llvm::StringRef name, const Device &target,
               bool checked, bool wideIndex);

  /// The indices in the code so far whose bounds don't fit an i32.
  llvm::ArrayRef<Expr> largeIndices() const { return large; }
  /// Keeps the kernel from runs in which `size` exceeds `limit`.
  void guard(const Expr &size, int64_t limit);

  FusionOp fusion() const { return source; }
  ScheduleAttr schedule() const { return fusion().getScheduleAttr(); }
  const Device &target() const { return device; }

  /// The CUDA spelling of a tensor's element when stored: `f16`, `float`...
  static std::string typeName(mlir::Type element);

  void include(llvm::StringRef header);
  /// Text for the file, before `Op`; and text for `Op` itself.
  void addDeclaration(const llvm::Twine &text);
  void addMember(const llvm::Twine &text);

  /// `Index name() const`
  void addSize(llvm::StringRef name, const Expr &value);
  void addHook(const Hook &hook, HookBody body);
  /// A hook that returns several indices, as a `type` initialised from them.
  void addIndexHook(const Hook &hook, llvm::StringRef type,
                    llvm::function_ref<Index(llvm::ArrayRef<Expr>)> body);
  /// A hook in two halves, so that a skeleton can start its loads early:
  ///
  ///   Fetched fetch(indices...)
  ///   Result hook(indices..., values..., const Fetched &)
  ///
  /// The first does the reads that don't depend on the values. Unless
  /// `withConstants` is set, it leaves reads of constants to the second, as the
  /// CUDA compiler is free to move those itself. Returns the bytes of a
  /// Fetched.
  int64_t addSplitHook(const Hook &hook, llvm::StringRef fetch,
                       llvm::StringRef fetched, bool withConstants,
                       HookBody body);

  /// Adds a kernel parameter, such as `u32 firstError`.
  void addParameter(const llvm::Twine &declaration, KernelArgument argument);
  /// Adds a kernel parameter, `const __grid_constant__ TensorMap name`.
  void addTensorMap(llvm::StringRef name, TensorMapArgument map);

  /// For a kernel of independent stages: the members and hooks that `fill` adds
  /// make a struct `name` of their own, like `Op`. Returns an instance of it.
  std::string addStruct(llvm::StringRef name, llvm::function_ref<void()> fill);

  /// Adds to the kernel's body, where `op`, the buffers, the tensor maps, and
  /// any `u8 *scratch` and `u32 *counters` are in scope.
  void addStatement(const llvm::Twine &text);
  /// The same with generated code, for families that need no skeleton.
  void addCode(llvm::function_ref<void(ElementEmitter &)> body);

  CudaKernel finish(const LaunchShape &launch);

private:
  /// A function of the environment and the hook's parameters, and their names.
  struct Function {
    mlir::OwningOpRef<mlir::func::FuncOp> op;
    llvm::SmallVector<std::string> names;
  };

  Function build(const Hook &hook, HookBody body);
  std::string printBody(Function &function, unsigned indent) const;
  void printHook(const Hook &hook, Function &function, llvm::StringRef result,
                 llvm::StringRef extraParameter = "");
  std::string comment() const;
  std::string prefetchSmallConstants() const;
  std::string defineStruct(llvm::StringRef name) const;
  std::string declareEnvironment(unsigned position, bool asParameter) const;

  FusionOp source;
  const Device &device;
  bool checked, wideIndex;
  std::vector<Expr> large;
  CudaKernel kernel;
  llvm::SmallVector<std::string> environment, headers, extraParameters;
  std::string declarations, members, statements;
};

/// Calls a device function from generated code. `callee` is printed as it is,
/// and the result, if `result` is not null, is called `name` if that is given.
mlir::Value emitCall(ElementEmitter &emitter, const llvm::Twine &callee,
                     mlir::Type result, mlir::ValueRange arguments = {},
                     llvm::StringRef name = "");

/// A pointer to an element of one of the fusion's arguments.
mlir::Value emitAddress(ElementEmitter &emitter, const Access &access);

/// Adds the source of the fusion's custom ops.
void declareCustomCode(KernelWriter &writer);

/// `scalar` for one lane, else a vector of it. Device code converts between the
/// two with `toVec` and `fromVec`.
mlir::Type laneType(mlir::Type scalar, int64_t lanes);

/// The struct of device/reduce.cuh that does a step of a reduction.
llvm::StringRef combinerName(ReduceKind kind, mlir::Type element);

} // namespace atlas

#endif // ATLAS_LIB_CODEGEN_CUDA_KERNELWRITER_H
