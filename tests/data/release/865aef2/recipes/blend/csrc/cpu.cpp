// A C interface with no torch or Python header: it compiles in a moment, and serves every torch.
#include "toolpin/api.h"

TOOLPIN_API void scaled_add_cpu(const float* x, const float* y, float* out, int64_t count,
                                float scale) {
#pragma omp parallel for simd
  for (int64_t i = 0; i < count; ++i) out[i] = scale * x[i] + y[i];
}
