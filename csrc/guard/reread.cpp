#include "guard/reread.h"

#include <algorithm>

#include "base/helpers.h"
#include "base/values.h"

namespace legato::guard {
namespace {

bool looks_into_container(const Step& callee) {
  static PyObject* const list_item = _PyType_Lookup(&PyList_Type, LEGATO_NAME("__getitem__"));
  PyObject* read = callee.load == Load::kConstant ? callee.key.get() : nullptr;
  return read == LEGATO_HELPER("size_of") || read == LEGATO_HELPER("contents_of") || read == LEGATO_HELPER("peek") ||
         read == LEGATO_HELPER("set_contains") || read == list_item;
}

}  // namespace

bool reads_heap(const Steps& steps, Source source) {
  switch (steps[source].load) {
    case Load::kField:
      return steps[steps[source].from].load != Load::kRoot;
    case Load::kDictItem:
    case Load::kDictItemAt:
    case Load::kItem:
    case Load::kLookup:
      return true;
    case Load::kApply:
      return looks_into_container(steps[steps[source].from]);
    default:
      return false;
  }
}

Source holder_of(const Step& step) { return step.load == Load::kApply ? step.operands[0] : step.from; }

bool is_same_reading(PyObject* before, PyObject* now) {
  if (before == now) return true;
  if (before == nullptr || now == nullptr) return false;
  if (is_scalar(before)) return same_value(before, now);
  // A tuple with no other holder was made by this read, so it is compared by its items.
  return PyTuple_CheckExact(before) && PyTuple_CheckExact(now) && Py_REFCNT(now) == 1 &&
         std::ranges::equal(items_of(before), items_of(now));
}

bool Readings::has_changed(Source source) const {
  const Step& step = steps[source];
  PyObject* before = (*this)[source];
  if (step.test == Test::kLength && Py_SIZE(before) != static_cast<Py_ssize_t>(step.number)) return true;
  if (!reads_heap(steps, source)) return false;
  SmallVector<PyObject*, 8> operands;
  for (const Source operand : step.operands) operands.push_back((*this)[operand]);
  PyObject* found = nullptr;
  if (!load_from(step, (*this)[step.from], operands, found)) {
    PyErr_Clear();
    return true;
  }
  return !is_same_reading(before, Ref::steal(found).get());
}

}  // namespace legato::guard
