// The squared norm of all gradients, over the table that the update uses: a warp for each chunk,
// then one block for the blocks' sums. There are no atomics, so the result is the same on every run
// and on every replica.
#pragma once

#include "arguments.cuh"
#include "toolpin/pack.cuh"

namespace toolpin::adam {

constexpr int kWarp = 32;
constexpr int kNormThreads = 256;
constexpr int kChunksPerNormBlock = kNormThreads / kWarp;
constexpr int kTotalThreads = 1024;

inline int norm_blocks(int chunks) {
  return (chunks + kChunksPerNormBlock - 1) / kChunksPerNormBlock;
}

template <typename T>
__device__ __forceinline__ T warp_sum(T value) {
  for (int distance = kWarp / 2; distance; distance /= 2) {
    value += __shfl_xor_sync(~0u, value, distance);
  }
  return value;
}

// The result is right in the first warp only.
template <int Threads, typename T>
__device__ __forceinline__ T block_sum(T value) {
  __shared__ T of_warp[Threads / kWarp];
  value = warp_sum(value);
  if (threadIdx.x % kWarp == 0) of_warp[threadIdx.x / kWarp] = value;
  __syncthreads();
  return warp_sum(threadIdx.x < Threads / kWarp ? of_warp[threadIdx.x] : T{});
}

// This lane's share of the squares of elements [begin, end), N at a time.
template <int N>
__device__ __forceinline__ float sum_of_squares(Array grad, float factor, int begin, int end) {
  constexpr int kInFlight = 4, kStride = kWarp * N;
  float sum = 0;
#pragma unroll 1
  for (int i = begin + threadIdx.x % kWarp * N; i < end; i += kInFlight * kStride) {
    Pack<N> packs[kInFlight] = {};
    for (int j = 0; j < kInFlight; ++j) {
      if (i + j * kStride < end) packs[j] = load<N>(grad, i + j * kStride);
    }
    for (int j = 0; j < kInFlight; ++j) {
      const Floats<N> g = widen(packs[j], grad.dtype);
      for (int k = 0; k < N; ++k) sum = fmaf(g.lane[k] * factor, g.lane[k] * factor, sum);
    }
  }
  return sum;
}

__device__ __forceinline__ float norm_chunk(const Arguments& arguments, int32_t chunk) {
  const Step& step = arguments.step;
  const int32_t index = step.slot_of_chunk[chunk];
  const Slot slot = step.slots[index];
  void* grad = arguments.grad_of_slot(index);
  if (!grad) return 0;
  const Span s = span_of(slot, grad, chunk);
  const float factor = unscaling_of(step);
  const int packed = reinterpret_cast<uintptr_t>(s.grad.data) % 16 == 0 ? s.count & ~7 : 0;
  const float sum = s.grad.dtype == Dtype::Float32 ? sum_of_squares<4>(s.grad, factor, 0, packed)
                                                   : sum_of_squares<8>(s.grad, factor, 0, packed);
  return float(slot.norm_weight) * (sum + sum_of_squares<1>(s.grad, factor, packed, s.count));
}

// The last chunks come first, so that the update finds the first ones still in the L2 cache.
__global__ void __launch_bounds__(kNormThreads)
    partial_norms_kernel(const Arguments arguments, float* partials) {
  const Batch& batch = arguments.batch;
  const int warp = blockIdx.x * kChunksPerNormBlock + threadIdx.x / kWarp;
  const int at = batch.chunk_count - 1 - warp;
  const float own = at >= 0 ? norm_chunk(arguments, batch.first_chunk + at) : 0.0f;
  const float sum = block_sum<kNormThreads>(own);
  if (threadIdx.x == 0) partials[blockIdx.x] = sum;
}

__global__ void __launch_bounds__(kTotalThreads)
    total_norm_kernel(const float* partials, int count, float* total) {
  double sum = 0;
#pragma unroll 4
  for (int i = threadIdx.x; i < count; i += kTotalThreads) sum += partials[i];
  sum = block_sum<kTotalThreads>(sum);
  if (threadIdx.x == 0) *total = sum;
}

}  // namespace toolpin::adam
