// Softmax of scale * x over the columns up to the diagonal, and its gradient:
//
//   y = exp(scale * x) / sum(exp(scale * x))        dx = scale * y * (dy - sum(dy * y))
//
// Both are bound by memory. A row stays in registers between its reduction and its store, so each
// visible element is read once; packs above the diagonal are not read, and their zeros are written
// while the loads are in flight. Rows too long for that are read twice, the second time from cache.
#include <float.h>
#include <math.h>

#include <algorithm>
#include <type_traits>

#include "row.cuh"
#include "toolpin/launch.cuh"

namespace toolpin::softmax {

constexpr int kStreamingThreads = 512;
// Rows of a warp or less share a block of this size.
constexpr int kSharedBlockThreads = 128;
// Keeps a row's index within a launch, and the grid, in 31 bits.
constexpr int64_t kRowsPerLaunch = 1 << 30;

struct Forward {
  const void* x;
  void* y;
  // exp(scale * x) is 2^(rate * sign * x), with a positive rate. The rate applies only once the
  // maximum is subtracted, so a large x neither overflows nor loses digits.
  float sign;
  float rate;

  template <typename R>
  __device__ __forceinline__ typename R::Values logits(const R& row, typename R::Bits bits,
                                                       int at) const {
    auto values = R::unpack(bits);
    for (float& value : values.lane) value *= sign;
    return row.fill_hidden(values, at, -INFINITY);
  }

  __device__ __forceinline__ float weight(float logit, float max) const {
    float power = (logit - max) * rate;
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(power));
    return power;
  }
};

struct Backward {
  const void* dy;
  const void* y;
  void* dx;
  float scale;

  template <int N>
  __device__ __forceinline__ Floats<N> gradient(Floats<N> dys, Floats<N> ys, float dot) const {
    for (int i = 0; i < N; ++i) dys.lane[i] = scale * ys.lane[i] * (dys.lane[i] - dot);
    return dys;
  }
};

// The largest block in which a thread has the registers for its packs. A longer row is read twice.
template <typename R, typename Pass>
constexpr int kMaxThreads =
    std::min(1024, (std::is_same_v<Pass, Forward> ? 1664 : 1536) - 128 * R::kPacks);

template <int N>
__device__ __forceinline__ float add_products(float sum, Floats<N> a, Floats<N> b) {
  for (int i = 0; i < N; ++i) sum = fmaf(a.lane[i], b.lane[i], sum);
  return sum;
}

template <typename R>
__device__ __forceinline__ void zero_masked_packs(const R& row, void* out) {
#pragma unroll
  for (int k = 0; k < R::kPacks; ++k) {
    const int at = row.position(k);
    if (!row.shows(at) && row.holds(at)) row.store_zeros(out, at);
  }
}

template <typename R>
__global__ void __launch_bounds__((kMaxThreads<R, Forward>)) resident(Rows rows, Forward f) {
  const R row(rows);
  typename R::Bits bits[R::kPacks];
#pragma unroll
  for (int k = 0; k < R::kPacks; ++k) {
    if (row.shows(row.position(k))) bits[k] = row.load(f.x, row.position(k));
  }
  zero_masked_packs(row, f.y);

  typename R::Values values[R::kPacks];
  float max = -INFINITY;
#pragma unroll
  for (int k = 0; k < R::kPacks; ++k) {
    if (!row.shows(row.position(k))) break;
    values[k] = f.logits(row, bits[k], row.position(k));
    for (float value : values[k].lane) max = fmaxf(max, value);
  }
  max = reduce_row<Max>(max);

  float sum = 0;
#pragma unroll
  for (int k = 0; k < R::kPacks; ++k) {
    if (!row.shows(row.position(k))) break;
    for (float& value : values[k].lane) sum += value = f.weight(value, max);
  }
  const float inverse = __fdividef(1, reduce_row<Sum>(sum));

#pragma unroll
  for (int k = 0; k < R::kPacks; ++k) {
    if (!row.shows(row.position(k))) break;
    for (float& value : values[k].lane) value *= inverse;
    row.store(f.y, row.position(k), values[k]);
  }
}

template <typename R>
__global__ void __launch_bounds__((kMaxThreads<R, Backward>)) resident(Rows rows, Backward b) {
  const R row(rows);
  typename R::Bits dy[R::kPacks], y[R::kPacks];
#pragma unroll
  for (int k = 0; k < R::kPacks; ++k) {
    if (!row.shows(row.position(k))) continue;
    dy[k] = row.load(b.dy, row.position(k));
    y[k] = row.load(b.y, row.position(k));
  }
  zero_masked_packs(row, b.dx);

  float dot = 0;
#pragma unroll
  for (int k = 0; k < R::kPacks; ++k) {
    const int at = row.position(k);
    if (!row.shows(at)) break;
    dot = add_products(dot, R::unpack(row.clear_hidden(dy[k], at)),
                       R::unpack(row.clear_hidden(y[k], at)));
  }
  dot = reduce_row<Sum>(dot);

#pragma unroll
  for (int k = 0; k < R::kPacks; ++k) {
    if (!row.shows(row.position(k))) break;
    row.store(b.dx, row.position(k), b.gradient(R::unpack(dy[k]), R::unpack(y[k]), dot));
  }
}

template <typename R>
__global__ void __launch_bounds__(kStreamingThreads) streaming(Rows rows, Forward f) {
  const R row(rows);
  // The sum is relative to the maximum so far. Starting from a finite one keeps -inf - -inf out.
  float max = -FLT_MAX, sum = 0;
  for (int k = 0, at; row.shows(at = row.position(k)); ++k) {
    const auto values = f.logits(row, row.load(f.x, at), at);
    const float previous = max;
    for (float value : values.lane) max = fmaxf(max, value);
    sum *= f.weight(previous, max);
    for (float value : values.lane) sum += f.weight(value, max);
  }
  const float row_max = reduce_row<Max>(max);
  const float inverse = __fdividef(1, reduce_row<Sum>(sum * f.weight(max, row_max)));

  int k = 0, at;
  for (; row.shows(at = row.position(k)); ++k) {
    auto values = f.logits(row, row.load(f.x, at), at);
    for (float& value : values.lane) value = f.weight(value, row_max) * inverse;
    row.store(f.y, at, values);
  }
  for (; row.holds(at = row.position(k)); ++k) row.store_zeros(f.y, at);
}

template <typename R>
__global__ void __launch_bounds__(kStreamingThreads) streaming(Rows rows, Backward b) {
  const R row(rows);
  float dot = 0;
  for (int k = 0, at; row.shows(at = row.position(k)); ++k) {
    const auto dy = row.load(b.dy, at), y = row.load(b.y, at);
    dot = add_products(dot, R::unpack(row.clear_hidden(dy, at)),
                       R::unpack(row.clear_hidden(y, at)));
  }
  dot = reduce_row<Sum>(dot);

  int k = 0, at;
  for (; row.shows(at = row.position(k)); ++k) {
    const auto dy = row.load(b.dy, at), y = row.load(b.y, at);
    row.store(b.dx, at, b.gradient(R::unpack(dy), R::unpack(y), dot));
  }
  for (; row.holds(at = row.position(k)); ++k) row.store_zeros(b.dx, at);
}

constexpr int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

template <Dtype kDtype, typename Pass>
cudaError_t launch(Pass pass, int64_t matrices, int length, cudaStream_t stream) {
  using Even = Row<kDtype, false>;
  using Ragged = Row<kDtype, true>;
  const bool ragged = length % Even::kLanes != 0;
  // A ragged row can start at the last element of a pack.
  const int packs = divide_up(length + (ragged ? Even::kLanes - 1 : 0), Even::kLanes);
  int threads = divide_up(packs, Even::kPacks);

  void (*kernel)(Rows, Pass) = resident<Even>;
  if (ragged) kernel = resident<Ragged>;
  // Speed follows how many rows run at once, so a second or third warp that is mostly idle costs
  // more than the registers of one more pack: up to 17 points of bandwidth on an H200.
  if constexpr (Even::kSize == 2) {
    const int fewer = divide_up(packs, Even::kPacks + 1);
    if (threads <= 3 * kWarp && divide_up(fewer, kWarp) < divide_up(threads, kWarp)) {
      threads = fewer;
      kernel = resident<Row<kDtype, false, 1>>;
      if (ragged) kernel = resident<Row<kDtype, true, 1>>;
    }
  }
  dim3 block;
  if (threads > kMaxThreads<Even, Pass>) {
    kernel = streaming<Ragged>;
    block.x = kStreamingThreads;
  } else if (threads > kWarp) {
    block.x = divide_up(threads, kWarp) * kWarp;
  } else {
    while (int(block.x) < threads) block.x *= 2;
    block.y = kSharedBlockThreads / block.x;
  }

  const int64_t total = matrices * length;
  const int64_t most = kRowsPerLaunch / length * length;
  for (int64_t first = 0; first < total; first += most) {
    const uint32_t count = total - first < most ? total - first : most;
    kernel<<<divide_up(count, block.y), block, 0, stream>>>({first, count, uint32_t(length)}, pass);
    TOOLPIN_TRY(cudaGetLastError());
  }
  return cudaSuccess;
}

template <typename Pass>
cudaError_t run(Pass pass, int64_t matrices, int length, int dtype, int device,
                cudaStream_t stream) {
  DeviceGuard guard;
  TOOLPIN_TRY(guard.select(device));
  switch (static_cast<Dtype>(dtype)) {
    case Dtype::Float32:
      return launch<Dtype::Float32>(pass, matrices, length, stream);
    case Dtype::Float16:
      return launch<Dtype::Float16>(pass, matrices, length, stream);
    case Dtype::BFloat16:
      return launch<Dtype::BFloat16>(pass, matrices, length, stream);
  }
  return cudaErrorInvalidValue;
}

}  // namespace toolpin::softmax

// Every array is contiguous, aligned to 16 bytes, and has `matrices` times `length` squared
// elements, with a length of at least 1.
TOOLPIN_API int causal_softmax_forward(const void* x, void* y, double scale, int64_t matrices,
                                       int length, int dtype, int device, cudaStream_t stream) {
  using namespace toolpin::softmax;
  const float sign = (scale > 0) - (scale < 0);
  const float rate = fmin(fmax(fabs(scale) * M_LOG2E, FLT_MIN), FLT_MAX);
  return run(Forward{x, y, sign, rate}, matrices, length, dtype, device, stream);
}

TOOLPIN_API int causal_softmax_backward(const void* dy, const void* y, void* dx, double scale,
                                        int64_t matrices, int length, int dtype, int device,
                                        cudaStream_t stream) {
  using namespace toolpin::softmax;
  return run(Backward{dy, y, dx, float(scale)}, matrices, length, dtype, device, stream);
}
