// Where the iterators of plain `for` loops stand: CPython's own, and the prelude's generators that stand in for them.
#pragma once

#include "interp/frame.h"

namespace legato::interp {

enum class Walk : uint8_t {
  kCount,      // what comes next, stop and step
  kSequence,   // the sequence, and the next index
  kEnumerate,  // the iterator, and the next count
  kZip,        // a tuple of the iterators, and whether it is strict or None
};

// A tuple of the `Walk` and its fields. None for any other object. It runs no Python.
Ref iterator_state(PyObject* iterator);
inline Walk walk_in(PyObject* state) { return static_cast<Walk>(PyLong_AsLong(items_of(state)[0])); }

struct TurnsLeft {
  Py_ssize_t count = 0;
  bool are_alike = false;  // they go over numbers or over a tensor's rows, and not over any objects
};
// For a frame at the head of a loop. It counts none where it cannot tell.
TurnsLeft turns_left(const Frame& frame);

}  // namespace legato::interp
