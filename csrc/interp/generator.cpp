#include "interp/generator.h"

#include "base/helpers.h"
#include "base/scope.h"
#include "interp/machine.h"

namespace legato::interp {
namespace {

PyObject* call_method(PyObject* method, PyObject* self, Args args) {
  return for_python([&] {
    SmallVector<PyObject*, 4> all;
    all.push_back(self);
    all.append(args);
    return call_hidden(method, all);
  });
}

PyObject* send(PyObject* self, PyObject* value) {
  return call_method(LEGATO_HELPER("generator_send"), self, {&value, 1});
}
PyObject* raise_in(PyObject* self, PyObject* args) {
  return call_method(LEGATO_HELPER("generator_throw"), self, items_of(args));
}
PyObject* close(PyObject* self, PyObject* /*unused*/) {
  return call_method(LEGATO_HELPER("generator_close"), self, {});
}

PyObject* reduce(PyObject* self, PyObject* /*unused*/) {
  return for_python([&] {
    if (!as_frame(self).code->hidden) throw_error(PyExc_TypeError, "cannot pickle 'generator' object");
    return call(LEGATO_HELPER("reduce_counter"), {self});
  });
}

PyObject* next(PyObject* self) {
  return for_python([&]() -> Ref {
    Ref value = resume(self, Py_None, false);
    if (value.get() != done()) return value;
    const Ref returned = Ref::steal(std::exchange(as_frame(self).slots[bytecode::kReturnedSlot], nullptr));
    if (returned && returned.get() != Py_None) {
      PyErr_SetObject(PyExc_StopIteration, call(PyExc_StopIteration, {returned.get()}).get());
    }
    return {};
  });
}

void finalize(PyObject* self) {
  if (!has_pending_cleanup(self)) return;
  compat::FrameWatch* watch = compat::FrameWatch::current();
  if (watch == nullptr || !watch->adopts(self)) close_dropped(self);
}

PyObject* represent(PyObject* self) {
  return PyUnicode_FromFormat("<generator object %S at %p>", as_frame(self).code->object->co_qualname, self);
}

PyObject* has_status(PyObject* self, void* status) {
  return PyBool_FromLong(
      static_cast<long>(as_frame(self).state.status == static_cast<Status>(reinterpret_cast<uintptr_t>(status))));
}
void* closure_for(Status status) { return reinterpret_cast<void*>(static_cast<uintptr_t>(status)); }

PyObject* function_attribute(PyObject* self, void* name) {
  return PyObject_GetAttrString(as_frame(self).function(), static_cast<const char*>(name));
}

// A snapshot, for `inspect`.
PyObject* frame_object(PyObject* self, void* /*unused*/) {
  if (as_frame(self).state.status == Status::kFinished) return none().release();
  const compat::FrameView view = as_frame(self).view();
  const compat::ProxyFrames proxy({&view, 1}, nullptr);
  return Py_XNewRef(as_object(PyEval_GetFrame()));
}

PyObject* delegate(PyObject* self, void* /*unused*/) {
  return Py_NewRef(is_delegating(self) ? as_frame(self).end()[-1] : Py_None);
}

#if PY_MINOR_VERSION >= 15
PyObject* state_name(PyObject* self, void* /*unused*/) {
  constexpr const char* kNames[] = {"GEN_RUNNING", "GEN_CREATED", "GEN_SUSPENDED", "GEN_CLOSED"};
  return PyUnicode_InternFromString(kNames[static_cast<size_t>(as_frame(self).state.status)]);
}
#endif

PyMethodDef methods[] = {
    {"send", send, METH_O, nullptr},
    {"throw", raise_in, METH_VARARGS, nullptr},
    {"close", close, METH_NOARGS, nullptr},
    {"__reduce__", reduce, METH_NOARGS, nullptr},
    {},
};

PyGetSetDef attributes[] = {
    // So that `isinstance` and `inspect.isgenerator` take it for one of CPython's.
    {"__class__", [](PyObject*, void*) { return Py_NewRef(as_object(&PyGen_Type)); }},
    {"__name__", function_attribute, nullptr, nullptr, const_cast<char*>("__name__")},
    {"__qualname__", function_attribute, nullptr, nullptr, const_cast<char*>("__qualname__")},
    {"gi_code", [](PyObject* self, void*) { return Py_NewRef(as_frame(self).slots[bytecode::kCodeSlot]); }},
    {"gi_running", has_status, nullptr, nullptr, closure_for(Status::kRunning)},
    {"gi_suspended", has_status, nullptr, nullptr, closure_for(Status::kSuspended)},
    {"gi_frame", frame_object},
    {"gi_yieldfrom", delegate},
#if PY_MINOR_VERSION >= 15
    {"gi_state", state_name},
#endif
    {},
};

}  // namespace

void add_generator_behaviour(PyTypeObject& type) {
  type.tp_iter = PyObject_SelfIter;
  type.tp_iternext = next;
  type.tp_finalize = finalize;
  type.tp_repr = represent;
  type.tp_methods = methods;
  type.tp_getset = attributes;
  type.tp_weaklistoffset = offsetof(Frame, weak_references);
}

bool check_resumable(PyObject* generator, PyObject* value, bool throwing) {
  const Status status = as_frame(generator).state.status;
  if (status == Status::kRunning) throw_error(PyExc_ValueError, "generator already executing");
  if (status == Status::kCreated && !throwing && value != Py_None) {
    throw_error(PyExc_TypeError, "can't send non-None value to a just-started generator");
  }
  if (status == Status::kFinished && throwing) throw_error(Ref::borrow(value));
  return status != Status::kFinished;
}

Ref resume(PyObject* generator, PyObject* value, bool throwing) {
  if (!check_resumable(generator, value, throwing)) {
    Py_CLEAR(as_frame(generator).slots[bytecode::kReturnedSlot]);
    return Ref::borrow(done());
  }
  // For a recorder this is Python that runs behind its back, as any of CPython's frames would be.
  if (compat::FrameWatch* watch = compat::FrameWatch::current()) watch->resumed(generator);
  const NestedCall nested;
  Machine machine;
  Observer plain(machine);
  machine.resume(generator, value, throwing);
  machine.run(plain);
  return std::move(machine.result);
}

void close_dropped(PyObject* generator) {
  const ErrorSetAside aside;
  if (!Ref::steal(close(generator, nullptr))) PyErr_WriteUnraisable(generator);
}

bool is_delegating(PyObject* generator) {
  const Frame& frame = as_frame(generator);
  return has_pending_cleanup(generator) &&
         frame.code->handlers[frame.instruction().handler].depth == bytecode::Handler::kKeepStack;
}

bool has_pending_cleanup(PyObject* generator) {
  const Frame& frame = as_frame(generator);
  return frame.state.status == Status::kSuspended && frame.instruction().handler != bytecode::kNoHandler;
}

}  // namespace legato::interp
