// What Python passes to an Adam kernel, on any device. _adam/abi.py mirrors these structs.
#pragma once

#include <math.h>

#include "toolpin/api.h"

namespace toolpin::adam {

// One parameter and its state. All its arrays are dense and in the same element order.
// A slot of zeros means a parameter that this kernel does not update.
struct Slot {
  void* param;
  void* exp_avg;
  void* exp_avg_sq;
  float* master;  // an fp32 copy of a half parameter, or null
  float* shadow;  // the moving average of the parameter, or null
  float* step;    // updates so far; the kernel advances it
  int64_t numel;
  int32_t first_chunk;
  int32_t group;
  Dtype param_dtype;
  Dtype grad_dtype;
  Dtype moment_dtype;
  int32_t chunk_size;  // in elements: adam_chunk_bytes() of the widest array
  double norm_weight;  // below 1 where several ranks add the same gradient to the norm
};
static_assert(sizeof(Slot) == 80);

// One parameter group's hyperparameters for this step.
struct Group {
  const float* lr_on_device;  // takes the place of `lr`; may be null
  double lr;
  double beta1;
  double beta2;
  double eps;
  double weight_decay;
  int32_t adamw;
  int32_t bias_correction;
};
static_assert(sizeof(Group) == 56);

// Every slot is cut into chunks, the unit of work of a block or a thread. A slot has at least one,
// so that an empty tensor's step advances too. Chunks are numbered in order of group.
struct Step {
  // In the memory of the device:
  const Slot* slots;
  const int32_t* slot_of_chunk;
  void** grads;               // one a slot, null where absent; GPU launches carry their own
  const float* grad_scale;    // gradients are divided by it; may be null
  const float* found_inf;     // nothing changes if it is nonzero; may be null
  const float* squared_norm;  // of all gradients, after scaling; null for no clipping
  const float* ema_updates;   // steps before this one; null for no warm-up
  // In the memory of the host:
  const Group* groups;
  const int32_t* group_starts;  // each group's first chunk, then the number of chunks
  float grad_factor;            // gradients are multiplied by it
  float max_grad_norm;
  float ema_rest;  // 1 - ema_decay
  int32_t slot_count;
  int32_t group_count;
};
static_assert(sizeof(Step) == 96);

// A group in fp32. Differences and logarithms are taken in double first: 1 - 0.999f is wrong in
// its fifth digit.
struct Rates {
  const float* lr_on_device;
  float lr;
  float beta1, rest1, log_beta1;
  float beta2, rest2, log_beta2;
  float eps;
  float l2;     // share of the parameter added to the gradient (Adam)
  float decay;  // the same for the direction of the update (AdamW)
};

inline Rates rates_of(const Group& group) {
  Rates rates;
  rates.lr_on_device = group.lr_on_device;
  rates.lr = group.lr;
  rates.beta1 = group.beta1;
  rates.beta2 = group.beta2;
  rates.rest1 = 1 - group.beta1;
  rates.rest2 = 1 - group.beta2;
  // With a logarithm of minus infinity, beta^t is 0 and the correction is 1.
  rates.log_beta1 = group.bias_correction ? log(group.beta1) : -INFINITY;
  rates.log_beta2 = group.bias_correction ? log(group.beta2) : -INFINITY;
  rates.eps = group.eps;
  rates.l2 = group.adamw ? 0 : group.weight_decay;
  rates.decay = group.adamw ? group.weight_decay : 0;
  return rates;
}

// The factors of one tensor's update:
//   g = grad * grad_factor + l2 * p
//   m = beta1 * m + rest1 * g
//   v = beta2 * v + rest2 * g * g
//   p = p - (step_size * m / (sqrt(v) * root_correction + eps) + shrink * p)
//   s = s + ema_rest * (p - s)
struct Coefficients {
  Rates rates;
  float grad_factor;
  float step_size;        // lr / (1 - beta1^t)
  float root_correction;  // 1 / sqrt(1 - beta2^t)
  float shrink;           // lr * decay
  float ema_rest;
};

// What turns a stored gradient into the true one.
TOOLPIN_INLINE float unscaling_of(const Step& step) {
  return step.grad_scale ? step.grad_factor / *step.grad_scale : step.grad_factor;
}

// As in torch.nn.utils.clip_grad_norm_, down to the 1e-6 and to a NaN norm giving NaN.
TOOLPIN_INLINE float clipping_of(const Step& step) {
  if (!step.squared_norm) return 1;
  const float ratio = step.max_grad_norm / (sqrtf(*step.squared_norm) + 1e-6f);
  return ratio > 1 ? 1 : ratio;
}

// During warm-up the decay is (1 + n) / (10 + n) at the n-th step.
TOOLPIN_INLINE float ema_rest_of(const Step& step) {
  return step.ema_updates ? fmaxf(step.ema_rest, 9 / (*step.ema_updates + 11)) : step.ema_rest;
}

TOOLPIN_INLINE Coefficients coefficients_at(float t, Rates rates, const Step& step) {
  const float lr = rates.lr_on_device ? *rates.lr_on_device : rates.lr;
  return {rates,
          unscaling_of(step) * clipping_of(step),
          lr / -expm1f(t * rates.log_beta1),
          1 / sqrtf(-expm1f(t * rates.log_beta2)),
          lr * rates.decay,
          ema_rest_of(step)};
}

// A run of consecutive elements of one slot.
struct Span {
  Array param, grad, exp_avg, exp_avg_sq, master, shadow;
  int count;
};

TOOLPIN_INLINE Span span_of(const Slot& slot, void* grad, int32_t chunk) {
  const int64_t first = int64_t{chunk - slot.first_chunk} * slot.chunk_size;
  const int64_t left = slot.numel - first;
  return {Array{slot.param, slot.param_dtype}.from(first),
          Array{grad, slot.grad_dtype}.from(first),
          Array{slot.exp_avg, slot.moment_dtype}.from(first),
          Array{slot.exp_avg_sq, slot.moment_dtype}.from(first),
          Array{slot.master ? slot.master + first : nullptr, Dtype::Float32},
          Array{slot.shadow ? slot.shadow + first : nullptr, Dtype::Float32},
          static_cast<int>(left < slot.chunk_size ? left : slot.chunk_size)};
}

}  // namespace toolpin::adam
