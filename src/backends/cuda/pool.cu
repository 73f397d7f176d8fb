// Pooled lookup in many tables. A thread pools one pack of one bag. A long bag is first pooled in
// segments, by many threads; these count from its start, so other bags have no say in its bits.
#include "backends/cuda/pool_job.cuh"

namespace rowkit::cuda {
namespace {

/// The most ids that one thread reads.
constexpr int64_t kSegment = 128;

/// One pack of the sum or the maximum of some of a bag's rows.
template <class T, bool kMax>
struct alignas(kPackBytes) Partial {
  Values<T> values{};
  Pack<Winner<T>, kMax ? kLanes<T> : 0> winners{};
  int64_t members = 0;
  bool has_bad_id = false;

  /// The first NaN wins, or else the first of the largest values.
  ROWKIT_DEVICE void compete(int lane, Computed<T> value, Winner<T> place) {
    const Computed<T> held = values[lane];
    if (members > 0 && (held != held || value <= held)) return;
    values[lane] = value;
    winners[lane] = place;
  }
};

/// Cut the positions into windows of kSegment. At most two segments of long bags start in a window:
/// the first of a bag, and a later one of the bag before. Each has a row of Partials.
struct SegmentedJob : Job {
  void* partials;
  int64_t partials_per_row;

  template <class P>
  ROWKIT_DEVICE P& partial(int64_t position, bool starts_bag, int64_t pack) const {
    const int64_t row = 2 * (position / kSegment) + (starts_bag ? 1 : 0);
    return static_cast<P*>(partials)[row * partials_per_row + pack];
  }
};

/// Pools the `length` ids from `begin` on. The first of them has the place `place` in its bag.
template <class T, bool kWhole, bool kMax>
ROWKIT_DEVICE Partial<T, kMax> pool_ids(const Job& job, int64_t begin, int length, int64_t place,
                                        int64_t column) {
  Partial<T, kMax> partial;
  const int count = lanes_within<T>(column, job.width);
#pragma unroll 1
  for (int first = 0; first < length; first += kInFlight) {
    std::array<int64_t, kInFlight> id;
    std::array<bool, kInFlight> present;
    std::array<Pack<T>, kInFlight> packs{};
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) id[i] = job.ids[begin + lesser(first + i, length - 1)];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      partial.has_bad_id |= is_bad(job.bounds, id[i]);
      present[i] = first + i < length && names_row(job.bounds, id[i]);
      if (present[i])
        packs[i] = load<T, kWhole>(job.table.at(id[i], column), job.table.step, count);
    }
    std::array<Values<T>, kInFlight> terms;
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const bool weighted = !kMax && present[i] && job.weights != nullptr;
      const Computed<T> weight =
          weighted ? widen(static_cast<const T*>(job.weights)[begin + first + i]) : 1;
#pragma unroll
      for (int k = 0; k < kLanes<T>; ++k) {
        if constexpr (kMax) {
          const auto winner = static_cast<Winner<T>>(place + first + i);
          if (present[i]) partial.compete(k, widen(packs[i][k]), winner);
        } else {
          terms[i][k] = widen(packs[i][k]) * weight;
        }
      }
      partial.members += present[i] ? 1 : 0;
    }
    if constexpr (!kMax) add_terms(partial.values, terms);
  }
  return partial;
}

/// Sums are added in float64, which bounds the error at any length.
template <class T, bool kMax>
ROWKIT_DEVICE Partial<T, kMax> join_segments(const SegmentedJob& job, int64_t begin, int64_t end,
                                             int64_t pack) {
  Partial<T, kMax> whole;
  std::array<double, kLanes<T>> total{};
#pragma unroll 2
  for (int64_t position = begin; position < end; position += kSegment) {
    const auto part = job.partial<Partial<T, kMax>>(position, position == begin, pack);
#pragma unroll
    for (int k = 0; k < kLanes<T>; ++k) {
      if constexpr (kMax) {
        if (part.members > 0) whole.compete(k, part.values[k], part.winners[k]);
      } else {
        total[k] += part.values[k];
      }
    }
    whole.members += part.members;
    whole.has_bad_id |= part.has_bad_id;
  }
  if constexpr (!kMax) {
#pragma unroll
    for (int k = 0; k < kLanes<T>; ++k) whole.values[k] = static_cast<Computed<T>>(total[k]);
  }
  return whole;
}

struct Segment {
  int64_t begin;
  /// In its bag.
  int64_t place;
  /// 0 if there is no such segment.
  int length;
};

ROWKIT_DEVICE Segment segment_in(const Intervals& bags, int64_t window, bool starts_bag) {
  const int64_t probe = starts_bag ? window + kSegment - 1 : window;
  if (probe < bags.begin() || probe >= bags.end()) return {};
  const int64_t bag = bags.holding(probe);
  const int64_t start = bags.offsets[bag];
  const int64_t end = bags.offsets[bag + 1];
  const int64_t begin = window + start % kSegment;
  if (end - start <= kSegment || (start >= window) != starts_bag || begin >= end) return {};
  return {begin, begin - start, static_cast<int>(lesser(kSegment, end - begin))};
}

/// A block looks into `windows` windows at once, and then shares out the segments that it found.
template <class T, bool kWhole, bool kMax>
ROWKIT_KERNEL void segments_kernel(const __grid_constant__ Layers<SegmentedJob> jobs, int windows) {
  __shared__ std::array<Segment, kThreads> segments;
  const SegmentedJob& job = jobs.items[blockIdx.y];
  const auto thread = static_cast<int>(threadIdx.x);
  for (int64_t first = job.bags.begin() / kSegment + int64_t{blockIdx.x} * windows;
       first * kSegment < job.bags.end(); first += int64_t{gridDim.x} * windows) {
    Segment found{};
    if (thread < 2 * windows) {
      const bool starts_bag = thread >= windows;
      const int64_t window = first + thread - (starts_bag ? windows : 0);
      found = segments[thread] = segment_in(job.bags, window * kSegment, starts_bag);
    }
    if (__syncthreads_or(found.length) == 0) continue;
    for (int64_t item = thread;; item += kThreads) {
      int64_t index = item;
      const int64_t pack = job.packs_per_row.split(index);
      if (index >= 2 * windows) break;
      const auto [begin, place, length] = segments[index];
      if (length == 0) continue;
      // As words, since nvcc would store the struct one byte at a time.
      using Words = Pack<uint4, sizeof(Partial<T, kMax>) / kPackBytes>;
      const auto words =
          same_bits<Words>(pool_ids<T, kWhole, kMax>(job, begin, length, place, pack * kLanes<T>));
#pragma unroll
      for (size_t i = 0; i < words.size(); ++i)
        job.partial<Words>(begin, place == 0, pack)[i] = words[i];
    }
    __syncthreads();
  }
}

/// A bag that has a bad id gives zeros.
template <class T, bool kWhole, bool kMax>
ROWKIT_KERNEL void pool_kernel(const __grid_constant__ Layers<SegmentedJob> jobs) {
  const SegmentedJob& job = jobs.items[blockIdx.y];
  for (int64_t item = thread_index();; item += thread_count()) {
    int64_t bag = item;
    const int64_t pack = job.packs_per_row.split(bag);
    if (bag >= job.bags.count) return;
    const int64_t column = pack * kLanes<T>;
    const int64_t begin = job.bags.offsets[bag];
    const int64_t end = job.bags.offsets[bag + 1];
    auto pooled =
        end - begin <= kSegment
            ? pool_ids<T, kWhole, kMax>(job, begin, static_cast<int>(end - begin), 0, column)
            : join_segments<T, kMax>(job, begin, end, pack);
    const int count = lanes_within<T>(column, job.width);
    if constexpr (kMax) {
      if (job.winners != nullptr) {
        Winner<T>* to = static_cast<Winner<T>*>(job.winners) + bag * job.width + column;
        store<Winner<T>, kWhole, kLanes<T>>(reinterpret_cast<std::byte*>(to), kBytes<Winner<T>>,
                                            count, pooled.winners);
      }
    } else if (divides_by_count(job.mode)) {
      const auto divisor = bag_divisor<Computed<T>>(job.mode, pooled.members);
#pragma unroll
      for (int k = 0; k < kLanes<T>; ++k) pooled.values[k] /= divisor;
    }
    store<T, kWhole>(job.pooled + bag * job.pooled_stride + column * kBytes<T>, kBytes<T>, count,
                     pooled.has_bad_id ? Pack<T>{} : narrow_all<T>(pooled.values));
  }
}

template <class T, bool kWhole, bool kMax>
void pool_alike(const Queue& queue, std::span<const PoolJob> jobs) {
  std::vector<const PoolJob*> alike;
  int64_t packs = 0;
  for (const PoolJob& job : jobs) {
    if (has_whole_packs(job) != kWhole || (job.bags.mode == PoolMode::max) != kMax) continue;
    alike.push_back(&job);
    packs = std::max(packs, packs_in_row(job));
  }
  Workspace workspace(queue);
  std::vector<SegmentedJob> layers;
  void* partials = nullptr;
  int64_t windows = 0;
  int64_t threads = 0;
  for (const PoolJob* job : alike) {
    if (job->bags.longest > kSegment) {
      // Windows on a batch have positions apart from each other's, and so share their Partials.
      if (partials == nullptr || !job->bags.windowed) {
        partials =
            workspace.array<Partial<T, kMax>>(2 * ceil_div(job->ids.size(), kSegment) * packs);
      }
      windows =
          std::max(windows, usual_id_count(job->bags, job->ids.size(), jobs.size()) / kSegment + 1);
    }
    layers.push_back({Job::of(*job), partials, packs});
    threads = std::max(threads, job->bags.count() * packs_in_row(*job));
  }
  if (windows > 0) {
    // Few blocks, since most batches have no long bag and the search is then all that they do.
    const int64_t spread = ceil_div(windows * std::ssize(layers), 4 * queue.multiprocessors());
    const int64_t each = std::clamp<int64_t>(std::max(spread, kThreads / packs), 1, kThreads / 2);
    launch_layers(queue, segments_kernel<T, kWhole, kMax>, layers,
                  ceil_div(windows, each) * kThreads, static_cast<int>(each));
  }
  launch_layers(queue, pool_kernel<T, kWhole, kMax>, layers, threads);
}

}  // namespace

void pool(const Queue& queue, std::span<const PoolJob> jobs) {
  with_float_type(jobs[0].table.dtype(), [&](auto type) {
    using T = decltype(type);
    pool_alike<T, true, false>(queue, jobs);
    pool_alike<T, false, false>(queue, jobs);
    pool_alike<T, true, true>(queue, jobs);
    pool_alike<T, false, true>(queue, jobs);
  });
}

}  // namespace rowkit::cuda
