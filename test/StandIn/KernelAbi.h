//===- KernelAbi.h - Between the stand-in and its kernels -------*- C++ -*-===//
//
// The stand-in's NVRTC builds each kernel as a shared library that exports a
// KernelInfo, and its "cubin" is an ImageHeader followed by that library. Its
// "PTX" is a `.target` line, and then `ptxPayload` and the cubin in
// hexadecimal. Kernels include this file, so it includes nothing.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_TEST_STANDIN_KERNELABI_H
#define ATLAS_TEST_STANDIN_KERNELABI_H

/// The section of a library that holds its `__shared__` variables.
#define STANDIN_SHARED_SECTION ".standin.shared"

namespace standin {

constexpr unsigned warpThreads = 32;

/// Fills memory that nothing has written: NaN as a float, -1 as an integer.
constexpr unsigned char poisonByte = 0xff;

struct Index {
  unsigned x, y, z;
};

/// What each lane brings to, or takes from, a meeting of its warp.
struct Exchange {
  unsigned long long value;
  /// Going in, this lane's vote in bit 0. Coming out, every lane's.
  unsigned votes;
};

/// An operand of an `asm` statement. Exactly one of the members applies.
struct AsmOperand {
  /// An input's bits, extended with zeros.
  unsigned long long bits;
  /// The variable that an output is bound to.
  void *variable;
  /// For the constraint "C", what replaces the operand in the statement's text.
  const char *text;
  unsigned variableBytes;
};

struct AsmStatement {
  const char *text;
  const AsmOperand *outputs, *inputs;
  unsigned outputCount, inputCount;
};

/// The running thread's view of the device.
struct Machine {
  Index threadIndex, blockIndex, blockSize, gridSize;
  unsigned char *dynamicShared;

  /// Waits for the block. Returns how many threads passed `vote`.
  int (*meetBlock)(bool vote);
  /// Waits for the lanes in `mask`. Returns the value of lane `source`.
  Exchange (*meetWarp)(unsigned mask, unsigned source, Exchange offer);
  /// Interprets a statement of PTX.
  void (*execute)(const AsmStatement &statement);
  /// The 32-bit address of a place in dynamic shared memory.
  unsigned (*sharedAddress)(const void *pointer);
  /// Ends the launch, as a failed assertion if `expression` is not null.
  void (*abandon)(const char *expression, const char *file, unsigned line);
};

struct KernelInfo {
  const char *name;
  unsigned parameterCount;
  const unsigned *parameterBytes;
  /// Runs one thread.
  void (*run)(const Machine *machine, void *const *parameters);
};

constexpr const char *kernelSymbol = "standinKernel";

struct ImageHeader {
  static constexpr unsigned long long signature = 0x4e49444e41545321;
  unsigned long long magic = signature;
  unsigned long long libraryBytes = 0;
  /// What it was compiled for: 75, 80...
  long long capability = 0;
};

constexpr const char *ptxPayload = ".standin ";

} // namespace standin

#endif // ATLAS_TEST_STANDIN_KERNELABI_H
