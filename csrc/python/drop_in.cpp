#include "python/drop_in.h"

#include "base/small_vector.h"

namespace legato::python {

// Describes arguments without holding their tensors. A tensor becomes `(None, description)`, a list or a tuple
// `(type, items)`, and a dict `(type, values, keys)`. Anything else stays as it is.
struct DropIn::Walk {
  // Containers may be huge, or hold themselves.
  static constexpr size_t kMostItems = 4096;
  static constexpr int kMostDepth = 32;

  Ref describe(PyObject* value, int depth) {
    PyObject* type = as_object(Py_TYPE(value));
    has_converted = has_converted || type == converted;
    if (PyObject* describer = PyDict_GetItem(describers, type))
      return make_tuple({Py_None, call(describer, {value}).get()});
    const bool is_dict = PyDict_Check(value);
    if (!is_dict && !PyList_Check(value) && !PyTuple_Check(value)) return Ref::borrow(value);
    items += is_dict ? PyDict_GET_SIZE(value) : Py_SIZE(value);
    is_whole = is_whole && items <= kMostItems && depth < kMostDepth;
    if (!is_whole) return none();
    if (!is_dict) return make_tuple({type, describe_all(items_of(make_tuple(items_of(value)).get()), depth + 1).get()});
    const Ref keys = checked(PyDict_Keys(value));
    const Ref values = checked(PyDict_Values(value));
    return make_tuple({type, describe_all(items_of(values.get()), depth + 1).get(), keys.get()});
  }

  Ref describe_all(Args values, int depth) {
    Ref all = checked(PyTuple_New(std::ssize(values)));
    for (size_t i = 0; i < values.size(); ++i) PyTuple_SET_ITEM(all.get(), i, describe(values[i], depth).release());
    return all;
  }

  PyObject* describers;
  PyObject* converted;
  size_t items = 0;
  bool is_whole = true;
  bool has_converted = false;
};

bool DropIn::accepts(PyObject* fields) {
  return PyTuple_Check(fields) && PyTuple_GET_SIZE(fields) == kCount &&
         PyType_Check(PyTuple_GET_ITEM(fields, kOwnerType)) && PyDict_Check(PyTuple_GET_ITEM(fields, kDescribers));
}

bool DropIn::is_enabled() const { return checked(PyObject_CallNoArgs(field(kEnabled))).get() == Py_True; }

bool DropIn::note_call(PyObject* bound, Args args, PyObject* keywords) const {
  if (field(kTakesAll) == Py_True) return false;
  const bool keeps_calls = field(kLastCalls) != Py_None;
  if (!keeps_calls && field(kConverted) == Py_None) return true;
  const bool has_owner = bound == nullptr && !args.empty() && PyObject_TypeCheck(args[0], as_type(field(kOwnerType)));
  Walk walk{field(kDescribers), field(kConverted)};
  const Ref described = walk.describe_all(args.subspan(has_owner ? 1 : 0), 0);
  if (keeps_calls) {
    const Ref key = has_owner ? checked(PyWeakref_NewRef(args[0], field(kForget))) : none();
    PyObject* owner = has_owner ? args[0] : bound;
    const Ref mode = owner != nullptr && field(kReadMode) != Py_None ? call(field(kReadMode), {owner}) : none();
    PyObject* names = keywords != nullptr ? keywords : Py_None;
    const Ref last = walk.is_whole ? make_tuple({described.get(), names, mode.get()}) : none();
    checked_status(PyObject_SetItem(field(kLastCalls), key.get(), last.get()));
  }
  return !walk.has_converted || !walk.is_whole;
}

Ref DropIn::fall_back(PyObject* compiled, PyObject* error, Args args, PyObject* keywords) const {
  SmallVector<PyObject*, 16> all;
  all.push_back(compiled);
  all.push_back(error);
  all.append(args);
  return call(field(kFallback), all, keywords);
}

}  // namespace legato::python
