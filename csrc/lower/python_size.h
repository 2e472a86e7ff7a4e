// A symbolic size as the rules see it: an object that acts as an int.
//
// Sums, differences, products, floor divisions and remainders stay symbolic. A comparison adds a condition. Any other
// use pins the size, so code that knows nothing of symbols is still right. A constant is always a plain int.
#pragma once

#include <functional>

#include "base/object.h"
#include "tensor/layout.h"

namespace legato::lower {

PyTypeObject* size_type();

Ref to_python(tensor::Size size);
Ref to_python(const tensor::Dims& dims);  // a tuple

// Empty unless the object is a symbolic size, or an exact int that a size can hold.
std::optional<tensor::Size> size_in(PyObject* object);

// The object with each of its leaves replaced, through tuples, lists and slices. Null stands for no change, both from
// `replace` and as the result.
Ref replace_leaves(PyObject* object, const std::function<Ref(PyObject*)>& replace);

// The object with an int for each symbolic size in it.
Ref with_ints(PyObject* object, const std::function<int64_t(tensor::Size)>& value_of);

}  // namespace legato::lower
