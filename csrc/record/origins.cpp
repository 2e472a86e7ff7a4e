#include "record/origins.h"

#include <algorithm>

#include "interp/finalizers.h"
#include "record/identity.h"

namespace legato::record {
namespace {

constexpr int kDeepestData = 24;

// A list or a set is always copied. A tuple or a slice is copied only if one of its parts is.
template <class CopyPart>
Ref copy_with(PyObject* value, CopyPart copy_part) {
  if (PySet_CheckExact(value)) return checked(PySet_New(value));
  if (!has_parts(value)) return Ref::borrow(value);
  std::vector<Ref> copies;
  std::vector<PyObject*> parts;
  for (PyObject* part : parts_of(value)) parts.push_back(copies.emplace_back(copy_part(part)).get());
  if (!PyList_Check(value) && std::ranges::equal(parts, parts_of(value))) return Ref::borrow(value);
  return pack(Py_TYPE(value), parts);
}

}  // namespace

void Origins::make_token(Origin& origin, PyObject* original) {
  origin.original = original;
  has_tokens_ = true;
}

PyObject* Origins::original(PyObject* object) const {
  const Origin* origin = has_tokens_ ? find(object) : nullptr;
  return origin != nullptr && origin->original != nullptr ? origin->original : object;
}

PyObject* Origins::real(PyObject* object) const {
  const Origin* origin = has_tokens_ ? find(object) : nullptr;
  return origin != nullptr && origin->copy_of != nullptr ? origin->copy_of : original(object);
}

bool Origins::is_fixed(PyObject* object) const {
  return PyType_Check(object) ? !is_built_class(object) : goes_by_identity(object);
}

void Origins::add_built_class(PyObject* type) {
  hold(type);
  built_classes_.set(type, true);
}

Origin& Origins::track(PyObject* object, Place place) {
  if (place.at_entry()) hold(object);
  Origin& origin = storage_.emplace_back(Origin{object, place});
  by_address_.set(object, &origin);
  return origin;
}

void Origins::add_address(PyObject* number) {
  hold(number);
  Origin& origin = track(number, {});
  make_token(origin, number);
  origin.is_address = true;
}

void Origins::add_wrapper(PyObject* instance, PyObject* token) {
  hold(instance);
  wrappers_.set(instance, token);
}

void Origins::hold(PyObject* object) {
  if (is_held_.get(object)) return;
  is_held_.set(object, true);
  held_.push_back(Ref::borrow(object));
  if (interp::is_finalizable(object)) finalizables_.push_back(object);
}

bool Origins::hold_finalizable(PyObject* object) {
  hold(object);
  if (std::ranges::count(finalizables_, object) > 0) return false;
  finalizables_.push_back(object);
  return true;
}

bool Origins::is_constant(PyObject* value, bool frozen, int depth) const {
  if (is_atom(value)) return token(value) == nullptr;
  if (depth > kDeepestData || (frozen && PyList_Check(value))) return false;
  const auto all_constant = [&](Args parts) {
    return std::ranges::all_of(parts, [&](PyObject* part) { return is_constant(part, frozen, depth + 1); });
  };
  if (!frozen && is_set_of_names(value)) {
    return find(value) == nullptr && all_constant(items_of(tuple_from(value).get()));
  }
  if (PyFrozenSet_CheckExact(value)) {
    const Ref items = tuple_from(value);
    return std::ranges::all_of(items_of(items.get()), is_atom) && all_constant(items_of(items.get()));
  }
  return has_parts(value) && all_constant(parts_of(value));
}

Ref Origins::frozen_copy(PyObject* value) const {
  return copy_with(original(value), [&](PyObject* part) { return frozen_copy(part); });
}

Ref Origins::fresh_copy(PyObject* value) const {
  if (value == nullptr || is_atom(value) || find(value) != nullptr) return Ref::borrow(value);
  return copy_with(value, [&](PyObject* part) { return fresh_copy(part); });
}

}  // namespace legato::record
