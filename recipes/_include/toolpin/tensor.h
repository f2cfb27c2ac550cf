// Reads the address and layout of one torch.Tensor, with the headers and symbols of neither Python
// nor torch: _internals.py finds the functions and fields at run time. The caller holds the
// interpreter lock.
#pragma once

#include "toolpin/api.h"

namespace toolpin {

// Mirrors Interpreter in _internals.py. The getters are `aoti_torch_get_*`, which return 0 on
// success. Their `tensor` is a handle: the address of an at::Tensor, which is one pointer to a
// TensorImpl.
struct Interpreter {
  intptr_t (*list_size)(void* list);
  void* (*list_item)(void* list, intptr_t index);
  int (*dict_next)(void* dict, intptr_t* position, void** key, void** value);
  int (*is_subtype)(void* type, void* base);
  void* dict_type;
  void* tensor_type;
  void* parameter_type;
  intptr_t type_offset;          // of the type, in any Python object
  intptr_t dict_version_offset;  // of the number that a write renews, in a dict; 0 if it has none
  intptr_t handle_offset;        // of the at::Tensor, in a torch.Tensor
  intptr_t geometry_offset;      // of the Geometry, in a TensorImpl; 0 if no field may be read
  intptr_t storage_offset;       // of the pointer to the StorageImpl, in a TensorImpl
  intptr_t memory_offset;        // of the Memory, in a StorageImpl
  intptr_t counter_offset;       // of the pointer to the version counter, in a TensorImpl
  intptr_t version_offset;       // of the version, in that counter
  uint64_t negative_key;         // the bit of a Geometry's keys that negates every value
  void* (*grad_of)(void* impl);  // the handle of a tensor's gradient; may be null
  void* undefined_impl;          // where that handle points if there is no gradient
  int32_t (*get_data_ptr)(void* tensor, void** out);
  int32_t (*get_dim)(void* tensor, int64_t* out);
  int32_t (*get_sizes)(void* tensor, int64_t** out);
  int32_t (*get_strides)(void* tensor, int64_t** out);
  int32_t (*get_dtype)(void* tensor, int32_t* out);
  int32_t (*get_device_type)(void* tensor, int32_t* out);
  int32_t (*get_device_index)(void* tensor, int32_t* out);
  int32_t (*get_storage_size)(void* tensor, int64_t* out);
  int32_t (*get_storage_offset)(void* tensor, int64_t* out);
};

// The fields of a TensorImpl and of its StorageImpl that the getters return. Reading them here is
// several times faster. _internals.py mirrors both, and tests each against what torch says.
struct Geometry {
  static constexpr int kMaxDim = 5;  // with more, the sizes and strides are elsewhere
  int64_t dim;
  int64_t sizes[kMaxDim];
  int64_t strides[kMaxDim];
  int64_t storage_offset;
  int64_t numel;
  uint32_t dtype_and_device;
  uint64_t keys;
};

struct Memory {
  void* data;
  void* deleter;  // changes when the memory becomes copy-on-write
  void* context;
  int64_t device;
  int64_t size;
};

// Mirror the constants of _survey.py.
constexpr uint64_t kUnreadable = 1;
constexpr uint64_t kEmptyAddress = 16;

// As Watch in _survey.py describes them.
struct Reading {
  uint64_t address, layout;
};

constexpr uint64_t kSeed = 0x243f6a8885a308d3;

// Takes two words into a hash with one multiplication.
TOOLPIN_HOST_INLINE uint64_t mix(uint64_t hash, uint64_t first, uint64_t second) {
  const __uint128_t product = __uint128_t{hash ^ first} * (second ^ 0x9e3779b97f4a7c15);
  return uint64_t(product) ^ uint64_t(product >> 64);
}

inline uint64_t word_of(const void* pointer) { return reinterpret_cast<uint64_t>(pointer); }

template <typename T = void>
inline T* field_at(void* object, intptr_t offset) {
  return reinterpret_cast<T*>(static_cast<char*>(object) + offset);
}

inline void* pointer_at(void* object, intptr_t offset) { return *field_at<void*>(object, offset); }

inline bool is_instance(const Interpreter& python, void* object, void* base) {
  void* type = pointer_at(object, python.type_offset);
  return type == base || python.is_subtype(type, base);
}

// No two dicts, and no two states of one dict, have the same version. 0 where Python has none.
inline uint64_t dict_version_of(const Interpreter& python, void* dict) {
  return python.dict_version_offset ? *field_at<uint64_t>(dict, python.dict_version_offset) : 0;
}

inline bool is_plain_tensor(const Interpreter& python, void* object) {
  void* type = pointer_at(object, python.type_offset);
  return type == python.tensor_type || type == python.parameter_type;
}

// Returns the object's tensor handle, or null if it is not a tensor.
TOOLPIN_HOST_INLINE void* handle_of(const Interpreter& python, void* object) {
  const bool is_tensor =
      is_plain_tensor(python, object) || is_instance(python, object, python.tensor_type);
  return is_tensor ? field_at(object, python.handle_offset) : nullptr;
}

// Returns the handle of the tensor's gradient, or null if it has none.
inline void* gradient_of(const Interpreter& python, void* tensor) {
  void* handle = python.grad_of(pointer_at(tensor, 0));
  return pointer_at(handle, 0) == python.undefined_impl ? nullptr : handle;
}

// Null for a tensor without storage, and where no field may be read.
inline void* storage_of(const Interpreter& python, void* impl) {
  return python.geometry_offset ? pointer_at(impl, python.storage_offset) : nullptr;
}

inline uint64_t kind_of(int64_t dim, uint16_t dtype, uint8_t device_type, uint8_t device_index) {
  return dim << 32 | uint64_t{device_index} << 24 | device_type << 16 | dtype;
}

TOOLPIN_HOST_INLINE Reading reading_of(void* data, uint64_t layout, int64_t dim,
                                       const int64_t* sizes, const int64_t* strides) {
  uint64_t address = word_of(data);
  for (int64_t d = 0; d < dim; ++d) {
    layout = mix(layout, sizes[d], sizes[d] > 1 ? strides[d] : 0);
    if (sizes[d] == 0) address = kEmptyAddress;
  }
  return {address, address ? layout | 2 : kUnreadable};
}

// torch refuses a tensor without plain memory, and ends copy-on-write sharing.
__attribute__((noinline)) inline Reading ask_torch(const Interpreter& python, void* tensor) {
  void* data;
  int64_t dim, *sizes, *strides, size, offset;
  int32_t dtype, device_type, device_index;
  if (python.get_data_ptr(tensor, &data) || python.get_dim(tensor, &dim) ||
      python.get_sizes(tensor, &sizes) || python.get_strides(tensor, &strides) ||
      python.get_dtype(tensor, &dtype) || python.get_device_type(tensor, &device_type) ||
      python.get_device_index(tensor, &device_index) || python.get_storage_size(tensor, &size) ||
      python.get_storage_offset(tensor, &offset)) {
    return {0, kUnreadable};
  }
  const uint64_t kind = kind_of(dim, dtype, device_type, device_index);
  return reading_of(data, mix(mix(kSeed, size, 0), kind, offset), dim, sizes, strides);
}

// A view into freed storage still has an address. Where the address is expected to change, and so
// proves nothing, `sized` makes the size of the storage and the sign part of the layout.
TOOLPIN_HOST_INLINE Reading read_tensor(const Interpreter& python, void* tensor, bool sized) {
  if (!tensor) return {0, 0};
  void* impl = pointer_at(tensor, 0);
  void* storage = storage_of(python, impl);
  if (!storage) return ask_torch(python, tensor);
  const Geometry& g = *field_at<Geometry>(impl, python.geometry_offset);
  const uint64_t negated = sized ? g.keys & python.negative_key : 0;
  if (g.dim > Geometry::kMaxDim) {
    return negated ? Reading{0, kUnreadable} : ask_torch(python, tensor);
  }

  const Memory& memory = *field_at<Memory>(storage, python.memory_offset);
  void* data = memory.data;
  if (void* first; g.storage_offset) {  // Only torch knows the size of an element.
    if (python.get_data_ptr(tensor, &first)) return {0, kUnreadable};
    data = first;
  }
  uint64_t layout = mix(kSeed ^ negated, word_of(memory.deleter), g.dim << 32 | g.dtype_and_device);
  if (sized) layout = mix(layout, memory.size, g.storage_offset);
  return reading_of(data, layout, g.dim, g.sizes, g.strides);
}

// What autograd counts a tensor's writes with. An inference tensor has none.
inline uint32_t* version_of(const Interpreter& python, void* tensor) {
  void* counter = pointer_at(pointer_at(tensor, 0), python.counter_offset);
  return counter ? field_at<uint32_t>(counter, python.version_offset) : nullptr;
}

}  // namespace toolpin
