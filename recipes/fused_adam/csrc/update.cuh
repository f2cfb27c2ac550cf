// Adam over hundreds of tensors, of any mix of dtypes, in one launch: a block for each chunk.
#pragma once

#include "arguments.cuh"
#include "toolpin/pack.cuh"

namespace toolpin::adam {

constexpr int kThreads = 512;
constexpr int kBlocksPerSm = 2;
// Two 16-byte accesses a thread to each array: the best across dtypes on an H100, and within a
// point or two of the best on an H200.
constexpr int kChunkBytes = 16384;
static_assert((kChunkBytes & (kChunkBytes - 1)) == 0, "chunks are counted with a shift");

// Like __fdividef, good to two units in the last place, and with no slow path for zeros.
__device__ __forceinline__ float fast_sqrt(float x) {
  asm("sqrt.approx.f32 %0, %0;" : "+f"(x));
  return x;
}

__device__ __forceinline__ void update(const Coefficients& c, float grad, float& p, float& m,
                                       float& v) {
  const Rates& r = c.rates;
  float g = grad * c.grad_factor;
  if (r.l2 != 0) g = fmaf(r.l2, p, g);
  m = fmaf(r.beta1, m, r.rest1 * g);
  v = fmaf(r.beta2, v, r.rest2 * g * g);
  const float direction = __fdividef(m, fmaf(fast_sqrt(v), c.root_correction, r.eps));
  p -= fmaf(c.step_size, direction, c.shrink * p);
}

// Updates elements [begin, end) of the span, N at a time in each thread.
template <int N>
__device__ __forceinline__ void update_range(const Span& s, const Coefficients& c, int begin,
                                             int end) {
  const bool has_master = N < 8 && s.master.data;
  const bool has_shadow = N < 8 && s.shadow.data;
#pragma unroll 1
  for (int i = begin + threadIdx.x * N; i < end; i += kThreads * N) {
    const Pack<N> param = load<N>(s.param, i);
    const Pack<N> grad = load<N>(s.grad, i);
    const Pack<N> exp_avg = load<N>(s.exp_avg, i);
    const Pack<N> exp_avg_sq = load<N>(s.exp_avg_sq, i);
    const Pack<N> master = has_master ? load<N>(s.master, i) : Pack<N>{};
    const Pack<N> shadow = has_shadow ? load<N>(s.shadow, i) : Pack<N>{};

    Floats<N> p = widen(param, s.param.dtype);
    const Floats<N> g = widen(grad, s.grad.dtype);
    Floats<N> m = widen(exp_avg, s.exp_avg.dtype);
    Floats<N> v = widen(exp_avg_sq, s.exp_avg_sq.dtype);
    if (has_master) {
      // A master weight that no longer rounds to its parameter is out of date.
      const Floats<N> exact = widen(master, Dtype::Float32);
      const Floats<N> rounded = widen(narrow(exact, s.param.dtype), s.param.dtype);
      for (int k = 0; k < N; ++k) {
        if (rounded.lane[k] == p.lane[k]) p.lane[k] = exact.lane[k];
      }
    }

    for (int k = 0; k < N; ++k) update(c, g.lane[k], p.lane[k], m.lane[k], v.lane[k]);

    const Pack<N> stored = narrow(p, s.param.dtype);
    store(s.param, i, stored);
    store(s.exp_avg, i, narrow(m, s.exp_avg.dtype));
    store(s.exp_avg_sq, i, narrow(v, s.exp_avg_sq.dtype));
    if (has_master) store(s.master, i, narrow(p, Dtype::Float32));
    if (has_shadow) {
      // The average is of the weights that the next step starts from.
      if (!has_master) p = widen(stored, s.param.dtype);
      Floats<N> a = widen(shadow, Dtype::Float32);
      for (int k = 0; k < N; ++k) a.lane[k] = fmaf(c.ema_rest, p.lane[k] - a.lane[k], a.lane[k]);
      store(s.shadow, i, narrow(a, Dtype::Float32));
    }
  }
}

// How many of the span's elements, from the first, can be taken 16 bytes at a time.
__device__ __forceinline__ int packed_count(const Span& s) {
  const auto bits = [](Array array) { return reinterpret_cast<uintptr_t>(array.data); };
  const uintptr_t any = bits(s.param) | bits(s.grad) | bits(s.exp_avg) | bits(s.exp_avg_sq) |
                        bits(s.master) | bits(s.shadow);
  return any % 16 == 0 ? s.count & ~7 : 0;
}

// Worth up to four points of bandwidth on an H100. With fp32 moments and an average, the running
// blocks ask for more than the L2 cache keeps until they read it, and it is a loss.
__device__ __forceinline__ void prefetch_span(const Span& s) {
  if (s.shadow.data && s.exp_avg.dtype == Dtype::Float32) return;
  const int count = packed_count(s);
  prefetch_to_l2(s.param, count);
  prefetch_to_l2(s.grad, count);
  prefetch_to_l2(s.exp_avg, count);
  prefetch_to_l2(s.exp_avg_sq, count);
  prefetch_to_l2(s.master, count);
  prefetch_to_l2(s.shadow, count);
}

// For the usual spans, whose parameter, gradient and moments have one dtype. Choosing each
// conversion at run time would cost halves three or four points of bandwidth.
template <Dtype kDtype>
__device__ __forceinline__ void update_uniform(Span s, const Coefficients& c, int end) {
  s.param.dtype = s.grad.dtype = s.exp_avg.dtype = s.exp_avg_sq.dtype = kDtype;
  s.master.data = nullptr;
  if (kDtype == Dtype::Float32 || s.shadow.data) {
    update_range<4>(s, c, 0, end);
  } else {
    update_range<8>(s, c, 0, end);
  }
}

// Takes as many elements at a time as make 16 bytes of the widest array, and the rest singly.
__device__ __forceinline__ void update_span(const Span& s, const Coefficients& c) {
  const Dtype dtype = s.param.dtype;
  const int packed = packed_count(s);
  if (s.grad.dtype != dtype || s.exp_avg.dtype != dtype || s.master.data) {
    update_range<4>(s, c, 0, packed);
  } else if (dtype == Dtype::Float32) {
    update_uniform<Dtype::Float32>(s, c, packed);
  } else if (dtype == Dtype::BFloat16) {
    update_uniform<Dtype::BFloat16>(s, c, packed);
  } else {
    update_uniform<Dtype::Float16>(s, c, packed);
  }
  update_range<1>(s, c, packed, s.count);
}

// `readers` has a counter for each slot, which is zero between launches.
__global__ void __launch_bounds__(kThreads, kBlocksPerSm)
    fused_adam_kernel(const Arguments arguments, uint32_t* readers) {
  const Step& step = arguments.step;
  if (step.found_inf && *step.found_inf != 0) return;
  const int32_t chunk = arguments.batch.first_chunk + blockIdx.x;
  const int32_t index = step.slot_of_chunk[chunk];
  const Slot slot = step.slots[index];
  void* grad = arguments.grad_of_slot(index);
  if (!grad) return;
  const Span span = span_of(slot, grad, chunk);

  // One warp prefetches the data while another computes the coefficients.
  if (threadIdx.x == warpSize) prefetch_span(span);
  __shared__ Coefficients shared;
  float t;
  if (threadIdx.x == 0) {
    t = *slot.step + 1;
    shared = coefficients_at(t, arguments.rates_of_group(slot.group), step);
  }
  __syncthreads();

  // Every block of a tensor must see the old step count, so the last to have read it writes the
  // new one. The counter then wraps to zero, ready for the next launch.
  const uint32_t last = slot.numel ? (slot.numel - 1) >> (__ffs(slot.chunk_size) - 1) : 0;
  uint32_t ticket;
  if (threadIdx.x == 0) ticket = atomicInc(&readers[index], last);

  update_span(span, shared);

  if (threadIdx.x == 0 && ticket == last) *slot.step = t;
}

}  // namespace toolpin::adam
