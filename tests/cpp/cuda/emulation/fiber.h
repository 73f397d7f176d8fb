// Stacks that one thread switches between, in a few nanoseconds and in sight of AddressSanitizer.
#pragma once

#include <array>
#include <cstddef>

namespace emulation {

class Fiber {
 public:
  /// `body` never returns, and the stack is never freed.
  explicit Fiber(void (*body)());

  /// Runs the fiber until it yields.
  void resume();
  /// Called on the fiber.
  void yield();

 private:
  struct Context {
    std::array<void*, 5> registers{};
    const void* stack = nullptr;
    size_t stack_bytes = 0;
  };

  static void start();
  void switch_to(Context& to, Context& from);

  void (*body_)();
  bool started_ = false;
  Context own_;
  Context resumer_;
};

}  // namespace emulation
