#include <torch/extension.h>

torch::Tensor scaled_add(torch::Tensor x, torch::Tensor y, float scale) {
  TORCH_CHECK(x.sizes() == y.sizes() && x.device() == y.device(),
              "`x` and `y` must have one shape, and be on one device");
  x = x.contiguous();
  y = y.contiguous();
  torch::Tensor result = torch::empty_like(x);
  const float *left = x.data_ptr<float>(), *right = y.data_ptr<float>();
  float* out = result.data_ptr<float>();
  TORCH_CHECK(x.device().is_cpu(), "`bound` has no kernel for ", x.device());
  at::parallel_for(0, x.numel(), 1 << 15, [=](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) out[i] = scale * left[i] + right[i];
  });
  return result;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) { module.def("scaled_add", &scaled_add); }
