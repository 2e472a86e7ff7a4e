// Globals, cells, closures, and what a frame knows: its locals and the exception that it is handling.
#include "compat/objects.h"
#include "record/emulators.h"

namespace legato::record {
namespace {

bool is_hidden(PyObject* function) { return bytecode::code_of(PyFunction_GET_CODE(function)).hidden; }

// What Legato's own Python reads from its globals never changes.
Ref trust(Recorder& recorder, Ref value) {
  if (is_atom(value.get()) || recorder.origins.is_fixed(value.get())) return value;
  return recorder.adopter.adopt(recorder.guards.constant_source(value.get()), value.get(), Adopt::kConstant);
}

Ref globals_of(Recorder& recorder, PyObject* function) {
  if (is_hidden(function)) return trust(recorder, Ref::borrow(PyFunction_GET_GLOBALS(function)));
  return recorder.heap.field(function, offsetof(PyFunctionObject, func_globals), "__globals__");
}

Ref load_global(Recorder& recorder, const Call& call) {
  if (is_hidden(call[0])) return trust(recorder, call.make());
  const Ref globals = globals_of(recorder, call[0]);
  if (!PyDict_CheckExact(globals.get())) stop_at_unknown(call);
  const auto find_in = [&](PyObject* names) {
    Ref value = recorder.heap.item(names, call[1]);
    if (compat::is_lazy_import(value.get())) stop_at_lazy_import(call[1]);
    return value;
  };
  if (Ref value = find_in(globals.get())) return value;
  // A function that was made here took its builtins from its globals.
  const Ref builtins = recorder.origins.find(call[0]) != nullptr
                           ? recorder.heap.field(call[0], offsetof(PyFunctionObject, func_builtins), "__builtins__")
                           : trust(recorder, Ref::borrow(reinterpret_cast<PyFunctionObject*>(call[0])->func_builtins));
  if (!PyDict_CheckExact(builtins.get())) stop_at_unknown(call);
  const Ref value = find_in(builtins.get());
  return value ? value : call.make();
}

Ref load_cell(Recorder& recorder, const Call& call) {
  const Ref value = recorder.heap.cell_contents(call[0]);
  return value ? value : call.make();
}

Ref store_cell(Recorder& recorder, const Call& call) {
  recorder.heap.set_field(call[0], offsetof(PyCellObject, ob_ref), call.size() > 1 ? call[1] : nullptr);
  return none();
}

Ref closure_of(Recorder& recorder, const Call& call) {
  return recorder.heap.field(call[0], offsetof(PyFunctionObject, func_closure), "__closure__");
}

Ref make_function(Recorder& recorder, const Call& call) {
  globals_of(recorder, call[1]);
  return call.make();
}

// If an earlier segment has made the function, this would write to an outside object. It then runs plainly.
Ref set_function_part(Recorder& recorder, const Call& call) {
  if (recorder.origins.find(call[1]) != nullptr) throw Stop{Stop::Kind::kQuiet};
  return call.make();
}

interp::Frame& users_frame(Recorder& recorder, const Call& call) {
  interp::Frame* frame = recorder.machine().visible_frame();
  if (frame == nullptr) stop_at_unknown(call);
  return *frame;
}

Ref globals(Recorder& recorder, const Call& call) {
  return globals_of(recorder, recorder.frames.slot(users_frame(recorder, call), bytecode::kFunctionSlot));
}

Ref locals(Recorder& recorder, const Call& call) {
  if (call.size() > 0) return recorder.dispatch(LEGATO_HELPER("vars_of"), call.args);
  interp::Frame& frame = users_frame(recorder, call);
  Ref names = Ref::borrow(recorder.frames.slot(frame, bytecode::kNamespaceSlot));
  if ((frame.code->object->co_flags & CO_OPTIMIZED) == 0) {
    if (frame.code->object->co_nlocals > 0) stop_at_unknown(call);  // it may be in an inlined comprehension
    return names;
  }
  if (names && recorder.origins.find(names.get()) != nullptr) throw Stop{Stop::Kind::kQuiet};
  const Ref cells = attribute(as_object(frame.code->object), "co_cellvars");
  const Args variables = items_of(frame.code->names.get());
  std::vector<Ref> values;
  for (size_t i = 0; i < variables.size(); ++i) {
    Ref value = Ref::borrow(recorder.frames.slot(frame, bytecode::kFirstLocal + static_cast<int>(i)));
    const bool is_cell =
        static_cast<int>(i) >= frame.code->object->co_nlocals || PySequence_Contains(cells.get(), variables[i]) == 1;
    values.push_back(is_cell && value && PyCell_Check(value.get()) ? recorder.heap.cell_contents(value.get()) : value);
  }
  // Until Python 3.13, each call in a frame updates one dict.
  if (!names) names = checked(PyDict_New());
  if (PY_MINOR_VERSION < 13) Py_XSETREF(frame.slots[bytecode::kNamespaceSlot], Py_NewRef(names.get()));
  for (size_t i = 0; i < variables.size(); ++i) {
    if (values[i]) {
      checked_status(PyDict_SetItem(names.get(), variables[i], values[i].get()));
    } else if (PyDict_Contains(names.get(), variables[i]) == 1) {
      checked_status(PyDict_DelItem(names.get(), variables[i]));
    }
  }
  return names;
}

Ref handled(Recorder& recorder, const Call& /*call*/) { return recorder.handled(); }

// Raising an outside exception changes its traceback and its context.
Ref raise(Recorder& recorder, const Call& call) {
  if (recorder.origins.find(call[0]) != nullptr) throw Stop{Stop::Kind::kQuiet};
  return call.make();
}

}  // namespace

const Emulators kVariableEmulators = {
    {"load_global", load_global, 2, 2},
    {"load_cell", load_cell, 3, 3},
    {"store_cell", store_cell, 1, 2},
    {"closure_of", closure_of, 1, 1},
    {"make_function", make_function, 2, 2},
    {"set_function_part", set_function_part, 3, 3},
    {"globals", globals, 0, 0},
    {"locals", locals, 0, 1},
    {"handled", handled, 0, 0},
    {"raise", raise, 1, 1},
};

}  // namespace legato::record
