#include "python/compiled.h"

#include "base/helpers.h"

namespace legato::python {
namespace {

uint64_t generation = 1;

Compiled& as_compiled(PyObject* object) { return *reinterpret_cast<Compiled*>(object); }

Ref run(Compiled& self, Args args, PyObject* keywords) {
  runtime::Target& target = self.state->current_target();
  if (!self.state->cache) {
    target.tally.add(&runtime::Counts::calls);
    target.tally.add(&runtime::Counts::fallbacks);
    return {};
  }
  const std::shared_ptr<runtime::Program> program = self.state->current_program();
  if (self.first == nullptr) return runtime::call_compiled(*program, target, self.function, args, keywords);
  SmallVector<PyObject*, 16> all;
  all.push_back(self.first);
  all.append(args);
  return runtime::call_compiled(*program, target, self.function, all, keywords);
}

PyObject* vectorcall(PyObject* object, PyObject* const* args, size_t flagged_count, PyObject* keywords) {
  return for_python([&] {
    Compiled& self = as_compiled(object);
    const size_t count = PyVectorcall_NARGS(flagged_count) + (keywords != nullptr ? PyTuple_GET_SIZE(keywords) : 0);
    Ref result = run(self, {args, count}, keywords);
    return result ? result : Ref::steal(PyObject_Vectorcall(self.wrapped, args, flagged_count, keywords));
  });
}

int traverse(PyObject* object, visitproc visit, void* arg) {
  const Compiled& self = as_compiled(object);
  for (PyObject* held : {self.wrapped, self.function, self.first, self.dict}) Py_VISIT(held);
  return 0;
}

// As for a bound method, there is no `tp_clear`: any cycle also passes through something that can be cleared.
void deallocate(PyObject* object) {
  const Compiled& self = as_compiled(object);
  PyObject_GC_UnTrack(object);
  if (self.weak_references != nullptr) PyObject_ClearWeakRefs(object);
  for (PyObject* held : {self.wrapped, self.function, self.first, self.dict}) Py_XDECREF(held);
  delete self.state;
  PyObject_GC_Del(object);
}

PyObject* bind(PyObject* object, PyObject* instance, PyObject* /*owner*/) {
  PyObject* wrapped = as_compiled(object).wrapped;
  const bool binds = instance != nullptr && !PyMethod_Check(wrapped) && Py_TYPE(wrapped)->tp_descr_get != nullptr;
  return binds ? PyMethod_New(object, instance) : Py_NewRef(object);
}

PyObject* represent(PyObject* object) { return PyUnicode_FromFormat("<compiled %R>", as_compiled(object).wrapped); }

PyObject* reduce(PyObject* object, PyObject* /*unused*/) {
  return for_python([&] { return call(imported("legato._jit", "reduce_compiled").get(), {object}); });
}

PyMethodDef methods[] = {{"__reduce__", reduce, METH_NOARGS, nullptr}, {}};
PyMemberDef members[] = {{"_target", T_OBJECT_EX, offsetof(Compiled, wrapped), READONLY, nullptr}, {}};
PyGetSetDef attributes[] = {{"__dict__", PyObject_GenericGetDict, PyObject_GenericSetDict}, {}};

}  // namespace

runtime::Target& Compiled::State::current_target() {
  if (std::exchange(generation, python::generation) != python::generation) target = {};
  return target;
}

const std::shared_ptr<runtime::Program>& Compiled::State::current_program() {
  if (!cache->program) cache->program = std::make_shared<runtime::Program>(cache->options);
  return cache->program;
}

PyTypeObject* compiled_type() {
  static PyTypeObject type = {PyVarObject_HEAD_INIT(nullptr, 0)};
  if (type.tp_name != nullptr) return &type;
  type.tp_name = "legato._core.Compiled";
  type.tp_doc = "A compiled function, as `legato.jit` returns it.";
  type.tp_basicsize = sizeof(Compiled);
  type.tp_flags =
      Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_DISALLOW_INSTANTIATION;
  type.tp_vectorcall_offset = offsetof(Compiled, vectorcall);
  type.tp_dictoffset = offsetof(Compiled, dict);
  type.tp_weaklistoffset = offsetof(Compiled, weak_references);
  type.tp_call = PyVectorcall_Call;
  type.tp_traverse = traverse;
  type.tp_dealloc = deallocate;
  type.tp_descr_get = bind;
  type.tp_repr = represent;
  type.tp_methods = methods;
  type.tp_members = members;
  type.tp_getset = attributes;
  checked_status(PyType_Ready(&type));
  return &type;
}

Ref new_compiled(PyObject* wrapped, PyObject* function, PyObject* first, std::shared_ptr<Cache> cache) {
  if (!PyFunction_Check(function)) throw_error(PyExc_TypeError, "expected a Python function");
  auto state = std::make_unique<Compiled::State>(Compiled::State{std::move(cache)});
  Ref object = checked(PyType_GenericAlloc(compiled_type(), 0));
  Compiled& self = as_compiled(object.get());
  self.vectorcall = vectorcall;
  self.wrapped = Py_NewRef(wrapped);
  self.function = Py_NewRef(function);
  self.first = Py_XNewRef(first);
  self.state = state.release();
  return object;
}

void reset_all() {
  ++generation;
  runtime::Tally::process = {};
  runtime::clear_compile_cache();
}

}  // namespace legato::python
