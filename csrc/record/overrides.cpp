// Subclasses of a tensor that take calls over with Python of their own, as quantized weights do. That Python is
// inlined.
//
// It usually switches overriding off for a scope, to read the subclass's sizes. Such a scope means nothing to plain
// tensors. So it is only entered while recording, and a recording that would end inside one is dropped.
#include "record/emulators.h"

namespace legato::record {
namespace {

using adapter::Role;

// `read(tensor)` inside a new `scope()`, for a guard.
PyObject* read_in_scope(PyObject* /*self*/, PyObject* const* args, Py_ssize_t /*count*/) {
  return for_python([&] {
    const Ref scope = call(args[0], {});
    checked(PyObject_CallMethodNoArgs(scope.get(), LEGATO_NAME("__enter__")));
    const AtExit leave([&] {
      const ErrorSetAside pending;
      if (!Ref::steal(PyObject_CallMethod(scope.get(), "__exit__", "OOO", Py_None, Py_None, Py_None))) PyErr_Clear();
    });
    return checked(invoke(args[1], {args + 2, 1}, nullptr));
  });
}

// Whether subclasses take calls over now. Outside any scope of this segment's, that is what a guard would find.
bool is_overriding(Recorder& recorder, PyObject* overrides) {
  const Ref read = attribute(overrides, "are_on");
  if (recorder.framework.open_scopes == 0) recorder.adopter.adopt_call(read.get(), {}, Adopt::kConstant);
  return call(read.get(), {}).get() == Py_True;
}

}  // namespace

Ref follow_scope(Recorder& recorder, const Call& call) {
  is_overriding(recorder, adapter::owner_of(call.callee)->overrides.get());
  if (call.size() > 0 && recorder.origins.find(call[0]) != nullptr) stop_at_unknown(call);
  Ref result = call.make();
  if (call.size() == 0) recorder.note_birth(result.get());
  if (call.size() > 0) recorder.framework.open_scopes += call.size() == 1 ? 1 : -1;
  return result;
}

std::optional<Ref> follow_override(Recorder& recorder, const Call& call, Role role, PyObject* operand) {
  const adapter::Adapter* const owner = adapter::owner_of(call.callee);
  const Origin* const origin = recorder.origins.find(operand);
  if (owner == nullptr || !owner->overrides || origin == nullptr || !origin->place.at_entry()) return std::nullopt;
  PyObject* const overrides = owner->overrides.get();
  const bool reads = (role == Role::kMetadata || role == Role::kSizes) && call.size() == 1;
  const Ref follows = recorder.unwatched([&] {
    return legato::call(attribute(overrides, "follows").get(),
                        {call.callee, as_object(Py_TYPE(operand)), reads ? Py_True : Py_False});
  });
  if (follows.get() != Py_True) return std::nullopt;
  if (is_overriding(recorder, overrides))
    return recorder.dispatch(attribute(overrides, "dispatch").get(), {call.callee}, call.args, call.keywords);
  if (!reads) return std::nullopt;
  static PyMethodDef definition = {
      "read_in_scope", reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(read_in_scope)), METH_FASTCALL, nullptr};
  static PyObject* const reader = checked(PyCFunction_New(&definition, nullptr)).release();
  const Ref scope = attribute(overrides, "scope");
  PyObject* const args[] = {scope.get(), call.callee, operand};
  return recorder.adopter.adopt_call(reader, args, role == Role::kSizes ? Adopt::kSizes : Adopt::kFresh);
}

}  // namespace legato::record
