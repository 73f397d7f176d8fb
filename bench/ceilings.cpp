// Bare loops that show what the memory system allows. They check nothing and share no code with
// rowkit. ceilings.py compiles this file for the machine at hand.
#include <algorithm>
#include <cstdint>
#include <cstring>

#if defined(__SSE2__)
#include <immintrin.h>
#endif

namespace {

using Work = void (*)(int64_t begin, int64_t end, void* context);
/// PyTorch's `torch_parallel_for`: these loops run on the threads that the contestants use.
using ParallelFor = int32_t (*)(int64_t begin, int64_t end, int64_t grain, Work, void* context);

constexpr int64_t kLine = 64;
constexpr int64_t kBytesPerThread = 32 << 10;

template <class Body>
void run(ParallelFor parallel_for, int64_t count, int64_t item_bytes, Body body) {
  const Work work = [](int64_t begin, int64_t end, void* context) {
    // A local copy, which stores through char pointers cannot alias.
    const Body local = *static_cast<Body*>(context);
    local(begin, end);
#if defined(__SSE2__)
    _mm_sfence();
#endif
  };
  parallel_for(0, count, std::max<int64_t>(1, kBytesPerThread / item_bytes), work, &body);
}

/// Copies whole cache lines without reading the destination, where the processor can.
void stream(char* to, const char* from, int64_t bytes) {
#if defined(__AVX512F__)
  for (int64_t i = 0; i < bytes; i += 64) {
    _mm512_stream_si512(reinterpret_cast<__m512i*>(to + i), _mm512_loadu_si512(from + i));
  }
#elif defined(__AVX__)
  for (int64_t i = 0; i < bytes; i += 32) {
    _mm256_stream_si256(reinterpret_cast<__m256i*>(to + i),
                        _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from + i)));
  }
#else
  std::memcpy(to, from, bytes);
#endif
}

struct Gather {
  char* out;
  const char* table;
  const int64_t* ids;
  int64_t row_bytes;
  int64_t ahead;
  bool streaming;

  /// A row size known at compile time turns memcpy into a few moves. 0 is any other size.
  template <int64_t kRowBytes>
  void rows(int64_t begin, int64_t end) const {
    const int64_t bytes = kRowBytes != 0 ? kRowBytes : row_bytes;
    for (int64_t i = begin; i < end; ++i) {
      if (ahead != 0 && i + ahead < end) {
        const char* next = table + ids[i + ahead] * bytes;
        for (int64_t at = 0; at < bytes; at += kLine) __builtin_prefetch(next + at);
        if (bytes % kLine != 0 && kLine % bytes != 0) __builtin_prefetch(next + bytes - 1);
      }
      if (bytes % kLine == 0 && streaming) {
        stream(out + i * bytes, table + ids[i] * bytes, bytes);
      } else {
        std::memcpy(out + i * bytes, table + ids[i] * bytes, bytes);
      }
    }
  }

  template <int64_t... kSizes>
  void dispatch(int64_t begin, int64_t end) const {
    if (!((row_bytes == kSizes && (rows<kSizes>(begin, end), true)) || ...)) rows<0>(begin, end);
  }

  void operator()(int64_t begin, int64_t end) const {
    dispatch<2, 4, 6, 12, 32, 64, 100, 128, 200, 256, 512>(begin, end);
  }
};

}  // namespace

/// `to` is aligned to a cache line. A last partial line is not copied.
extern "C" void bare_copy(ParallelFor parallel_for, char* to, const char* from, int64_t bytes,
                          int64_t streaming) {
  run(parallel_for, bytes / kLine, kLine, [=](int64_t begin, int64_t end) {
    if (streaming != 0) {
      stream(to + begin * kLine, from + begin * kLine, (end - begin) * kLine);
    } else {
      std::memcpy(to + begin * kLine, from + begin * kLine, (end - begin) * kLine);
    }
  });
}

/// `out` is aligned to a cache line. Rows are prefetched `ahead` ids early; 0 is not at all.
extern "C" void bare_gather(ParallelFor parallel_for, char* out, const char* table,
                            const int64_t* ids, int64_t count, int64_t row_bytes, int64_t ahead,
                            int64_t streaming) {
  run(parallel_for, count, row_bytes, Gather{out, table, ids, row_bytes, ahead, streaming != 0});
}
