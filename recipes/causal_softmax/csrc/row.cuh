// One row of a stack of square matrices, as the threads along x of a block see it.
#pragma once

#include <math.h>

#include "toolpin/pack.cuh"

namespace toolpin::softmax {

constexpr int kWarp = 32;
constexpr int kPackBytes = 16;

// The rows of one launch. They start at the top of a matrix.
struct Rows {
  int64_t first;
  uint32_t count;
  uint32_t length;
};

// A row is read and written in aligned 16-byte packs. Positions count elements from the start of
// its first pack:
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
    begin_ = kRagged ? start & (kLanes - 1) : 0;
    offset_ = (start - begin_) * kSize;
    past_diagonal_ = exists ? begin_ + index % rows.length + 1 : 0;
    end_ = exists ? begin_ + rows.length : 0;
  }

  static __device__ __forceinline__ Values unpack(Bits bits) { return widen(bits, kDtype); }

  // The position of this thread's nth pack.
  __device__ __forceinline__ int position(int n) const {
    return (n * blockDim.x + threadIdx.x) * kLanes;
  }
  // Whether the pack at `at` has an element of the row, and whether it has a visible one.
  __device__ __forceinline__ bool holds(int at) const { return at < end_; }
  __device__ __forceinline__ bool shows(int at) const { return at < past_diagonal_; }

  // Elements that are not visible may have any value.
  __device__ __forceinline__ Bits load(const void* array, int at) const {
    const char* address = address_of(array, at);
    if (!kRagged || at + kLanes <= end_) return {__ldg(reinterpret_cast<const uint4*>(address))};
    // The array may end inside this pack.
    uint32_t words[4] = {};
#pragma unroll
    for (int i = 0; i < kLanes - 1; ++i) {
      if (at + i >= end_) continue;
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
  __device__ __forceinline__ void store(void* array, int at, Values values) const {
    write(array, at, clear_hidden(narrow(values, kDtype), at).bits);
  }

  __device__ __forceinline__ void store_zeros(void* array, int at) const { write(array, at, {}); }

  __device__ __forceinline__ Bits clear_hidden(Bits pack, int at) const {
    if (!is_cut(at)) return pack;
    uint32_t keep[4] = {};
#pragma unroll
    for (int i = 0; i < kLanes; ++i) {
      const uint32_t lane = kSize == 4 ? ~0u : 0xffffu << i % 2 * 16;
      if (is_visible(at, i)) keep[i * kSize / 4] |= lane;
    }
    const uint4 bits = pack.bits;
    return {make_uint4(bits.x & keep[0], bits.y & keep[1], bits.z & keep[2], bits.w & keep[3])};
  }

  __device__ __forceinline__ Values fill_hidden(Values values, int at, float fill) const {
    if (!is_cut(at)) return values;
#pragma unroll
    for (int i = 0; i < kLanes; ++i) {
      if (!is_visible(at, i)) values.lane[i] = fill;
    }
    return values;
  }

 private:
  __device__ __forceinline__ char* address_of(const void* array, int at) const {
    uint64_t start = reinterpret_cast<uint64_t>(array) + offset_;
    // Or the compiler would add up all three terms again for each pack.
    asm("" : "+l"(start));
    return reinterpret_cast<char*>(start + uint64_t{uint32_t(at)} * kSize);
  }

  // Whether some of the pack is not visible: true of two packs in a row at the most.
  __device__ __forceinline__ bool is_cut(int at) const {
    return __builtin_expect(at + kLanes > past_diagonal_ || (kRagged && at < begin_), false);
  }

  __device__ __forceinline__ bool is_visible(int at, int lane) const {
    return lane < past_diagonal_ - at && (!kRagged || lane >= begin_ - at);
  }

  __device__ __forceinline__ void write(void* array, int at, uint4 bits) const {
    char* address = address_of(array, at);
    __builtin_assume(__isGlobal(address));
    if (!kRagged || (at >= begin_ && at + kLanes <= end_)) {
      __stwb(reinterpret_cast<uint4*>(address), bits);
      return;
    }
    // The rest of this pack belongs to other rows.
    const uint32_t words[] = {bits.x, bits.y, bits.z, bits.w};
#pragma unroll
    for (int i = 0; i < kLanes; ++i) {
      if (i < begin_ - at || i >= end_ - at) continue;
      if (kSize == 4) {
        reinterpret_cast<uint32_t*>(address)[i] = words[i % 4];
      } else {
        reinterpret_cast<uint16_t*>(address)[i] = words[i / 2] >> i % 2 * 16;
      }
    }
  }

  int64_t offset_;  // of position 0, in bytes
  int begin_;
  int past_diagonal_;
  int end_;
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
__device__ __forceinline__ float reduce_row(float value) {
  if (blockDim.x < kWarp) return reduce_lanes<Op>(value, blockDim.x);
  value = reduce_lanes<Op>(value, kWarp);
  if (blockDim.x == kWarp) return value;

  __shared__ float of_warp[kWarp];
  const unsigned lane = threadIdx.x % kWarp;
  if (lane == 0) of_warp[threadIdx.x / kWarp] = value;
  __syncthreads();
  return reduce_lanes<Op>(lane < blockDim.x / kWarp ? of_warp[lane] : Op::kIdentity, kWarp);
}

}  // namespace toolpin::softmax
