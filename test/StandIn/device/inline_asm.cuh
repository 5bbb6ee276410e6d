// What `asm` statements become on the host; see HostSource.h.
#pragma once

// NVRTC has this built in.
namespace std {
template <typename T>
class initializer_list {
  const T *first = nullptr;
  size_t count = 0;

public:
  constexpr const T *begin() const { return first; }
  constexpr const T *end() const { return first + count; }
  constexpr size_t size() const { return count; }
};
} // namespace std

namespace standin {

template <typename T>
AsmOperand asmOutput(T &variable) {
  return {.variable = &variable, .variableBytes = sizeof variable};
}

template <typename T>
AsmOperand asmInput(T value) {
  static_assert(sizeof value <= sizeof(AsmOperand::bits));
  AsmOperand operand = {};
  memcpy(&operand.bits, &value, sizeof value);
  return operand;
}

inline AsmOperand asmText(const char *text) { return {.text = text}; }

inline void asmStatement(const char *text,
                         std::initializer_list<AsmOperand> outputs = {},
                         std::initializer_list<AsmOperand> inputs = {},
                         std::initializer_list<const char *> clobbers = {}) {
  // An empty statement only constrains the device's compiler.
  if (*text)
    machine->execute({text, outputs.begin(), inputs.begin(),
                      unsigned(outputs.size()), unsigned(inputs.size())});
}

} // namespace standin
