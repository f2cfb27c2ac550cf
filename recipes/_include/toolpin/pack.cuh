// Loads and stores of N consecutive elements in one instruction, up to 16 bytes wide.
//
// The dtype may be a run-time value, the same for a whole block: the branches on it are uniform and
// cheap in a kernel that waits for memory, and no template is instantiated per mix of dtypes.
// Conversions are PTX because cuda_fp16.h and cuda_bf16.h are slow to compile.
#pragma once

#include "toolpin/api.h"
#include "toolpin/half.h"

namespace toolpin {

// Elements as they lie in memory. Loading is separate from widening, so that a thread can have all
// of its loads in flight before it waits for the first.
template <int N>
struct Pack {
  static_assert(N == 1 || N == 4 || N == 8);
  uint4 bits;

  // Eight elements fit only if they are halves.
  static __device__ __forceinline__ bool is_float(Dtype dtype) {
    return N < 8 && dtype == Dtype::Float32;
  }
};

template <int N>
struct Floats {
  float lane[N];
};

__device__ __forceinline__ float widen_half(uint16_t bits, Dtype dtype) {
  if (dtype == Dtype::BFloat16) return from_bfloat16(bits);
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

// Two halves in one word, `low` at the lower address.
__device__ __forceinline__ uint32_t narrow_pair(float low, float high, Dtype dtype) {
#if __CUDA_ARCH__ >= 800
  uint32_t pair;
  if (dtype == Dtype::BFloat16) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
#else
  if (dtype == Dtype::BFloat16) return to_bfloat16(low) | uint32_t{to_bfloat16(high)} << 16;
  uint16_t first, second;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(first) : "f"(low));
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(second) : "f"(high));
  return first | uint32_t{second} << 16;
#endif
}

// The address of element `index` must be a multiple of the pack's size.
template <int N>
__device__ __forceinline__ Pack<N> load(Array array, int index) {
  const bool is_float = Pack<N>::is_float(array.dtype);
  const void* address = static_cast<char*>(array.data) + index * (is_float ? 4 : 2);
  __builtin_assume(__isGlobal(address));
  uint4 bits{};
  if (N == 1) {
    bits.x = is_float ? *static_cast<const uint32_t*>(address)
                      : *static_cast<const uint16_t*>(address);
  } else if (N == 8 || is_float) {
    bits = *static_cast<const uint4*>(address);
  } else {
    const uint2 half = *static_cast<const uint2*>(address);
    bits.x = half.x;
    bits.y = half.y;
  }
  return {bits};
}

template <int N>
__device__ __forceinline__ void store(Array array, int index, Pack<N> pack) {
  const bool is_float = Pack<N>::is_float(array.dtype);
  void* address = static_cast<char*>(array.data) + index * (is_float ? 4 : 2);
  __builtin_assume(__isGlobal(address));
  if (N == 1 && is_float) {
    *static_cast<uint32_t*>(address) = pack.bits.x;
  } else if (N == 1) {
    *static_cast<uint16_t*>(address) = pack.bits.x;
  } else if (N == 8 || is_float) {
    __stwb(static_cast<uint4*>(address), pack.bits);
  } else {
    __stwb(static_cast<uint2*>(address), make_uint2(pack.bits.x, pack.bits.y));
  }
}

// Asks for the first `count` elements in one request, which device memory serves faster than the
// same bytes from many warps. Their address and size are multiples of 16. It needs a 9.0 GPU.
__device__ __forceinline__ void prefetch_to_l2(Array array, int count) {
#if __CUDA_ARCH__ >= 900 && __CUDACC_VER_MAJOR__ >= 12
  if (!array.data || !count) return;
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(array.data),
               "r"(count * size_of(array.dtype)));
#endif
}

template <int N>
__device__ __forceinline__ Floats<N> widen(Pack<N> pack, Dtype dtype) {
  const uint32_t words[] = {pack.bits.x, pack.bits.y, pack.bits.z, pack.bits.w};
  Floats<N> values;
  if (Pack<N>::is_float(dtype)) {
    for (int i = 0; i < N && i < 4; ++i) values.lane[i] = __uint_as_float(words[i]);
  } else {
    for (int i = 0; i < N; ++i) values.lane[i] = widen_half(words[i / 2] >> i % 2 * 16, dtype);
  }
  return values;
}

template <int N>
__device__ __forceinline__ Pack<N> narrow(Floats<N> values, Dtype dtype) {
  uint32_t words[4] = {};
  if (Pack<N>::is_float(dtype)) {
    for (int i = 0; i < N && i < 4; ++i) words[i] = __float_as_uint(values.lane[i]);
  } else {
    for (int i = 0; i < N; i += 2) {
      words[i / 2] = narrow_pair(values.lane[i], values.lane[(i + 1) % N], dtype);
    }
  }
  return {make_uint4(words[0], words[1], words[2], words[3])};
}

}  // namespace toolpin
