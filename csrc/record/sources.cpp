#include "record/sources.h"

#include <algorithm>

#include "base/helpers.h"
#include "compat/objects.h"

namespace legato::record {
namespace {

PyObject* packer_for(PyObject* object) {
  if (PySlice_Check(object)) return as_object(&PySlice_Type);
  return PyList_Check(object) ? LEGATO_HELPER("list_of") : LEGATO_HELPER("tuple_of");
}

}  // namespace

Origin* Sources::outside(PyObject* object) {
  if (Origin* origin = origins_.find(object)) return origin;
  return origins_.is_fixed(object) ? &origins_.track(object, {guards_.constant_source(object)}) : nullptr;
}

Source Sources::apply(PyObject* callee, Args args, PyObject* keywords, bool is_exact) {
  const Origin* origin = origins_.find(callee);
  guard::Step step{.load = guard::Load::kApply,
                   .from = origin != nullptr ? origin->place.source : guards_.constant_source(callee),
                   .key = Ref::borrow(keywords)};
  for (PyObject* arg : args) step.operands.push_back(source_of(arg, is_exact));
  return guards_.load(std::move(step));
}

bool Sources::is_at_entry(PyObject* object) {
  const Origin* origin = origins_.find(object);
  if (origin != nullptr && !PyList_Check(object)) return origin->pinned || origin->place.at_entry();
  if (has_parts(object))
    return std::ranges::all_of(parts_of(object), [&](PyObject* part) { return is_at_entry(part); });
  return origins_.is_constant(object, true) || origins_.is_fixed(object);
}

// A list is packed anew even if it has a source, since the segment may have changed it.
Source Sources::source_of(PyObject* object, bool is_exact) {
  const Origin* origin = origins_.find(object);
  if (origin != nullptr && !origin->pinned && !PyList_Check(object)) return origin->place.source;
  is_exact = is_exact || (origins_.is_constant(object, true) && holds_nan(object));
  if (const Source source = is_exact ? plain_.locate(origins_.original(object)) : guard::kNoSource;
      source != guard::kNoSource)
    return source;
  // The program may store a NaN that it has made, and no later call makes that one again.
  if (PyFloat_CheckExact(object) && holds_nan(object))
    return guards_.constant_source(compat::unshared_copy(object).get());
  if (!(is_exact && has_parts(object)) && origins_.is_constant(object, false))
    return guards_.constant_source(origins_.frozen_copy(object).get());
  if (!has_parts(object)) return guards_.constant_source(object);
  const Source packed = apply(packer_for(object), parts_of(object), nullptr, is_exact);
  if (is_immutable(Py_TYPE(object)) && Py_TYPE(object)->tp_base == &PyBaseObject_Type) return packed;
  return guards_.load_call(as_object(Py_TYPE(object)), {packed});
}

}  // namespace legato::record
