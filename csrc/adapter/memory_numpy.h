// NumPy's arrays and scalars, through the part of its binary interface that NumPy 2 keeps fixed.
//
// The buffer protocol would cost more than a small kernel, and it hides the strides of a contiguous array.
#pragma once

#include "adapter/memory.h"

namespace legato::adapter::numpy {

// Both are false until NumPy has been imported. They test for exact types.
bool is_array(PyObject* object) noexcept;
bool is_scalar(PyObject* object) noexcept;

// The second is also true of the scalars that no kernel computes with.
bool is_array_type(const PyTypeObject* type) noexcept;
bool is_scalar_type(PyTypeObject* type) noexcept;

// Whether two dtypes differ in nothing but their addresses, as after unpickling. NumPy's own `==`
// overlooks metadata and fields, which arrays inherit.
bool is_same_dtype(PyObject* one, PyObject* other) noexcept;

// For an object that passed `is_array` or `is_scalar`.
bool view_memory(PyObject* object, Memory& memory) noexcept;

// The array that a chain of views leads back to.
struct Allocation {
  PyObject* array;
  char* const* data;  // where that array keeps its address
  size_t bytes;
  bool is_owned;     // by that array
  PyObject* lender;  // the object that it borrows the memory from, or null
};

// Of an object that passed `is_array`, whatever its dtype.
Allocation allocation_of(PyObject* array) noexcept;

// An uninitialised array that owns its memory. The layout must be dense.
Ref new_array(const native::Layout& layout);
PyTypeObject* scalar_type(ir::DType dtype);
Ref new_scalar(ir::DType dtype, const void* value);

}  // namespace legato::adapter::numpy
