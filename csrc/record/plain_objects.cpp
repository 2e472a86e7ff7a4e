#include "record/plain_objects.h"

#include <algorithm>
#include <cmath>

#include "base/helpers.h"

namespace legato::record {

using guard::kNoSource;
using guard::Load;
using guard::Test;

namespace {

// Whatever is equal to it, and of its type, is this very object.
bool is_singleton(PyObject* value) {
  if (PyLong_CheckExact(value)) {
    constexpr long kSmallestShared = -5;
    constexpr long kLargestShared = 256;
    int overflow = 0;
    const long number = PyLong_AsLongAndOverflow(value, &overflow);
    return overflow == 0 && number >= kSmallestShared && number <= kLargestShared;
  }
  if (PyUnicode_CheckExact(value)) return PyUnicode_GET_LENGTH(value) == 0;
  if (PyTuple_CheckExact(value) || PyBytes_CheckExact(value)) return Py_SIZE(value) == 0;
  const richcmpfunc compare = Py_TYPE(value)->tp_richcompare;
  return value == Py_None || PyBool_Check(value) || compare == nullptr || compare == PyBaseObject_Type.tp_richcompare;
}

// CPython may give it to whoever makes an equal one: an interned string, or its own object for one character.
bool is_shared_text(PyObject* value) {
  if (PyBytes_CheckExact(value) && Py_SIZE(value) == 1)
    return checked(PyBytes_FromStringAndSize(PyBytes_AS_STRING(value), 1)).get() == value;
  if (!PyUnicode_CheckExact(value)) return false;
  return PyUnicode_CHECK_INTERNED(value) != 0 ||
         (PyUnicode_GET_LENGTH(value) == 1 &&
          checked(PyUnicode_FromOrdinal(static_cast<int>(PyUnicode_READ_CHAR(value, 0)))).get() == value);
}

bool is_nan(PyObject* value) {
  if (PyFloat_CheckExact(value)) return std::isnan(PyFloat_AS_DOUBLE(value));
  return PyComplex_CheckExact(value) &&
         (std::isnan(PyComplex_RealAsDouble(value)) || std::isnan(PyComplex_ImagAsDouble(value)));
}

// The parts of a tuple, a slice or a frozenset, as a tuple. Null for any other object.
Ref parts_in(PyObject* value) {
  if (PyTuple_Check(value)) return Ref::borrow(value);
  if (PySlice_Check(value)) return make_tuple(parts_of(value));
  return PyFrozenSet_CheckExact(value) ? tuple_from(value) : Ref();
}

}  // namespace

bool holds_nan(PyObject* value) {
  return is_nan(value) || (PyTuple_Check(value) && std::ranges::any_of(items_of(value), holds_nan));
}

void PlainObjects::note(Source source, PyObject* value, bool is_fresh) {
  if (is_fresh && !is_nan(value) && !is_value_type(Py_TYPE(value))) return;
  origins_.hold(value);
  add({.object = value, .source = source}, is_fresh && !is_nan(value));
}

void PlainObjects::add(Route route, bool is_fresh) {
  PyObject* value = route.object;
  if (is_singleton(value)) return;
  if (by_address_.get(value) == 0) {
    known_.emplace_back();
    by_address_.set(value, known_.size());
    if (is_nan(value)) nans_.push_back(value);
  }
  const auto number = static_cast<uint32_t>(routes_.size());
  Known& known = known_[by_address_.get(value) - 1];
  known.is_handed_on = known.is_handed_on || !is_fresh;
  route.previous = std::exchange(known.unguarded, number);
  routes_.push_back(route);
  const Ref parts = parts_in(value);
  for (uint32_t i = 0; parts && i < Py_SIZE(parts.get()); ++i)
    add({.object = PyTuple_GET_ITEM(parts.get(), i), .parent = number, .index = i}, is_fresh);
}

void PlainObjects::note_constant(PyObject* value) {
  if (constants_.get(value)) return;
  constants_.set(value, true);
  held_.push_back(Ref::borrow(value));
  const Ref parts =
      PyCode_Check(value) ? Ref::borrow(reinterpret_cast<PyCodeObject*>(value)->co_consts) : parts_in(value);
  for (PyObject* part : parts ? items_of(parts.get()) : Args()) {
    if (!PyCode_Check(part)) note_constant(part);
  }
}

bool PlainObjects::may_be_constant(PyObject* value) {
  if (is_singleton(value) || is_shared_text(value)) return true;
  for (const Ref& code : std::exchange(unread_code_, {})) note_constant(code.get());
  return constants_.get(value);
}

Source PlainObjects::source_of(uint32_t route) {
  if (routes_[route].source != kNoSource) return routes_[route].source;
  const uint32_t parent = routes_[route].parent;
  Source whole = source_of(parent);
  if (PyFrozenSet_CheckExact(routes_[parent].object)) {
    whole = guards_.load_call(LEGATO_HELPER("contents_of"), {whole});
  }
  return routes_[route].source = guards_.load_item(whole, routes_[parent].object, routes_[route].index);
}

Source PlainObjects::locate(PyObject* value) {
  const bool is_constant = may_be_constant(value);
  const uint32_t index = by_address_.get(value);
  if (index == 0) return is_constant ? guards_.constant_source(value) : kNoSource;
  Known& known = known_[index - 1];
  // An equal object may take the place of one that has only sources. If it may also be a constant, none may.
  if (is_constant && known.source != kNoSource && guards_.step(known.source).load != Load::kConstant)
    guards_.test(known.source, Test::kIs, value);
  for (; known.unguarded != kNone; known.unguarded = routes_[known.unguarded].previous) {
    const Source source = source_of(known.unguarded);
    if (is_constant) {
      guards_.test(source, Test::kIs, value);
    } else if (known.source == kNoSource) {
      known.source = source;
    } else if (source != known.source) {
      guards_.test(source, Test::kSame, nullptr, known.source);
    }
  }
  if (is_constant) known.source = guards_.constant_source(value);
  return known.source;
}

Source PlainObjects::locate_at_exit(PyObject* value) {
  const uint32_t index = by_address_.get(value);
  if (index == 0 || !known_[index - 1].is_handed_on) return kNoSource;
  const Source source = locate(value);
  return guards_.step(source).load != Load::kConstant ? source : kNoSource;
}

bool PlainObjects::varies(PyObject* value) {
  value = origins_.original(value);
  if (by_address_.get(value) != 0) return locate_at_exit(value) != kNoSource;
  if (is_nan(value)) return !may_be_constant(value);
  const Ref parts = parts_in(value);
  return parts && std::ranges::any_of(items_of(parts.get()), [&](PyObject* part) { return varies(part); });
}

void PlainObjects::distinguish(Source source, PyObject* value) {
  if (const uint32_t earlier = distinguished_.get(value)) {
    if (earlier - 1 != source) guards_.test(source, Test::kSame, nullptr, earlier - 1);
    return;
  }
  distinguished_.set(value, source + 1);
  distinct_.push_back(source);
}

void PlainObjects::guard_distinct() {
  for (PyObject* nan : nans_) distinguish(locate(nan), nan);
  const size_t count = distinct_.size();
  guards_.test_distinct(std::move(distinct_), count);
}

}  // namespace legato::record
