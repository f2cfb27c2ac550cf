// The host side of a CUDA entry point. Include it in one source file of a library.
//
// Each library has its own static CUDA runtime, so an entry point selects its device itself and
// returns its own cudaError_t, which native_loader.py turns into an exception.
#pragma once

#include "toolpin/api.h"

#define TOOLPIN_TRY(call)                                               \
  do {                                                                  \
    if (const cudaError_t error = (call); error != cudaSuccess) {       \
      cudaGetLastError(); /* Or the next call would report it again. */ \
      return error;                                                     \
    }                                                                   \
  } while (false)

namespace toolpin {

// Puts the caller's device back when it goes out of scope.
class DeviceGuard {
 public:
  DeviceGuard() = default;
  DeviceGuard(const DeviceGuard&) = delete;
  DeviceGuard& operator=(const DeviceGuard&) = delete;
  ~DeviceGuard() {
    if (previous_ >= 0) cudaSetDevice(previous_);
  }

  cudaError_t select(int device) {
    int current;
    TOOLPIN_TRY(cudaGetDevice(&current));
    if (current == device) return cudaSuccess;
    previous_ = current;
    return cudaSetDevice(device);
  }

 private:
  int previous_ = -1;
};

}  // namespace toolpin

TOOLPIN_API const char* toolpin_error_string(int code) {
  return cudaGetErrorString(static_cast<cudaError_t>(code));
}
