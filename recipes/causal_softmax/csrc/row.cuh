// One row of a stack of square matrices, as the threads along x of a block see it.
#pragma once

#include <math.h>

#include <type_traits>

#include "toolpin/pack.cuh"

namespace toolpin::softmax {

constexpr int kWarp = 32;
constexpr int kPackBytes = 16;

// The rows of one launch. They start at the top of a matrix.
struct Rows {
  int64_t first;
  uint32_t count;
  uint32_t length;
  uint32_t ahead;  // each row prefetches the one that comes this many later; 0 for none
  uint32_t slack;  // the latest `begin`: a power of two less one
};

// Where a pack lies in its row. An unrolled loop knows `is_early`, so most of its turns have no
// code for the start of the row.
struct Place {
  int position;
  bool is_early;  // it is the first pack of its thread
};

// A row is read and written in aligned 16-byte packs. Positions count elements from the start of
// its first pack, or of the pack before that:
//
//   0 ... begin ........ diagonal ........ end
//   row above | visible          | masked     | row below
//
// Unless kRagged, the length is a whole number of packs, and `begin` is 0.
template <Dtype kDtype, bool kRagged, int kExtraPacks = 0>
class Row {
 public:
  static constexpr int kSize = kDtype == Dtype::Float32 ? 4 : 2;
  static constexpr int kLanes = kPackBytes / kSize;
  // The most packs of each input that a thread keeps. It takes about four to keep memory busy, and
  // threads come in whole warps: with a fifth, a row just past a power of two needs no further
  // warp. In fp32 a fifth would cost nearly half of the warps that run at once.
  static constexpr int kPacks = (kSize == 4 ? 4 : 5) + kExtraPacks;
  using Bits = Pack<kLanes>;
  using Values = Floats<kLanes>;

  // Threads past the last row get an empty one, so that they still take part in the shuffles.
  __device__ __forceinline__ explicit Row(Rows rows) {
    const uint32_t index = blockIdx.x * blockDim.y + threadIdx.y;
    const int64_t start = (rows.first + index) * rows.length;
    const bool exists = index < rows.count;
    begin_ = kRagged ? start & rows.slack : 0;
    offset_ = (start - begin_) * kSize;
    past_diagonal_ = exists ? begin_ + index % rows.length + 1 : 0;
    end_ = exists ? begin_ + rows.length : 0;
    is_last_ = kRagged && index + kLanes > rows.count;
  }

  // Memory then works while the rows that run are busy with arithmetic. The last rows are left out,
  // since their packs can reach past the array.
  static __device__ __forceinline__ void prefetch(Rows rows, const void* array) {
    if (!rows.ahead) return;
    const uint32_t index = blockIdx.x * blockDim.y + threadIdx.y + rows.ahead;
    if (threadIdx.x || index + kLanes > rows.count) return;
    const int64_t start = (rows.first + index) * rows.length / kLanes * kLanes;
    const int count = (index % rows.length / kLanes + 1) * kLanes;
    prefetch_to_l2(Array{const_cast<void*>(array), kDtype}.from(start), count);
  }

  // A row takes more than one extra pack only to fit a single warp. As a constant, that saves the
  // arithmetic for each address.
  static __device__ __forceinline__ unsigned threads() {
    return kExtraPacks > 1 ? kWarp : blockDim.x;
  }

  static __device__ __forceinline__ Values unpack(Bits bits) { return widen(bits, kDtype); }

  // This thread's nth pack.
  __device__ __forceinline__ Place place(int n) const {
    return {int(n * threads() + threadIdx.x) * kLanes, n == 0};
  }
  // Whether the pack has a visible element.
  __device__ __forceinline__ bool shows(Place at) const { return at.position < past_diagonal_; }

  // Loads each of this thread's packs that shows.
  __device__ __forceinline__ void load_all(const void* array, Bits (&bits)[kPacks]) const {
    if (__builtin_expect(is_last_, false)) {
#pragma unroll
      for (int k = 0; k < kPacks; ++k) {
        if (shows(place(k))) bits[k] = load(array, place(k));
      }
      return;
    }
#pragma unroll
    for (int k = 0; k < kPacks; ++k) {
      if (shows(place(k))) bits[k] = load_whole(array, place(k));
    }
  }

  // Elements that are not visible may have any value.
  __device__ __forceinline__ Bits load(const void* array, Place at) const {
    if (!kRagged || at.position + kLanes <= end_) return load_whole(array, at);
    const char* address = address_of(array, at.position);
    // The array may end inside this pack.
    uint32_t words[4] = {};
#pragma unroll
    for (int i = 0; i < kLanes - 1; ++i) {
      if (at.position + i >= end_) continue;
      if (kSize == 4) {
        words[i % 4] = __ldg(reinterpret_cast<const uint32_t*>(address) + i);
      } else {
        const uint32_t half = __ldg(reinterpret_cast<const uint16_t*>(address) + i);
        words[i / 2] |= half << i % 2 * 16;
      }
    }
    return {make_uint4(words[0], words[1], words[2], words[3])};
  }

  // Writes the visible values, and zero to the masked elements of the same pack.
  __device__ __forceinline__ void store(void* array, Place at, Values values) const {
    write(array, at, clear_hidden(narrow(values, kDtype), at).bits);
  }

  // Writes zero to this thread's first `packs` packs where they do not show, and to the elements
  // after the row's last whole pack, unless they show.
  __device__ __forceinline__ void store_zeros(void* array, int packs = kPacks) const {
    const int last = end_ & -kLanes;
#pragma unroll
    for (int k = 0; k < packs; ++k) {
      const Place at = place(k);
      if (shows(at) || at.position >= last) continue;
      __stwb(reinterpret_cast<uint4*>(address_of(array, at.position)), uint4{});
    }
    if (!kRagged || last < past_diagonal_) return;
    Element* const tail = reinterpret_cast<Element*>(address_of(array, last));
    __builtin_assume(__isGlobal(tail));
    if (threads() >= kLanes) {
      if (last + threadIdx.x < end_) tail[threadIdx.x] = 0;
    } else if (threadIdx.x == 0) {
#pragma unroll
      for (int i = 0; i < kLanes - 1; ++i) {
        if (last + i < end_) tail[i] = 0;
      }
    }
  }

  // How many packs a thread needs for the whole row.
  __device__ __forceinline__ int packs_needed() const { return end_ / kLanes / threads() + 1; }

  __device__ __forceinline__ Bits clear_hidden(Bits pack, Place at) const {
    if (!is_cut(at)) return pack;
    uint32_t keep[4];
#pragma unroll
    for (int word = 0; word < 4; ++word) {
      keep[word] = bits_before(past_diagonal_ - at.position, word);
      if (kRagged && at.is_early) keep[word] &= ~bits_before(begin_ - at.position, word);
    }
    const uint4 bits = pack.bits;
    return {make_uint4(bits.x & keep[0], bits.y & keep[1], bits.z & keep[2], bits.w & keep[3])};
  }

  __device__ __forceinline__ Values fill_hidden(Values values, Place at, float fill) const {
    if (!is_cut(at)) return values;
#pragma unroll
    for (int i = 0; i < kLanes; ++i) {
      if (!is_visible(at, i)) values.lane[i] = fill;
    }
    return values;
  }

 private:
  using Element = std::conditional_t<kSize == 4, uint32_t, uint16_t>;

  __device__ __forceinline__ char* address_of(const void* array, int at) const {
    uint64_t start = reinterpret_cast<uint64_t>(array) + offset_;
    // Or the compiler would add up all three terms again for each pack.
    asm("" : "+l"(start));
    return reinterpret_cast<char*>(start + uint64_t{uint32_t(at)} * kSize);
  }

  __device__ __forceinline__ Bits load_whole(const void* array, Place at) const {
    return {__ldg(reinterpret_cast<const uint4*>(address_of(array, at.position)))};
  }

  // The bits of one word of a pack that belong to the lanes before `lane`.
  static __device__ __forceinline__ uint32_t bits_before(int lane, int word) {
    return __funnelshift_lc(~0u, 0, max(min(lane, kLanes) * kSize * 8 - word * 32, 0));
  }

  __device__ __forceinline__ bool is_above(Place at, int lane) const {
    return kRagged && at.is_early && lane < begin_ - at.position;
  }

  // Whether some of the pack is not visible: true of three packs in a row at the most.
  __device__ __forceinline__ bool is_cut(Place at) const {
    return __builtin_expect(at.position + kLanes > past_diagonal_ || is_above(at, 0), false);
  }

  __device__ __forceinline__ bool is_visible(Place at, int lane) const {
    return lane < past_diagonal_ - at.position && !is_above(at, lane);
  }

  __device__ __forceinline__ void write(void* array, Place at, uint4 bits) const {
    char* address = address_of(array, at.position);
    __builtin_assume(__isGlobal(address));
    if (!kRagged || (!is_above(at, 0) && at.position + kLanes <= end_)) {
      __stwb(reinterpret_cast<uint4*>(address), bits);
      return;
    }
    // The rest of this pack belongs to other rows.
    const uint32_t words[] = {bits.x, bits.y, bits.z, bits.w};
#pragma unroll
    for (int i = 0; i < kLanes; ++i) {
      if (is_above(at, i) || i >= end_ - at.position) continue;
      reinterpret_cast<Element*>(address)[i] = words[i * kSize / 4] >> i * kSize % 4 * 8;
    }
  }

  int64_t offset_;  // of position 0, in bytes
  int begin_;
  int past_diagonal_;
  int end_;
  bool is_last_;  // the array may end inside one of its packs
};

struct Sum {
  static constexpr float kIdentity = 0;
  static __device__ __forceinline__ float of(float a, float b) { return a + b; }
};

struct Max {
  static constexpr float kIdentity = -INFINITY;
  static __device__ __forceinline__ float of(float a, float b) { return fmaxf(a, b); }
};

template <typename Op>
__device__ __forceinline__ float reduce_lanes(float value, unsigned lanes) {
  for (unsigned step = 1; step < lanes; step *= 2) {
    value = Op::of(value, __shfl_xor_sync(~0u, value, step));
  }
  return value;
}

// Combines `value` over the threads of a row, and returns the result to all of them. They are
// either a power of two within one warp, or whole warps that make up the block.
// Each Op has its own shared memory, so a kernel can use each once with no further barrier.
template <typename Op>
__device__ __forceinline__ float reduce_row(float value, unsigned threads) {
  if (threads < kWarp) return reduce_lanes<Op>(value, threads);
  value = reduce_lanes<Op>(value, kWarp);
  if (threads == kWarp) return value;

  __shared__ float of_warp[kWarp];
  const unsigned lane = threadIdx.x % kWarp;
  if (lane == 0) of_warp[threadIdx.x / kWarp] = value;
  __syncthreads();
  return reduce_lanes<Op>(lane < threads / kWarp ? of_warp[lane] : Op::kIdentity, kWarp);
}

}  // namespace toolpin::softmax
