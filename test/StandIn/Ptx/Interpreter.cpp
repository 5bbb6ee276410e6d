//===- Interpreter.cpp - Runs a kernel's inline PTX -----------------------===//

#include "Interpreter.h"

#include <cstring>
#include <fnmatch.h>

namespace standin::ptx {

size_t Call::count(size_t argument) const {
  require(argument < instruction.arguments.size(), "too few arguments");
  return instruction.arguments[argument].size();
}

Value Call::valueAt(size_t argument, size_t element) const {
  require(element < count(argument), "too few values in argument ", argument);
  return instruction.arguments[argument][element];
}

uint64_t Call::get(Value value) const {
  uint64_t bits = value.number;
  switch (value.kind) {
  case Value::Kind::Output: {
    const AsmOperand &output = statement.outputs[value.number];
    bits = 0;
    std::memcpy(&bits, output.variable, output.variableBytes);
    break;
  }
  case Value::Kind::Input:
    return statement.inputs[value.number].bits;
  case Value::Kind::Register:
    return registers[value.number];
  case Value::Kind::ClusterRank:
    return block.rank;
  case Value::Kind::Immediate:
    break;
  }
  return bits;
}

void Call::set(size_t argument, size_t element, uint64_t bits) const {
  Value value = valueAt(argument, element);
  if (value.kind == Value::Kind::Register) {
    registers[value.number] = bits;
  } else if (value.kind == Value::Kind::Output &&
             statement.outputs[value.number].variableBytes == sizeof bits) {
    std::memcpy(statement.outputs[value.number].variable, &bits, sizeof bits);
  } else {
    auto word = static_cast<uint32_t>(bits);
    std::memcpy(variable(argument, element), &word, sizeof word);
  }
}

void *Call::variable(size_t argument, size_t element) const {
  Value value = valueAt(argument, element);
  require(value.kind == Value::Kind::Output &&
              statement.outputs[value.number].variableBytes == sizeof(uint32_t),
          "argument ", argument, " is not a 32-bit output");
  return statement.outputs[value.number].variable;
}

void Call::withWarp(void (*action)(Lanes lanes)) const {
  Warp &warp = thread.warp();
  warp.calls[thread.lane()] = this;
  if (++warp.arrived == warpThreads) {
    for (const Call *call : warp.calls)
      require(&call->instruction == &instruction, "the warp has diverged");
    action(warp.calls);
    warp.calls = {};
    warp.arrived = 0;
  }
  thread.meetWarp(~0U, 0, {});
  require(!warp.calls[thread.lane()], "part of the warp did not execute it");
}

static const Definition *findDefinition(const std::string &opcode) {
  for (auto definitions : {barrierInstructions(), copyInstructions(),
                           scalarInstructions(), tensorCoreInstructions()})
    for (const Definition &definition : definitions)
      if (fnmatch(definition.pattern, opcode.c_str(), FNM_EXTMATCH) == 0)
        return &definition;
  return nullptr;
}

const std::vector<Interpreter::Step> &
Interpreter::stepsOf(const AsmStatement &statement) {
  key.assign(1, statement.text);
  for (const AsmOperand &input :
       std::span(statement.inputs, statement.inputCount))
    if (input.text)
      key.push_back(input.text);
  auto [entry, isNew] = parsed.try_emplace(key);
  if (isNew)
    for (const Instruction &instruction : parse(statement))
      entry->second.push_back(
          {instruction, findDefinition(instruction.opcode)});
  return entry->second;
}

void Interpreter::run(const AsmStatement &statement, Thread &thread) {
  Call::Registers registers{};
  for (const auto &[instruction, definition] : stepsOf(statement)) {
    Call call(instruction, statement, registers, thread);
    if (instruction.guard &&
        (call.get(*instruction.guard) != 0) == instruction.isGuardNegated)
      continue;
    try {
      require(definition, "the stand-in lacks this instruction");
      definition->run(call);
    } catch (const Fault &fault) {
      throw Fault(fault.error, instruction.opcode, ": ", fault.what());
    }
  }
}

} // namespace standin::ptx
