// Arrays: the tensors that are reached through their library's own binary interface, and not through DLPack.
//
// Such a library also has scalars, which are immutable tensors of rank zero with a type for each dtype.
#pragma once

#include "adapter/memory.h"

namespace legato::adapter {

// The array that a chain of views leads back to.
struct Allocation {
  PyObject* array;
  char* const* data;  // where that array keeps its address
  size_t bytes;
  bool is_owned;     // by that array
  PyObject* lender;  // the object that it borrows the memory from, or null
};

// Temporaries are given as a mask of an operator's operands: bit 0 for the first, and bit 1 for the second.
inline constexpr int kBothOperands = 3;

struct ArrayInterface {
  // These four are false until the library has been imported. Only the last accepts a subtype, and also the scalars
  // that no kernel computes with.
  bool (*is_array)(PyObject* object) noexcept;
  bool (*is_scalar)(PyObject* object) noexcept;
  bool (*is_array_type)(const PyTypeObject* type) noexcept;
  bool (*is_scalar_type)(PyTypeObject* type) noexcept;

  // As `adapter::view_memory`, for an array or a scalar.
  bool (*view_memory)(PyObject* object, Memory& memory) noexcept;
  // Accepts an array of any dtype.
  Allocation (*allocation_of)(PyObject* array) noexcept;

  // Makes an uninitialised array that owns its memory. The layout must be dense.
  Ref (*new_array)(const tensor::FixedLayout& layout);
  Ref (*new_scalar)(tensor::DType dtype, const void* value);
  PyTypeObject* (*scalar_type)(tensor::DType dtype);

  // In `a + b + c`, the library may add `c` into the temporary that `a + b` gave, instead of allocating another array.
  // It does so only when CPython's own loop calls it, so the machine and replay have to ask for it.
  //
  // Whether a replay should ask `compute_into_temporary` about this operand, which may be larger on another call.
  bool (*is_worth_reusing)(Args args, size_t index);
  // If callee(args) can be computed into one of the `temporaries`, which nothing else holds, does that and returns
  // true. `result` is then null if the op raised.
  bool (*compute_into_temporary)(PyObject* callee, Args args, int temporaries, Ref& result);
  // Gives the same result in a new array. A recording needs that, since it tells arrays apart by their addresses.
  bool (*compute_like_temporary)(PyObject* callee, Args args, int temporaries, Ref& result);
};

// The bindings fill this in when the extension is loaded.
inline ArrayInterface arrays;

}  // namespace legato::adapter
