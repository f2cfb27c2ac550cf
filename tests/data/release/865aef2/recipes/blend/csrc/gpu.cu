#include "toolpin/launch.cuh"

constexpr int kThreads = 256;

__global__ void scaled_add_kernel(const float* x, const float* y, float* out, int64_t count,
                                  float scale) {
  const int64_t i = int64_t(blockIdx.x) * kThreads + threadIdx.x;
  if (i < count) out[i] = scale * x[i] + y[i];
}

// Returns a cudaError_t, which `Library.check` turns into an exception.
TOOLPIN_API int scaled_add_cuda(const float* x, const float* y, float* out, int64_t count,
                                float scale, int device, cudaStream_t stream) {
  if (count == 0) return cudaSuccess;
  toolpin::DeviceGuard guard;
  TOOLPIN_TRY(guard.select(device));
  const unsigned blocks = (count + kThreads - 1) / kThreads;
  scaled_add_kernel<<<blocks, kThreads, 0, stream>>>(x, y, out, count, scale);
  return cudaGetLastError();
}
