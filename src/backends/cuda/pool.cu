// Pooled lookup in many tables, and the gradient of its weights.
#include "backends/cuda/divisor.cuh"
#include "backends/cuda/rows.cuh"

namespace rowkit::cuda {
namespace {

struct Job {
  Matrix table;
  std::byte* pooled;
  int64_t pooled_stride;
  Integers ids;
  IdBounds bounds;
  const int64_t* offsets;
  const void* weights;
  void* winners;
  int64_t width;
  int64_t bags;
  Divisor packs_per_row;
  PoolMode mode;
};

int64_t packs_in_row(const PoolJob& job) {
  return ceil_div(job.table.shape()[1], lanes_of(job.table.dtype()));
}

Job job_of(const PoolJob& job) {
  return {Matrix::of(job.table),
          job.pooled.data(),
          job.pooled.strides()[0],
          Integers::of(job.ids),
          {job.table.shape()[0], job.padding},
          job.bags.offsets.data<int64_t>(),
          job.bags.weights ? job.bags.weights->data() : nullptr,
          job.winners ? job.winners->data() : nullptr,
          job.table.shape()[1],
          job.bags.count(),
          Divisor(packs_in_row(job)),
          job.bags.mode};
}

/// One pack of each of a few rows of a bag.
template <class T>
struct Members {
  std::array<Pack<T>, kInFlight> packs{};
  std::array<bool, kInFlight> present{};
  bool any_bad = false;
};

template <class T, bool kWhole>
ROWKIT_DEVICE Members<T> read_members(const Job& job, int64_t first, int64_t end, int64_t column) {
  Members<T> members;
  std::array<int64_t, kInFlight> id;
#pragma unroll
  for (int i = 0; i < kInFlight; ++i) id[i] = job.ids[lesser(first + i, end - 1)];
#pragma unroll
  for (int i = 0; i < kInFlight; ++i) {
    members.any_bad |= is_bad(job.bounds, id[i]);
    members.present[i] = first + i < end && names_row(job.bounds, id[i]);
    if (!members.present[i]) continue;
    members.packs[i] = load<T, kWhole>(job.table.at(id[i], column), job.table.step,
                                       lanes_within<T>(column, job.width));
  }
  return members;
}

/// Zeros if the bag has a bad id.
template <class T, bool kWhole>
ROWKIT_DEVICE Pack<T> sum_of_bag(const Job& job, int64_t bag, int64_t column) {
  // Blocks of this many terms are added in float64, which bounds the error at any length.
  constexpr int64_t kBlock = 64;
  using Sum = Computed<T>;
  const int64_t end = job.offsets[bag + 1];
  std::array<double, kLanes<T>> total{};
  int64_t count = 0;
  for (int64_t block = job.offsets[bag]; block < end; block += kBlock) {
    Values<T> sum{};
    const int64_t block_end = lesser(block + kBlock, end);
#pragma unroll 1
    for (int64_t first = block; first < block_end; first += kInFlight) {
      const Members<T> members = read_members<T, kWhole>(job, first, block_end, column);
      if (members.any_bad) return {};
      std::array<Values<T>, kInFlight> terms;
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        count += members.present[i] ? 1 : 0;
        const bool weighted = members.present[i] && job.weights != nullptr;
        const Sum weight = weighted ? widen(static_cast<const T*>(job.weights)[first + i]) : 1;
#pragma unroll
        for (int k = 0; k < kLanes<T>; ++k) terms[i][k] = widen(members.packs[i][k]) * weight;
      }
      add_terms(sum, terms);
    }
#pragma unroll
    for (int k = 0; k < kLanes<T>; ++k) total[k] += sum[k];
  }
  const auto divisor = bag_divisor<Sum>(job.mode, count);
  Pack<T> pack;
#pragma unroll
  for (int k = 0; k < kLanes<T>; ++k) {
    const auto sum = static_cast<Sum>(total[k]);
    pack[k] = narrow<T>(divisor == 1 ? sum : sum / divisor);
  }
  return pack;
}

/// The same for the maximum. The first NaN wins, or else the first of the largest values.
template <class T, bool kWhole>
ROWKIT_DEVICE Pack<T> max_of_bag(const Job& job, int64_t bag, int64_t column) {
  using Index = std::make_signed_t<Bits<Computed<T>>>;
  const int64_t begin = job.offsets[bag];
  const int64_t end = job.offsets[bag + 1];
  Pack<T> best{};
  Pack<Index, kLanes<T>> winner{};
  bool is_first = true;
  bool any_bad = false;
#pragma unroll 1
  for (int64_t first = begin; first < end; first += kInFlight) {
    const Members<T> members = read_members<T, kWhole>(job, first, end, column);
    any_bad |= members.any_bad;
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (!members.present[i]) continue;
#pragma unroll
      for (int k = 0; k < kLanes<T>; ++k) {
        const auto held = widen(best[k]);
        if (!is_first && (held != held || widen(members.packs[i][k]) <= held)) continue;
        best[k] = members.packs[i][k];
        winner[k] = static_cast<Index>(first + i - begin);
      }
      is_first = false;
    }
  }
  if (job.winners != nullptr) {
    Index* place = static_cast<Index*>(job.winners) + bag * job.width + column;
    store<Index, kWhole, kLanes<T>>(reinterpret_cast<std::byte*>(place), kBytes<Index>,
                                    lanes_within<T>(column, job.width), winner);
  }
  return any_bad ? Pack<T>{} : best;
}

/// A thread pools one pack of one bag.
template <class T, bool kWhole, bool kMax>
ROWKIT_KERNEL void pool_kernel(const __grid_constant__ Layers<Job> jobs) {
  const Job& job = jobs.items[blockIdx.y];
  for (int64_t item = thread_index();; item += thread_count()) {
    int64_t bag = item;
    const int64_t column = job.packs_per_row.split(bag) * kLanes<T>;
    if (bag >= job.bags) return;
    Pack<T> pack;
    if constexpr (kMax) {
      pack = max_of_bag<T, kWhole>(job, bag, column);
    } else {
      pack = sum_of_bag<T, kWhole>(job, bag, column);
    }
    store<T, kWhole>(job.pooled + bag * job.pooled_stride + column * kBytes<T>, kBytes<T>,
                     lanes_within<T>(column, job.width), pack);
  }
}

/// A team takes a bag, and its lanes the packs of each row.
template <class T, bool kWhole>
ROWKIT_KERNEL void dots_kernel(const Job job, int team_shift, T* out) {
  const Team team(team_shift);
  for (int64_t bag = team.index(); bag < job.bags; bag += team.count()) {
    const std::byte* grad = job.pooled + bag * job.pooled_stride;
    const int64_t end = job.offsets[bag + 1];
    for (int64_t i = job.offsets[bag]; i < end; ++i) {
      const int64_t id = job.ids[i];
      const int64_t width = names_row(job.bounds, id) ? job.width : 0;
      double total = 0;
      for (int64_t column = team.lane() * kLanes<T>; column < width;
           column += team.size() * kLanes<T>) {
        const int count = lanes_within<T>(column, width);
        const Pack<T> a = load<T, kWhole>(job.table.at(id, column), job.table.step, count);
        const Pack<T> b = load<T, kWhole>(grad + column * kBytes<T>, kBytes<T>, count);
        Computed<T> sum = 0;
#pragma unroll
        for (int k = 0; k < kLanes<T>; ++k) sum += widen(a[k]) * widen(b[k]);
        total += sum;
      }
      const Computed<T> dot = team.sum(static_cast<Computed<T>>(total));
      if (team.lane() == 0) out[i] = narrow<T>(dot);
    }
  }
}

bool is_whole(const PoolJob& job) {
  return has_whole_packs(job.table) && has_whole_packs(job.pooled);
}

template <class T, bool kWhole, bool kMax>
void pool_alike(const Queue& queue, std::span<const PoolJob> jobs) {
  std::vector<Job> alike;
  int64_t threads = 0;
  for (const PoolJob& job : jobs) {
    if (is_whole(job) != kWhole || (job.bags.mode == PoolMode::max) != kMax) continue;
    alike.push_back(job_of(job));
    threads = std::max(threads, job.bags.count() * packs_in_row(job));
  }
  launch_layers(queue, pool_kernel<T, kWhole, kMax>, alike, threads);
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

void pool_dots(const Queue& queue, const PoolJob& job, const Tensor& out) {
  const int shift = shift_for(packs_in_row(job), kWarp);
  with_float_type(out.dtype(), [&](auto type) {
    using T = decltype(type);
    launch(queue, is_whole(job) ? dots_kernel<T, true> : dots_kernel<T, false>,
           grid_for(queue, job.bags.count() << shift), job_of(job), shift, out.data<T>());
  });
}

}  // namespace rowkit::cuda
