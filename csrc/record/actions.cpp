#include "record/actions.h"

#include <bit>

#include "base/helpers.h"
#include "base/values.h"
#include "compat/objects.h"
#include "interp/frame.h"

namespace legato::record {

PyTypeObject* c_base(PyTypeObject* type) {
  while (!is_immutable(type)) type = type->tp_base;
  return type;
}

namespace actions {

Ref call(Args operands, uint64_t /*word*/) { return legato::call(operands[1], operands.subspan(2), operands[0]); }

Ref pack(Args operands, uint64_t /*word*/) { return legato::pack(as_type(operands[0]), operands.subspan(1)); }

Ref allocate(Args operands, uint64_t /*word*/) {
  PyTypeObject* type = as_type(operands[0]);
  return checked(c_base(type)->tp_new(type, make_tuple({}).get(), nullptr));
}

Ref fill(Args operands, uint64_t /*word*/) {
  PyObject* container = operands[0];
  const Args items = operands.subspan(1);
  if (PyDict_Check(container)) {
    const auto store = PyODict_Check(container) ? PyODict_SetItem : PyDict_SetItem;
    for (size_t i = 0; i < items.size(); i += 2) checked_status(store(container, items[i], items[i + 1]));
  } else if (PyList_Check(container)) {
    for (PyObject* item : items) checked_status(PyList_Append(container, item));
  } else {
    for (PyObject* item : items) legato::call(LEGATO_HELPER("deque_append"), {container, item});
  }
  return {};
}

Ref set_field(Args operands, uint64_t word) {
  return Ref::steal(std::exchange(field_at(operands[0], static_cast<Py_ssize_t>(word)), Py_XNewRef(operands[1])));
}

Ref set_dict(Args operands, uint64_t /*word*/) {
  compat::set_dict(operands[0], operands[1]);
  return {};
}

Ref set_instance_attribute(Args operands, uint64_t /*word*/) {
  checked_status(PyObject_GenericSetAttr(operands[0], operands[1], operands[2]));
  return {};
}

Ref set_class_attribute(Args operands, uint64_t /*word*/) {
  checked_status(PyType_Type.tp_setattro(operands[0], operands[1], operands[2]));
  return {};
}

Ref set_cause(Args operands, uint64_t /*word*/) {
  PyException_SetCause(operands[0], Py_XNewRef(operands[1]));
  return {};
}

Ref new_function(Args operands, uint64_t /*word*/) { return checked(PyFunction_New(operands[0], operands[1])); }

Ref new_frame(Args operands, uint64_t /*word*/) {
  return interp::new_frame(operands[1], bytecode::code_of(operands[0]));
}

Ref set_slots(Args operands, uint64_t word) {
  PyObject** slot = interp::as_frame(operands[0]).slots + word;
  for (PyObject* value : operands.subspan(1)) Py_XDECREF(std::exchange(*slot++, Py_XNewRef(value)));
  return {};
}

Ref set_state(Args operands, uint64_t word) {
  interp::as_frame(operands[0]).state = std::bit_cast<interp::State>(word);
  return {};
}

}  // namespace actions
}  // namespace legato::record
