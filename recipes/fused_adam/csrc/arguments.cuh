// The arguments of one launch. Gradients' addresses and hyperparameters travel in them: they are
// copied during the launch, so nothing on the host has to outlive it, and a CUDA graph keeps its
// own.
#pragma once

#include <string.h>

#include "adam.h"

namespace toolpin::adam {

// Consecutive slots whose addresses and groups fit in one launch. batches.py mirrors it.
struct Batch {
  int32_t first_slot, slot_count;
  int32_t first_group, group_count;
  int32_t first_chunk, chunk_count;
};

struct Arguments {
  static constexpr int kWords = 494;
  static constexpr int kWordsPerGroup = sizeof(Rates) / sizeof(void*);

  Step step;
  Batch batch;
  union {  // the rates of the batch's groups, and then the gradients of its slots
    Rates rates[kWords / kWordsPerGroup];
    void* words[kWords];
  };

  Arguments(const Step& step, const Batch& batch, void* const* grads) : step(step), batch(batch) {
    for (int g = 0; g < batch.group_count; ++g) {
      rates[g] = rates_of(step.groups[batch.first_group + g]);
    }
    memcpy(words + batch.group_count * kWordsPerGroup, grads + batch.first_slot,
           batch.slot_count * sizeof(void*));
  }

  __device__ __forceinline__ Rates rates_of_group(int32_t group) const {
    return rates[group - batch.first_group];
  }
  __device__ __forceinline__ void* grad_of_slot(int32_t index) const {
    return words[batch.group_count * kWordsPerGroup + index - batch.first_slot];
  }
};
static_assert(sizeof(Rates) % sizeof(void*) == 0);
static_assert(sizeof(Arguments) + sizeof(void*) <= 4096, "a kernel's arguments are limited");

}  // namespace toolpin::adam
