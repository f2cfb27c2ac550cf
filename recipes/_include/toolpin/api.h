// What every library behind a plain C interface needs.
#pragma once

#include <stdint.h>

// Libraries are built with hidden visibility: this marks the functions that Python calls.
#define TOOLPIN_API extern "C" __attribute__((visibility("default")))

#define TOOLPIN_HOST_INLINE inline __attribute__((always_inline))
#ifdef __CUDACC__
#define TOOLPIN_INLINE __host__ __device__ __forceinline__
#else
#define TOOLPIN_INLINE TOOLPIN_HOST_INLINE
#endif

namespace toolpin {

// Mirrors DTYPE_CODES in native_loader.py.
enum class Dtype : uint8_t { Float32, Float16, BFloat16 };

TOOLPIN_INLINE int size_of(Dtype dtype) { return dtype == Dtype::Float32 ? 4 : 2; }

// An array whose element type is known at run time.
struct Array {
  void* data;
  Dtype dtype;

  TOOLPIN_INLINE void* at(int64_t index) const {
    return static_cast<char*>(data) + index * size_of(dtype);
  }
  TOOLPIN_INLINE Array from(int64_t index) const { return {at(index), dtype}; }
};

}  // namespace toolpin
