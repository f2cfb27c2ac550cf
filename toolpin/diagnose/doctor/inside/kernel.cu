// Tests that nvcc and its host compiler can compile torch's and the standard library's headers.
#include <c10/util/Half.h>
#include <cuda_runtime.h>

#include <functional>

__global__ void write_seven(float* out) { *out = static_cast<float>(c10::Half(7.0f)); }

// Runs the kernel. Returns an error message, or null on success.
const char* run_kernel(cudaStream_t stream) {
  float* out = nullptr;
  float result = 0;
  cudaError_t status = cudaMalloc(&out, sizeof result);
  if (status == cudaSuccess) {
    write_seven<<<1, 1, 0, stream>>>(out);
    status = cudaGetLastError();
  }
  if (status == cudaSuccess) status = cudaStreamSynchronize(stream);
  if (status == cudaSuccess) status = cudaMemcpy(&result, out, sizeof result, cudaMemcpyDefault);
  cudaFree(out);
  if (status != cudaSuccess) return cudaGetErrorString(status);
  return result == 7 ? nullptr : "the kernel wrote a wrong value";
}
