//===- Interpreter.h - Runs a kernel's inline PTX ---------------*- C++ -*-===//
//
// Each instruction is a function of a Call, listed under the patterns of its
// opcodes. An opcode that no pattern matches in full is a fault, so a modifier
// is never ignored by accident.
//
// Asynchronous instructions are as unkind as the PTX ISA allows. A copy poisons
// its destination when it is issued, and lands only when it is waited for. A
// wgmma or a TMA store reads shared memory only then. So a missing wait, or a
// buffer that is reused too soon, gives NaNs or a wrong result. Memory is
// always coherent, so a missing fence goes unseen.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_TEST_STANDIN_PTX_INTERPRETER_H
#define ATLAS_TEST_STANDIN_PTX_INTERPRETER_H

#include "../Cluster.h"
#include "../Fault.h"
#include "Parser.h"

namespace standin::ptx {

/// One thread's execution of one instruction.
class Call {
public:
  using Registers = std::array<uint64_t, maxRegisters>;

  Call(const Instruction &instruction, const AsmStatement &statement,
       Registers &registers, Thread &thread)
      : instruction(instruction), thread(thread), block(*thread.block),
        statement(statement), registers(registers) {}

  bool has(std::string_view modifier) const {
    return instruction.has(modifier);
  }
  /// How many values an argument groups.
  size_t count(size_t argument) const;

  uint64_t get(Value value) const;
  uint64_t get(size_t argument, size_t element = 0) const {
    return get(valueAt(argument, element));
  }
  uint32_t word(size_t argument, size_t element = 0) const {
    return get(argument, element);
  }
  void set(size_t argument, size_t element, uint64_t bits) const;
  /// The kernel's 32-bit variable behind an output. It outlives the call.
  void *variable(size_t argument, size_t element) const;

  /// For `.sync.aligned`: waits until the whole warp has come to this
  /// instruction, and calls `action` once, with every lane's Call.
  using Lanes = std::span<const Call *const, warpThreads>;
  void withWarp(void (*action)(Lanes lanes)) const;

  const Instruction &instruction;
  Thread &thread;
  Block &block;

private:
  Value valueAt(size_t argument, size_t element) const;

  const AsmStatement &statement;
  Registers &registers;
};

struct Definition {
  /// Opcodes, as a pattern of the shell's with extended globs.
  const char *pattern;
  void (*run)(const Call &call);
};

std::span<const Definition> barrierInstructions();
std::span<const Definition> copyInstructions();
std::span<const Definition> scalarInstructions();
std::span<const Definition> tensorCoreInstructions();

/// Leaves a copy in flight until a thread waits for the mbarrier that counts
/// its bytes.
void startTransfer(Block &block, uint32_t mbarrier, Transfer transfer);

/// Reads global memory, under the sanitizer's eye. Faults if it is misaligned.
void readGlobal(std::span<std::byte> to, uint64_t address, size_t alignment);

/// Rounds a float's bits to the nearest TF32, with ties away from zero.
uint32_t roundToTf32(uint32_t bits);

/// Parses each statement once. It must not outlive the kernel's library.
class Interpreter {
public:
  void run(const AsmStatement &statement, Thread &thread);

private:
  struct Step {
    Instruction instruction;
    const Definition *definition;
  };
  const std::vector<Step> &stepsOf(const AsmStatement &statement);

  /// A statement's text, and then those of its operands that are text.
  using Key = std::vector<const char *>;
  Key key;
  std::map<Key, std::vector<Step>> parsed;
};

} // namespace standin::ptx

#endif // ATLAS_TEST_STANDIN_PTX_INTERPRETER_H
