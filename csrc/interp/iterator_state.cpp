#include "interp/iterator_state.h"

#include <algorithm>

#include "adapter/arrays.h"
#include "base/helpers.h"
#include "bytecode/flow.h"

namespace legato::interp {
namespace {

Ref tagged(Walk walk, std::initializer_list<PyObject*> fields) {
  const Ref tag = integer(static_cast<int>(walk));
  std::vector<PyObject*> items{tag.get()};
  items.insert(items.end(), fields);
  return make_tuple(Args(items));
}

// Their variables are `at`, `stop` and `step`; and `tensor`, `count` and `row`.
PyObject* const* variables_of(PyObject* iterator, PyObject* code) {
  const bool is_it = is_generator(iterator) && as_frame(iterator).slots[bytecode::kCodeSlot] == code &&
                     as_frame(iterator).state.status != Status::kFinished;
  return is_it ? as_frame(iterator).slots + bytecode::kFirstLocal : nullptr;
}

TurnsLeft turns_of(PyObject* iterator) {
  const Ref state = iterator_state(iterator);
  if (state.get() == Py_None) return {};
  const Args fields = items_of(state.get()).subspan(1);
  const Walk walk = walk_in(state.get());
  if (walk == Walk::kEnumerate) return turns_of(fields[0]);
  if (walk == Walk::kZip) {
    TurnsLeft all{Py_SIZE(fields[0]) > 0 ? PY_SSIZE_T_MAX : 0, true};
    for (PyObject* inner : items_of(fields[0])) {
      const TurnsLeft one = turns_of(inner);
      all = {std::min(all.count, one.count), all.are_alike && one.are_alike};
    }
    return all;
  }
  if (walk == Walk::kCount) {
    const Py_ssize_t count = PyObject_Size(call(as_object(&PyRange_Type), fields).get());
    if (count < 0) PyErr_Clear();  // it overflows
    return {count < 0 ? PY_SSIZE_T_MAX : count, true};
  }
  const Py_ssize_t taken = PyLong_AsSsize_t(fields[1]);
  if (PyObject* const* rows = variables_of(iterator, LEGATO_HELPER("rows_code")))
    return {PyLong_AsSsize_t(rows[1]) - taken, true};
  const bool is_array = adapter::arrays.is_array(fields[0]);
  if (!is_array && !PyList_CheckExact(fields[0]) && !PyTuple_CheckExact(fields[0])) return {};
  return {checked_status(PyObject_Size(fields[0])) - taken, is_array};
}

}  // namespace

Ref iterator_state(PyObject* iterator) {
  if (PyObject* const* count = variables_of(iterator, LEGATO_HELPER("count_code")))
    return tagged(Walk::kCount, {checked(PyNumber_Add(count[0], count[2])).get(), count[1], count[2]});
  if (PyObject* const* rows = variables_of(iterator, LEGATO_HELPER("rows_code")))
    return tagged(Walk::kSequence, {rows[0], integer(rows[2] != nullptr ? PyLong_AsSsize_t(rows[2]) + 1 : 0).get()});
  const auto is_one_of = [&](std::initializer_list<PyTypeObject*> types) {
    return std::ranges::count(types, Py_TYPE(iterator)) > 0;
  };
  if (!is_one_of({&PyRangeIter_Type, &PySeqIter_Type, &PyListIter_Type, &PyTupleIter_Type, &PyEnum_Type, &PyZip_Type}))
    return none();
  const Ref reduced = checked(PyObject_CallMethodNoArgs(iterator, LEGATO_NAME("__reduce__")));
  const Args arguments = items_of(items_of(reduced.get())[1]);
  PyObject* const state = Py_SIZE(reduced.get()) > 2 ? items_of(reduced.get())[2] : Py_None;
  if (is_one_of({&PyEnum_Type})) return tagged(Walk::kEnumerate, {arguments[0], arguments[1]});
  if (is_one_of({&PyZip_Type})) return tagged(Walk::kZip, {items_of(reduced.get())[1], state});
  if (!is_one_of({&PyRangeIter_Type}))
    return state != Py_None ? tagged(Walk::kSequence, {arguments[0], state}) : none();
  const Ref rest = checked(PyObject_GetItem(arguments[0], checked(PySlice_New(state, nullptr, nullptr)).get()));
  const auto field = [&](PyObject* name) { return checked(PyObject_GetAttr(rest.get(), name)); };
  return tagged(Walk::kCount, {field(LEGATO_NAME("start")).get(), field(LEGATO_NAME("stop")).get(),
                               field(LEGATO_NAME("step")).get()});
}

TurnsLeft turns_left(const Frame& frame) {
  const int32_t slot = iterator_slot(*frame.code, frame.state.next, frame.state.top);
  return slot != 0 && !frame.code->hidden ? turns_of(frame.slots[slot]) : TurnsLeft{};
}

}  // namespace legato::interp
