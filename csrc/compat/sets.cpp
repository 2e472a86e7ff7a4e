#include "compat/sets.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/small_vector.h"

namespace legato::compat {
namespace {

enum Slot : char { kEmpty, kUsed, kRemoved };

PySetObject& as_set(PyObject* set) { return *reinterpret_cast<PySetObject*>(set); }

Slot state_of(const setentry& entry) { return entry.key == nullptr ? kEmpty : entry.hash == -1 ? kRemoved : kUsed; }

// The object that CPython leaves in the slot of a removed item. No slot owns a reference to it.
PyObject* tombstone() {
  static PyObject* const found = [] {
    const Ref set = checked(PySet_New(make_tuple({Py_False}).get()));
    checked_status(PySet_Discard(set.get(), Py_False));
    return as_set(set.get()).table[0].key;
  }();
  return found;
}

// The table must be the small one that the set was made with, and empty.
void fill_table(PySetObject& set, std::span<const char> slots, Args items) {
  SmallVector<Py_hash_t, 16> hashes;
  for (PyObject* item : items) {
    hashes.push_back(PyObject_Hash(item));
    if (hashes.back() == -1) throw PythonError{};
  }
  PyObject* const removed = tombstone();
  if (slots.size() > PySet_MINSIZE) {
    void* table = PyMem_Calloc(slots.size(), sizeof(setentry));
    if (table == nullptr) throw std::bad_alloc();
    set.table = static_cast<setentry*>(table);
    set.mask = std::ssize(slots) - 1;
  }
  for (size_t i = 0; i < slots.size(); ++i) {
    if (slots[i] == kEmpty) continue;
    ++set.fill;
    set.table[i] = slots[i] == kUsed ? setentry{Py_NewRef(items[set.used]), hashes[set.used]} : setentry{removed, -1};
    set.used += slots[i] == kUsed ? 1 : 0;
  }
}

}  // namespace

Ref layout_of(PyObject* set) {
  const PySetObject& fields = as_set(set);
  std::string layout(sizeof(fields.finger), 0);
  std::memcpy(layout.data(), &fields.finger, sizeof(fields.finger));
  for (const setentry& entry : std::span(fields.table, fields.mask + 1)) layout += static_cast<char>(state_of(entry));
  return checked(PyBytes_FromStringAndSize(layout.data(), std::ssize(layout)));
}

void arrange(PyObject* set, PyObject* layout, Args items) {
  PySetObject& fields = as_set(set);
  const std::span<const char> bytes(PyBytes_AS_STRING(layout), Py_SIZE(layout));
  const std::span<const char> slots = bytes.subspan(std::min(bytes.size(), sizeof(fields.finger)));
  const bool fits = slots.size() >= PySet_MINSIZE && std::has_single_bit(slots.size()) &&
                    std::ranges::count(slots, kUsed) == std::ssize(items) && std::ranges::count(slots, kEmpty) > 0;
  if (!fits || fields.fill != 0 || fields.table != fields.smalltable)
    throw_error(PyExc_ValueError, "expected a new set, and a layout with a slot for each item");
  fill_table(fields, slots, items);
  std::memcpy(&fields.finger, bytes.data(), sizeof(fields.finger));
  if (std::ranges::all_of(items, [&](PyObject* item) { return checked_status(PySet_Contains(set, item)) == 1; }))
    return;
  // An item that hashes by its address belongs elsewhere now.
  PySet_Type.tp_clear(set);
  for (PyObject* item : items) checked_status(PySet_Add(set, item));
}

Ref exact_copy(PyObject* set) {
  Ref copy = checked(PySet_New(nullptr));
  const Ref items = checked(PySequence_Tuple(checked(PySet_Type.tp_iter(set)).get()));
  arrange(copy.get(), layout_of(set).get(), items_of(items.get()));
  return copy;
}

}  // namespace legato::compat
