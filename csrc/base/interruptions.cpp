#include "base/interruptions.h"

#include <algorithm>

namespace legato {
namespace {

// A handler is called with the frame that it interrupts.
bool is_handlers(PyFrameObject* frame) {
  const Ref interrupted = Ref::steal(as_object(PyFrame_GetBack(frame)));
  const Ref locals = Ref::steal(PyFrame_GetLocals(frame));
  const Ref values = Ref::steal(locals ? PyMapping_Values(locals.get()) : nullptr);
  PyErr_Clear();
  return values && std::ranges::any_of(items_of(values.get()), [&](PyObject* value) {
           return value == interrupted.get() ||
                  (PyTuple_CheckExact(value) && std::ranges::count(items_of(value), interrupted.get()) > 0);
         });
}

}  // namespace

bool is_interrupted() {
  if (PyErr_Occurred() == nullptr) return false;
  if (PyErr_ExceptionMatches(PyExc_Exception) == 0) return true;
  Ref error = take_error();
  const Ref traceback = Ref::steal(PyException_GetTraceback(error.get()));
  const auto* entry = traceback.get() != Py_None ? reinterpret_cast<PyTracebackObject*>(traceback.get()) : nullptr;
  while (entry != nullptr && !is_handlers(entry->tb_frame)) entry = entry->tb_next;
  restore_error(std::move(error));
  return entry != nullptr;
}

}  // namespace legato
