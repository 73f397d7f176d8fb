// Built without sanitizers. `swapcontext` would make a system call for each switch, so a context
// serves only to enter a new stack.
#include "cuda/emulation/fiber.h"

#include <sys/mman.h>
#include <ucontext.h>

#include <new>

// AddressSanitizer's, and null without it.
// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" {
[[gnu::weak]] void __sanitizer_start_switch_fiber(void** fake_stack, const void* stack,
                                                  size_t bytes);
[[gnu::weak]] void __sanitizer_finish_switch_fiber(void* fake_stack, const void** stack,
                                                   size_t* bytes);
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace emulation {
namespace {

constexpr size_t kStackBytes = size_t{1} << 18;
Fiber* starting = nullptr;

[[gnu::noinline]] void jump(void** registers) { __builtin_longjmp(registers, 1); }

[[gnu::noinline]] void enter(void* stack, void (*function)()) {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {stack, 0, kStackBytes};
  context.uc_link = nullptr;
  makecontext(&context, function, 0);
  setcontext(&context);
}

}  // namespace

Fiber::Fiber(void (*body)()) : body_(body) {
  void* stack =
      mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (stack == MAP_FAILED) throw std::bad_alloc();
  own_.stack = stack;
  own_.stack_bytes = kStackBytes;
}

void Fiber::resume() { switch_to(own_, resumer_); }
void Fiber::yield() { switch_to(resumer_, own_); }

void Fiber::start() {
  Context& resumer = starting->resumer_;
  if (__sanitizer_finish_switch_fiber != nullptr) {
    __sanitizer_finish_switch_fiber(nullptr, &resumer.stack, &resumer.stack_bytes);
  }
  starting->body_();
}

[[gnu::noinline]] void Fiber::switch_to(Context& to, Context& from) {
  void* fake_stack = nullptr;
  if (__sanitizer_start_switch_fiber != nullptr) {
    __sanitizer_start_switch_fiber(&fake_stack, to.stack, to.stack_bytes);
  }
  if (__builtin_setjmp(from.registers.data()) == 0) {
    if (started_) jump(to.registers.data());
    started_ = true;
    starting = this;
    enter(const_cast<void*>(own_.stack), start);
  }
  if (__sanitizer_finish_switch_fiber != nullptr) {
    __sanitizer_finish_switch_fiber(fake_stack, &to.stack, &to.stack_bytes);
  }
}

}  // namespace emulation
