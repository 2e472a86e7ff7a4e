#include "interp/frame.h"

#include <algorithm>

#include "interp/generator.h"

namespace legato::interp {

using bytecode::kFirstLocal;

namespace {

int traverse(PyObject* self, visitproc visit, void* arg) {
  Frame& frame = as_frame(self);
  for (int i = 0; i < frame.state.top; ++i) Py_VISIT(frame.slots[i]);
  return 0;
}

// The code and the function stay until the end: neither can be part of a cycle that only this frame could break.
int clear(PyObject* self) {
  Frame& frame = as_frame(self);
  frame.state.status = Status::kFinished;
  for (int i = kFirstLocal; i < frame.state.top; ++i) Py_CLEAR(frame.slots[i]);
  // As in CPython, what only `locals()` has kept dies after the variables.
  for (int i = bytecode::kHandledSlot; i < kFirstLocal; ++i) Py_CLEAR(frame.slots[i]);
  return 0;
}

void deallocate(PyObject* self) {
  clear(self);
  Py_DECREF(as_frame(self).slots[bytecode::kFunctionSlot]);
  Py_DECREF(as_frame(self).slots[bytecode::kCodeSlot]);
  Py_TYPE(self)->tp_free(self);
}

// Each generator of a long chain may hold the next. Those that are too far down wait for the first to be done, in a
// list that goes through the field of their weak references.
void deallocate_generator(PyObject* self) {
  thread_local PyObject* waiting = nullptr;
  thread_local int depth = 0;
  constexpr int kDeepest = 50;
  PyObject_GC_UnTrack(self);
  if (as_frame(self).weak_references != nullptr) PyObject_ClearWeakRefs(self);
  if (depth == kDeepest) {
    as_frame(self).weak_references = std::exchange(waiting, self);
    return;
  }
  ++depth;
  for (;;) {
    PyObject_GC_Track(self);
    if (PyObject_CallFinalizerFromDealloc(self) == 0) {
      PyObject_GC_UnTrack(self);
      deallocate(self);
      --generator_count;
    }
    if (depth > 1 || waiting == nullptr) break;
    self = waiting;
    waiting = std::exchange(as_frame(self).weak_references, nullptr);
  }
  --depth;
}

void prepare(PyTypeObject& type, const char* name) {
  type.tp_name = name;
  type.tp_basicsize = offsetof(Frame, slots);
  type.tp_itemsize = sizeof(PyObject*);
  type.tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION;
  // Only a generator can be part of a cycle: nothing but a running machine holds any other frame.
  if (&type == &generator_type) type.tp_flags |= Py_TPFLAGS_HAVE_GC;
  type.tp_traverse = traverse;
  type.tp_clear = clear;
  type.tp_dealloc = &type == &generator_type ? deallocate_generator : deallocate;
  checked_status(PyType_Ready(&type));
}

// The parameter that a keyword names, or -1.
int find_parameter(const bytecode::Code& code, PyObject* keyword) {
  const Args names = items_of(code.names.get());
  const int first = code.object->co_posonlyargcount;
  const int last = code.object->co_argcount + code.object->co_kwonlyargcount;
  for (int i = first; i < last; ++i) {
    if (names[i] == keyword) return i;
  }
  for (int i = first; i < last; ++i) {
    if (PyUnicode_Compare(names[i], keyword) == 0) return i;
  }
  return -1;
}

bool bind_keywords(const bytecode::Code& code, PyObject** locals, PyObject* rest, Args names, Args values) {
  for (size_t i = 0; i < names.size(); ++i) {
    if (!PyUnicode_CheckExact(names[i])) return false;
    const int index = find_parameter(code, names[i]);
    if (index >= 0 ? locals[index] != nullptr : rest == nullptr) return false;
    if (index >= 0) {
      locals[index] = Py_NewRef(values[i]);
    } else {
      checked_status(PyDict_SetItem(rest, names[i], values[i]));
    }
  }
  return true;
}

bool bind_defaults(PyObject* function, const bytecode::Code& code, PyObject** locals, int given, Defaults& defaults) {
  const int positional = code.object->co_argcount;
  Ref values;
  for (int i = given; i < positional; ++i) {
    if (locals[i] != nullptr) continue;
    if (!values) values = defaults.positional(function);
    if (!values || positional - i > Py_SIZE(values.get())) return false;
    locals[i] = Py_NewRef(PyTuple_GET_ITEM(values.get(), Py_SIZE(values.get()) - (positional - i)));
  }
  for (int i = positional; i < positional + code.object->co_kwonlyargcount; ++i) {
    if (locals[i] == nullptr) locals[i] = defaults.keyword(function, items_of(code.names.get())[i]).release();
    if (locals[i] == nullptr) return false;
  }
  return true;
}

}  // namespace

PyTypeObject frame_type = {PyVarObject_HEAD_INIT(nullptr, 0)};
PyTypeObject generator_type = {PyVarObject_HEAD_INIT(nullptr, 0)};

void prepare_frame_types() {
  prepare(frame_type, "legato.frame");
  add_generator_behaviour(generator_type);
  prepare(generator_type, "generator");
}

compat::FrameView Frame::view() {
  return {function(), code->object, instruction().offset, slots + kFirstLocal, slots + bytecode::kNamespaceSlot};
}

Ref new_frame(PyObject* function, const bytecode::Code& code) {
  Frame* frame = code.is_generator ? PyObject_GC_NewVar(Frame, &generator_type, code.slot_count)
                                   : PyObject_NewVar(Frame, &frame_type, code.slot_count);
  Ref owner = checked(as_object(frame));
  frame->code = &code;
  frame->weak_references = nullptr;
  frame->state = {.top = static_cast<uint16_t>(code.stack_start)};
  std::fill_n(frame->slots, code.slot_count, nullptr);
  frame->slots[bytecode::kCodeSlot] = Py_NewRef(as_object(code.object));
  frame->slots[bytecode::kFunctionSlot] = Py_NewRef(function);
  if (code.is_generator) {
    PyObject_GC_Track(frame);
    ++generator_count;
  }
  return owner;
}

Ref Defaults::positional(PyObject* function) { return Ref::borrow(PyFunction_GET_DEFAULTS(function)); }

Ref Defaults::keyword(PyObject* function, PyObject* name) {
  PyObject* values = PyFunction_GET_KW_DEFAULTS(function);
  return Ref::borrow(values != nullptr ? PyDict_GetItem(values, name) : nullptr);
}

Ref bind(PyObject* function, const bytecode::Code& code, Args args, PyObject* keywords, Defaults& defaults) {
  const PyCodeObject& object = *code.object;
  const Args names = keywords != nullptr ? items_of(keywords) : Args();
  const Args positional = args.first(args.size() - names.size());
  const int given = std::min(static_cast<int>(positional.size()), object.co_argcount);
  Ref frame = new_frame(function, code);
  PyObject** locals = as_frame(frame.get()).slots + kFirstLocal;
  for (int i = 0; i < given; ++i) locals[i] = Py_NewRef(positional[i]);
  int extra = object.co_argcount + object.co_kwonlyargcount;
  const bool complete = given == extra;
  if ((object.co_flags & CO_VARARGS) != 0) {
    locals[extra++] = make_tuple(positional.subspan(given)).release();
  } else if (static_cast<int>(positional.size()) > given) {
    return {};
  }
  PyObject* rest = nullptr;
  if ((object.co_flags & CO_VARKEYWORDS) != 0) rest = locals[extra] = checked(PyDict_New()).release();
  if (!names.empty() && !bind_keywords(code, locals, rest, names, args.last(names.size()))) return {};
  if (!complete && !bind_defaults(function, code, locals, given, defaults)) return {};
  return frame;
}

}  // namespace legato::interp
