// NumPy's arrays and scalars, through the part of its binary interface that NumPy 2 keeps fixed.
//
// The buffer protocol would cost more than a small kernel, and it hides the strides of a contiguous array.
#pragma once

#include "adapter/arrays.h"

namespace legato::numpy {

adapter::ArrayInterface array_interface();

// Whether two dtypes differ in nothing but their addresses, as after unpickling. NumPy's own `==` overlooks metadata
// and fields, which arrays inherit.
bool is_same_dtype(PyObject* one, PyObject* other) noexcept;

}  // namespace legato::numpy
