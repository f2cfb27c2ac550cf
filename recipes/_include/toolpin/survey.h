// Reads many tensors at once: the native half of _survey.py. Include it in one source file of a
// library.
//
// Reading a tensor follows a chain of pointers, and by the time of an optimizer's step few of them
// are in cache. Everything here except the plain loops makes those cache misses overlap.
#pragma once

#include "toolpin/tensor.h"

namespace toolpin {

// An object, and its chain at the last fingerprint. The chain only guides prefetches, so a stale
// one costs time and changes no result.
struct Footprint {
  void *object, *impl, *storage;
};

struct Entry {
  void* dict;
  uint64_t version;
};

// The last walk through a state: its dicts, and a footprint for each value in them and then for
// each parameter. It holds no references; while no dict has a new version, they hold the values.
// Mirrors _Trail in _survey.py.
struct Trail {
  Entry* entries;
  Footprint* footprints;
  intptr_t entry_room, footprint_room;  // each array has kAhead more, for prefetches to read
  intptr_t entry_count, value_count;
  uint64_t version;  // of the state itself; 0 if it must be walked again
  uint64_t keys;     // a hash of both keys of each value
  uint64_t overflows;
};

// Mirrors _Watch in _survey.py.
struct Watch {
  const Interpreter* python;
  Trail* trail;
  intptr_t count;  // of the parameters, and of each array below
  uint64_t* addresses;
  uint64_t* layouts;
  const uint64_t* familiar;
};

// Mirror the constants of _survey.py.
enum Verdict : int { kFamiliar, kUnfamiliar, kDeclined };
constexpr int kAhead = 16;

// Where a dict points to its entries, and a TensorImpl to the record that stores its gradient. These
// too only guide prefetches.
constexpr intptr_t kEntriesHint = 32;
constexpr intptr_t kAutogradHint = 24;

TOOLPIN_HOST_INLINE void prefetch(void* object, intptr_t offset) {
  __builtin_prefetch(field_at(object, offset));
}

// Every cache line of a TensorImpl from its storage, at byte 16, to the end of its Geometry.
TOOLPIN_HOST_INLINE void prefetch_impl(void* impl) {
  prefetch(impl, 16), prefetch(impl, 80), prefetch(impl, 144), prefetch(impl, 171);
}

TOOLPIN_HOST_INLINE void prefetch_autograd(void* impl) {
  void* record = pointer_at(impl, kAutogradHint);
  prefetch(record, 0), prefetch(record, 40);
}

inline bool is_current(const Interpreter& python, const Trail& trail, void* state) {
  if (!trail.version || dict_version_of(python, state) != trail.version) return false;
  for (const Entry* at = trail.entries; at < trail.entries + trail.entry_count; ++at) {
    prefetch(at[kAhead].dict, python.dict_version_offset);
    if (dict_version_of(python, at->dict) != at->version) return false;
  }
  return true;
}

// A line that is only read need not be written back to memory.
template <typename T>
TOOLPIN_HOST_INLINE void refresh(T& place, T value) {
  if (place != value) place = value;
}

// Lists the values of the dicts that are the values of `state`. Returns whether they fit.
inline bool walk(const Interpreter& python, Trail& trail, void* state) {
  trail.version = 0;
  intptr_t entries = 0, values = 0;
  uint64_t keys = kSeed;
  void *param, *dict, *key, *value;
  for (intptr_t at_dict = 0; python.dict_next(state, &at_dict, &param, &dict);) {
    if (!is_instance(python, dict, python.dict_type)) continue;
    if (entries == trail.entry_room) return false;
    Entry* const entry = trail.entries + entries++;
    prefetch(entry[kAhead].dict, python.type_offset), prefetch(entry[kAhead].dict, kEntriesHint);
    *entry = {dict, dict_version_of(python, dict)};
    for (intptr_t at = 0; python.dict_next(dict, &at, &key, &value);) {
      if (values == trail.footprint_room) return false;
      refresh(trail.footprints[values++].object, value);
      keys = mix(keys, word_of(param), word_of(key));
    }
  }
  trail.entry_count = entries, trail.value_count = values, trail.keys = keys;
  trail.version = dict_version_of(python, state);
  return true;
}

// Takes into `hash` the address and layout of each object that is a tensor.
template <bool kParameters>
TOOLPIN_HOST_INLINE uint64_t add_tensors(const Interpreter& python, uint64_t hash, Footprint* at,
                                         Footprint* end) {
  for (; at < end; ++at) {
    const Footprint& ahead = at[kAhead];
    prefetch(ahead.object, 8), prefetch(ahead.object, python.handle_offset);
    prefetch_impl(ahead.impl);
    prefetch(ahead.storage, 16);
    void* tensor = handle_of(python, at->object);
    if (tensor) {
      void* impl = pointer_at(tensor, 0);
      refresh(at->impl, impl), refresh(at->storage, storage_of(python, impl));
      if (kParameters) prefetch_autograd(impl);
    }
    const Reading reading = read_tensor(python, tensor, false);
    hash = mix(hash, reading.address, reading.layout);
  }
  return hash;
}

constexpr int kBatch = 32;

// Calls `visit(objects, size, first)` for each batch of the items in a list of lists, so that it
// can take each link of the chain for a whole batch at a time. Returns whether every call returned
// true and there were `watch.count` items.
template <typename Visit>
TOOLPIN_HOST_INLINE bool for_batches(const Watch& watch, void* lists, Visit visit) {
  const Interpreter& python = *watch.python;
  intptr_t first = 0;
  for (intptr_t number = 0; number < python.list_size(lists); ++number) {
    void* list = python.list_item(lists, number);
    const intptr_t length = python.list_size(list);
    if (length > watch.count - first) return false;
    for (intptr_t start = 0; start < length; start += kBatch) {
      const int size = length - start < kBatch ? length - start : kBatch;
      void* objects[kBatch];
      for (int i = 0; i < size; ++i) prefetch(objects[i] = python.list_item(list, start + i), 16);
      if (!visit(objects, size, first + start)) return false;
    }
    first += length;
  }
  return first == watch.count;
}

}  // namespace toolpin

// In each of these, `lists` is a list of lists.

// Hashes the place, address and layout of every parameter and of every tensor in `state`, a dict of
// dicts. With more objects than the watch has room for, no two results are equal.
TOOLPIN_API uint64_t toolpin_fingerprint(const toolpin::Watch* watch, void* lists, void* state) {
  using namespace toolpin;
  const Interpreter python = *watch->python;
  Trail& trail = *watch->trail;
  if (!is_current(python, trail, state) && !walk(python, trail, state)) return ++trail.overflows;
  uint64_t hash = trail.keys;
  Footprint *const params = trail.footprints + trail.value_count, *end = params;
  for (intptr_t number = 0; number < python.list_size(lists); ++number) {
    void* list = python.list_item(lists, number);
    const intptr_t length = python.list_size(list);
    if (length > trail.footprints + trail.footprint_room - end) return ++trail.overflows;
    for (intptr_t i = 0; i < length; ++i) {
      void* param = python.list_item(list, i);
      refresh(end++->object, param);
      hash = mix(hash, word_of(param), length - i);
    }
    hash = mix(hash, kSeed, length);
  }
  hash = add_tensors<false>(python, hash, trail.footprints, params);
  // Last, so that they are still in cache when their gradients are read.
  return add_tensors<true>(python, hash, params, end);
}

// Writes the addresses and layouts of the items, or of their gradients. It declines the gradient of
// a subclass, which may override `.grad`.
TOOLPIN_API toolpin::Verdict toolpin_read(const toolpin::Watch* watch, void* lists,
                                          bool gradients) {
  using namespace toolpin;
  const Interpreter python = *watch->python;
  Verdict verdict = kFamiliar;
  const auto read = [&](void** items, int size, intptr_t first) {
    for (int i = 0; i < size; ++i) {
      if (gradients && !is_plain_tensor(python, items[i])) return false;
      items[i] = handle_of(python, items[i]);
      if (gradients) prefetch_autograd(pointer_at(items[i], 0));
    }
    for (int i = 0; i < size; ++i) {
      if (gradients) items[i] = gradient_of(python, items[i]);
      if (items[i]) prefetch_impl(pointer_at(items[i], 0));
    }
    for (int i = 0; i < size; ++i) {
      void* storage = items[i] ? storage_of(python, pointer_at(items[i], 0)) : nullptr;
      if (storage) prefetch(storage, 16), prefetch(storage, 48);
    }
    for (int i = 0; i < size; ++i) {
      const Reading reading = read_tensor(python, items[i], true);
      watch->addresses[first + i] = reading.address;
      watch->layouts[first + i] = reading.layout;
      if (reading.layout && reading.layout != watch->familiar[first + i]) verdict = kUnfamiliar;
    }
    return true;
  };
  return for_batches(*watch, lists, read) ? verdict : kDeclined;
}

// Advances the version of each tensor for which the last reading found an address. Only for an
// interpreter whose fields may be read.
TOOLPIN_API void toolpin_mark_changed(const toolpin::Watch* watch, void* lists) {
  using namespace toolpin;
  const Interpreter python = *watch->python;
  for_batches(*watch, lists, [&](void** items, int size, intptr_t first) {
    uint32_t* versions[kBatch];
    for (int i = 0; i < size; ++i) {
      items[i] = watch->addresses[first + i] ? handle_of(python, items[i]) : nullptr;
      if (items[i]) prefetch(pointer_at(items[i], 0), python.counter_offset);
    }
    for (int i = 0; i < size; ++i) {
      versions[i] = items[i] ? version_of(python, items[i]) : nullptr;
      if (versions[i]) prefetch(versions[i], 0);
    }
    for (int i = 0; i < size; ++i) {
      if (versions[i]) __atomic_fetch_add(versions[i], 1, __ATOMIC_RELAXED);
    }
    return true;
  });
}

namespace toolpin {

// Whether no tensor has moved and every gradient is familiar. It writes the gradients' addresses.
inline bool is_as_planned(const Watch* watch, uint64_t fingerprint, void* lists, void* state) {
  return toolpin_fingerprint(watch, lists, state) == fingerprint &&
         toolpin_read(watch, lists, true) == kFamiliar;
}

}  // namespace toolpin
