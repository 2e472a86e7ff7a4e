// NumPy 2's structs and its table of functions. The extension is built without its headers.
#pragma once

#include <bit>

#include "base/object.h"

namespace legato::numpy {

struct Descriptor {
  PyObject base;
  PyTypeObject* scalar_type;
  char kind;
  char type;
  char byte_order;
  char unused;
  int number;
  uint64_t flags;
  Py_ssize_t item_size;
  Py_ssize_t alignment;
  PyObject* metadata;
  Py_hash_t hash;
  void* reserved[2];
  // Only the descriptors of the types that NumPy 1 had go on from here.
  void* subarray;
  PyObject* fields;
  PyObject* names;
};

struct Array {
  PyObject base;
  char* data;
  int rank;
  Py_ssize_t* sizes;
  Py_ssize_t* strides;
  PyObject* owner;
  Descriptor* descriptor;
  int flags;
  PyObject* weak_references;
  void* buffer_info;
  PyObject* allocator;
};

struct Scalar {
  PyObject base;
  char value[8];  // or more
};

inline constexpr int kOwnsData = 0x4;
inline constexpr int kAligned = 0x100;
inline constexpr int kWritable = 0x400;
inline constexpr int kWarnsOnWrite = static_cast<int>(1U << 31U);

// NumPy's table of functions, if it has been imported and has the interface that the structs above are from.
inline void** find_table() noexcept {
  constexpr unsigned kAbiVersion = 0x02000000;
  PyObject* module = PyDict_GetItemString(PyImport_GetModuleDict(), "numpy._core._multiarray_umath");
  if (module == nullptr || !PyModule_Check(module)) return nullptr;
  PyObject* capsule = PyDict_GetItemString(PyModule_GetDict(module), "_ARRAY_API");
  if (PyCapsule_IsValid(capsule, nullptr) == 0) return nullptr;
  void** table = static_cast<void**>(PyCapsule_GetPointer(capsule, nullptr));
  return reinterpret_cast<unsigned (*)()>(table[0])() == kAbiVersion ? table : nullptr;
}

// Of a type that NumPy 1 had.
inline bool is_bare(const Descriptor& descriptor) {
  return descriptor.metadata == nullptr && descriptor.names == nullptr;
}

// Unpickling makes a copy of NumPy's own descriptor. Other copies are byte-swapped, or have metadata or fields, which
// results inherit.
inline bool is_like(const Descriptor& descriptor, const Descriptor& own) {
  constexpr char kSwapped = std::endian::native == std::endian::little ? '>' : '<';
  return &descriptor == &own ||
         (descriptor.scalar_type == own.scalar_type && descriptor.byte_order != kSwapped && is_bare(descriptor));
}

struct Api {
  static constexpr int kTypes = 24;  // those that NumPy 1 had

  PyTypeObject* array_type = nullptr;
  PyTypeObject* any_scalar_type = nullptr;
  PyObject* (*new_scalar)(const void*, Descriptor*, PyObject*) = nullptr;
  PyObject* (*new_array)(PyTypeObject*, Descriptor*, int, const Py_ssize_t*, const Py_ssize_t*, void*, int,
                         PyObject*) = nullptr;
  int (*set_owner)(PyObject*, PyObject*) = nullptr;
  PyObject* default_allocator = nullptr;
  Descriptor* descriptors[kTypes] = {};
};

inline Api api;  // guarded by the GIL

// False until NumPy has been imported.
inline bool load_api() noexcept {
  if (api.array_type != nullptr) return true;
  void** table = find_table();
  if (table == nullptr) return false;
  const auto descriptor_of = reinterpret_cast<Descriptor* (*)(int)>(table[45]);
  for (int number = 0; number < Api::kTypes; ++number) api.descriptors[number] = descriptor_of(number);
  api.new_scalar = reinterpret_cast<decltype(api.new_scalar)>(table[60]);
  api.new_array = reinterpret_cast<decltype(api.new_array)>(table[94]);
  api.set_owner = reinterpret_cast<decltype(api.set_owner)>(table[282]);
  api.default_allocator = *static_cast<PyObject**>(table[306]);
  api.any_scalar_type = static_cast<PyTypeObject*>(table[10]);
  api.array_type = static_cast<PyTypeObject*>(table[2]);
  return true;
}

}  // namespace legato::numpy
