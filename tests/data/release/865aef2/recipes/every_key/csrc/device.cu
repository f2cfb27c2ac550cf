#include "toolpin/launch.cuh"
#include "toolpin/pack.cuh"

using namespace toolpin;

static_assert(FROM_NVCC_FLAGS == 2);

__global__ void convert_kernel(Array from, Array to) {
  prefetch_to_l2(from, 4);
  const Pack<4> pack = load<4>(from, 0);
  Floats<4> values = widen(pack, from.dtype);
  values.lane[0] = widen_half(narrow_pair(values.lane[0], 0, Dtype::Float16), Dtype::Float16);
  store(to, 0, narrow(values, to.dtype));
}

TOOLPIN_API int convert(Array from, Array to, int device) {
  DeviceGuard guard;
  TOOLPIN_TRY(guard.select(device));
  convert_kernel<<<1, 1>>>(from, to);
  return cudaGetLastError();
}
