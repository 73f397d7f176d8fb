#pragma once

#include <cstdint>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace rowkit {

/// Turns off flush-to-zero on this thread for a scope. Frameworks, and libraries built with fast
/// math, turn it on for some threads only, which would make results depend on the thread count.
class SubnormalsHonoured {
 public:
  SubnormalsHonoured() : saved_(read()) {
    if ((saved_ & kFlushBits) != 0) write(saved_ & ~kFlushBits);
  }
  ~SubnormalsHonoured() {
    if ((saved_ & kFlushBits) != 0) write(saved_);
  }
  SubnormalsHonoured(const SubnormalsHonoured&) = delete;
  SubnormalsHonoured& operator=(const SubnormalsHonoured&) = delete;

 private:
#if defined(__x86_64__)
  static constexpr uint32_t kFlushBits = 0x8040;  // MXCSR's FTZ and DAZ
  static uint32_t read() { return _mm_getcsr(); }
  static void write(uint32_t mode) { _mm_setcsr(mode); }
#elif defined(__aarch64__)
  static constexpr uint32_t kFlushBits = 1U << 24;  // FPCR's FZ
  static uint32_t read() {
    uint64_t mode = 0;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return static_cast<uint32_t>(mode);
  }
  static void write(uint32_t mode) { asm volatile("msr fpcr, %0" : : "r"(uint64_t{mode})); }
#else
#error "rowkit runs on x86-64 and AArch64"
#endif

  uint32_t saved_;
};

}  // namespace rowkit
