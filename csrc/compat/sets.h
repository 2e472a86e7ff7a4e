// The layout of a set's hash table. With the items' hashes it decides the set's order, now and after any change.
#pragma once

#include "base/object.h"

namespace legato::compat {

// As bytes: where `pop` goes on, and which slots are empty, in use, or left by a removed item.
Ref layout_of(PyObject* set);

// Fills a new, empty set or frozenset with `items`, which are in their order of iteration. It gets that layout if
// their hashes allow it.
void arrange(PyObject* set, PyObject* layout, Args items);

// A copy with the same layout, which `set.copy` does not give.
Ref exact_copy(PyObject* set);

// Lets go of each item for which `replacement` gives another object, and holds that instead. It must be an equal one.
template <class Replacement>
void replace_items(PyObject* set, Replacement replacement) {
  const auto& fields = *reinterpret_cast<PySetObject*>(set);
  for (setentry& entry : std::span(fields.table, fields.mask + 1)) {
    if (entry.key != nullptr && entry.hash != -1) Py_SETREF(entry.key, Py_NewRef(replacement(entry.key)));
  }
}

}  // namespace legato::compat
