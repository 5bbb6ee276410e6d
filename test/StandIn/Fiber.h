//===- Fiber.h - A stack that can be left and resumed -----------*- C++ -*-===//

#ifndef ATLAS_TEST_STANDIN_FIBER_H
#define ATLAS_TEST_STANDIN_FIBER_H

#include <cstddef>

namespace standin {

/// A switch saves six registers, and tells AddressSanitizer. swapcontext would
/// also make two system calls.
class Fiber {
public:
  /// `body` starts at the first resume(), and must never return.
  explicit Fiber(void (*body)());
  Fiber(const Fiber &) = delete;
  ~Fiber();

  /// Runs the fiber until it suspends.
  void resume();

  /// Goes back to the resume() that is running the current fiber.
  static void suspend();

private:
  static void start();

  void (*body)();
  std::byte *stack;
  void *stackPointer;
};

} // namespace standin

#endif // ATLAS_TEST_STANDIN_FIBER_H
