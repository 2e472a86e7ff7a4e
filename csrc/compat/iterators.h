// The fields of those iterators of CPython's that call back into Python. The prelude takes their steps for them.
#pragma once

#include <vector>

#include "base/object.h"

namespace legato::compat {

// How many fields it has. Zero for an object of any other type, a subclass included.
Py_ssize_t field_count(PyObject* iterator);
// Whether the field holds a C integer rather than an object.
bool is_number_field(PyTypeObject* type, Py_ssize_t index);

// `done()` stands for a null pointer, throughout. They raise for a field that the object does not have.
Ref iterator_field(PyObject* iterator, Py_ssize_t index);
// Gives the old value.
Ref set_iterator_field(PyObject* iterator, Py_ssize_t index, PyObject* value);
Ref make_iterator(PyTypeObject* type, Args fields);

bool is_product(PyObject* object);
// An `itertools.product`'s tuple of pools, and how many items it has given: -1 once it has run out.
std::pair<PyObject*, Py_ssize_t> product_state(PyObject* product);

}  // namespace legato::compat
