#include "base/values.h"

#include <algorithm>
#include <bit>

#include "base/hash.h"
#include "base/helpers.h"

namespace legato {
namespace {

// Both are filled while adapters load, and own their keys and values for good.
AddressMap<PyObject*> value_types;
AddressMap<bool> sequence_types;

bool same_bits(double left, double right) { return std::bit_cast<uint64_t>(left) == std::bit_cast<uint64_t>(right); }

bool is_true(PyObject* outcome) {
  if (outcome == nullptr) PyErr_Clear();
  const bool result = outcome == Py_True;
  Py_XDECREF(outcome);
  return result;
}

bool same_items(Args expected, Args actual) { return std::ranges::equal(expected, actual, same_value); }

// Equal sets may iterate in different orders, and so may the sets that are computed from them.
bool same_slots(PyObject* expected, PyObject* actual) {
  const auto slots_of = [](PyObject* set) {
    const auto& fields = *reinterpret_cast<PySetObject*>(set);
    return std::span<const setentry>(fields.table, fields.mask + 1);
  };
  return std::ranges::equal(slots_of(expected), slots_of(actual), [](const setentry& left, const setentry& right) {
    return left.key == right.key || (left.key != nullptr && same_value(left.key, right.key));
  });
}

// Equal ranges may have different bounds.
bool same_range(PyObject* expected, PyObject* actual) {
  return std::ranges::all_of(std::initializer_list<const char*>{"start", "stop", "step"}, [&](const char* name) {
    return same_value(attribute(expected, name).get(), attribute(actual, name).get());
  });
}

}  // namespace

bool is_atom(PyObject* object) {
  return object == Py_None || PyBool_Check(object) || is_scalar(object) || object == done() || object == Py_Ellipsis ||
         object == Py_NotImplemented || PyBytes_CheckExact(object) || PyComplex_CheckExact(object) ||
         PyRange_Check(object) || is_value_type(Py_TYPE(object));
}

void add_value_type(PyTypeObject* type, PyObject* equal) {
  value_types.set(Py_NewRef(as_object(type)), Py_NewRef(equal));
}
bool is_value_type(PyTypeObject* type) { return value_types.get(type) != nullptr; }

void add_sequence_type(PyTypeObject* type) { sequence_types.set(Py_NewRef(as_object(type)), true); }
bool is_plain_sequence(PyObject* object) {
  return PyTuple_CheckExact(object) || PyList_CheckExact(object) || sequence_types.get(Py_TYPE(object));
}

bool is_set_of_names(PyObject* object) {
  return PySet_CheckExact(object) &&
         first_held(object, [](PyObject* item) { return !PyUnicode_CheckExact(item); }) == nullptr;
}

bool same_value(PyObject* expected, PyObject* actual) {
  if (expected == actual) return true;
  if (actual == nullptr || Py_TYPE(expected) != Py_TYPE(actual)) return false;
  if (PyLong_CheckExact(expected) || PyUnicode_CheckExact(expected)) {
    return is_true(Py_TYPE(expected)->tp_richcompare(expected, actual, Py_EQ));
  }
  if (PyFloat_CheckExact(expected)) return same_bits(PyFloat_AS_DOUBLE(expected), PyFloat_AS_DOUBLE(actual));
  if (PyTuple_Check(expected) || PyList_Check(expected) || PySlice_Check(expected)) {
    return same_items(parts_of(expected), parts_of(actual));
  }
  if (PyComplex_CheckExact(expected)) {
    return same_bits(PyComplex_RealAsDouble(expected), PyComplex_RealAsDouble(actual)) &&
           same_bits(PyComplex_ImagAsDouble(expected), PyComplex_ImagAsDouble(actual));
  }
  if (PyFrozenSet_CheckExact(expected)) return same_slots(expected, actual);
  if (is_set_of_names(actual)) return is_true(PyObject_RichCompare(expected, actual, Py_EQ));
  if (PyRange_Check(expected)) return same_range(expected, actual);
  PyObject* equal = value_types.get(Py_TYPE(expected));
  if (equal == nullptr && !PyBytes_CheckExact(expected)) return false;
  if (equal == nullptr || equal == Py_None) return is_true(PyObject_RichCompare(expected, actual, Py_EQ));
  PyObject* const pair[] = {expected, actual};
  return is_true(PyObject_Vectorcall(equal, pair, 2, nullptr));
}

PyObject* first_held(PyObject* object, bool (*wanted)(PyObject*)) {
  struct Search {
    bool (*wanted)(PyObject*);
    PyObject* found;
  } search{wanted, nullptr};
  const auto visit = [](PyObject* held, void* state) {
    auto& search = *static_cast<Search*>(state);
    if (search.wanted(held)) search.found = held;
    return search.found != nullptr ? 1 : 0;
  };
  if (PyObject_IS_GC(object) != 0) Py_TYPE(object)->tp_traverse(object, visit, &search);
  return search.found;
}

Ref pack(PyTypeObject* type, Args items) {
  if (type == &PySlice_Type) return checked(PySlice_New(items[0], items[1], items[2]));
  return make_sequence(type, items);
}

Args parts_of(PyObject* object) {
  if (PySlice_Check(object)) return {&reinterpret_cast<PySliceObject*>(object)->start, 3};
  return items_of(object);
}

}  // namespace legato
