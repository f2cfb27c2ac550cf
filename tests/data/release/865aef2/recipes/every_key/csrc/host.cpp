#include "adam.h"
#include "own.h"
#include "toolpin/api.h"
#include "toolpin/half.h"
#include "toolpin/survey.h"
#include "toolpin/tensor.h"

using namespace toolpin;

static_assert(FROM_CXX_FLAGS == 1 && kFromIncludeDirs == 3 && _OPENMP > 0);
static_assert(int(Dtype::Float32) == 0 && int(Dtype::Float16) == 1 && int(Dtype::BFloat16) == 2);
static_assert(kBFloat16NaN == 0x7fc0);

TOOLPIN_INLINE float rounded(float x) {
  return from_float16(to_float16(from_bfloat16(to_bfloat16(x))));
}

TOOLPIN_HOST_INLINE float second(Array array) {
  return bit_cast<float>(*static_cast<uint32_t*>(array.from(1).at(0)));
}

TOOLPIN_API float halved(float x) {
  float values[] = {0, x};
  return rounded(second({values, Dtype::Float32})) / size_of(Dtype::Float16);
}
