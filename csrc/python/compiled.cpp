#include "python/compiled.h"

#include <algorithm>
#include <map>
#include <mutex>

#include "base/helpers.h"
#include "base/threads.h"
#include "runtime/profiler.h"

namespace legato::python {
namespace {

uint64_t generation = 1;
bool is_paused = false;

// No Python runs under the lock, which only a free-threaded Python needs.
struct Registry {
  std::mutex lock;
  uint64_t made = 0;
  std::map<uint64_t, Compiled::State*> living;  // by serial
  std::vector<Compiled::State> dead;
  bool keeps_dead = false;
};

Registry& registry() {
  static auto* const instance = new Registry;  // never freed: Python is gone by the time that statics are
  return *instance;
}

void add_state(std::vector<Compiled::State>& states, Compiled::State& state) {
  if (state.current_target().tally.own.calls == 0) return;
  const auto twin = std::ranges::find_if(
      states, [&](const Compiled::State& one) { return one.cache == state.cache && one.name == state.name; });
  twin != states.end() ? twin->target.add(state.target) : states.push_back(state);
}

void retire(Compiled::State& state) {
  const std::scoped_lock lock(registry().lock);
  registry().living.erase(state.serial);
  if (registry().keeps_dead) add_state(registry().dead, state);
}

// A method goes by the class of its object, which may only have inherited it.
std::string title_of(PyObject* wrapped) {
  if (!PyMethod_Check(wrapped) || PyType_Check(PyMethod_GET_SELF(wrapped))) return name_of(wrapped);
  const std::string name = name_of(wrapped);
  return std::string(Py_TYPE(PyMethod_GET_SELF(wrapped))->tp_name) + "." + name.substr(name.rfind('.') + 1);
}

Compiled& as_compiled(PyObject* object) { return *reinterpret_cast<Compiled*>(object); }

[[gnu::cold]] void announce(Compiled& self, Args args, PyObject* keywords) {
  self.state->has_been_called = true;
  if (runtime::hooks.first_call == nullptr) return;
  SmallVector<PyObject*, 16> all;
  all.push_back(as_object(&self));
  all.append(args);
  call(runtime::hooks.first_call, all, keywords);
}

Ref run(Compiled& self, Args args, PyObject* keywords) {
  if (is_paused) return {};
  if (!self.state->has_been_called) announce(self, args, keywords);
  runtime::Target& target = self.state->current_target();
  if (!self.state->cache || (self.enabled != nullptr && checked(PyObject_CallNoArgs(self.enabled)).get() != Py_True)) {
    target.tally.add(&runtime::Counts::calls);
    target.tally.add(&runtime::Counts::fallbacks);
    return {};
  }
  const runtime::profiler::Span span(runtime::profiler::Activity::kCall, &target.tally,
                                     [&] { return self.state->name; });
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
    if (Ref result = run(self, {args, count}, keywords)) return result;
    require_stack();  // a call that is left to CPython nests on the C stack too
    return Ref::steal(PyObject_Vectorcall(self.wrapped, args, flagged_count, keywords));
  });
}

int traverse(PyObject* object, visitproc visit, void* arg) {
  const Compiled& self = as_compiled(object);
  for (PyObject* held : {self.wrapped, self.function, self.first, self.enabled, self.dict}) Py_VISIT(held);
  return 0;
}

// As for a bound method, there is no `tp_clear`: any cycle also passes through something that can be cleared.
void deallocate(PyObject* object) {
  const Compiled& self = as_compiled(object);
  PyObject_GC_UnTrack(object);
  if (self.weak_references != nullptr) PyObject_ClearWeakRefs(object);
  for (PyObject* held : {self.wrapped, self.function, self.first, self.enabled, self.dict}) Py_XDECREF(held);
  retire(*self.state);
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
PyMemberDef members[] = {{"_target", T_OBJECT_EX, offsetof(Compiled, wrapped), READONLY, nullptr},
                         {"_enabled", T_OBJECT_EX, offsetof(Compiled, enabled), 0, nullptr},
                         {}};

// For tools that take a module's `forward` for a Python function, as `torch.export` and `inspect.getfullargspec` do.
PyGetSetDef of_wrapped(const char* name) {
  const auto get = [](PyObject* object, void* closure) {
    return PyObject_GetAttrString(as_compiled(object).wrapped, static_cast<const char*>(closure));
  };
  return {name, get, nullptr, nullptr, const_cast<char*>(name)};
}

PyGetSetDef attributes[] = {{"__dict__", PyObject_GenericGetDict, PyObject_GenericSetDict},
                            of_wrapped("__code__"),
                            of_wrapped("__globals__"),
                            of_wrapped("__closure__"),
                            of_wrapped("__defaults__"),
                            of_wrapped("__kwdefaults__"),
                            {}};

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
  state->name = title_of(wrapped);
  const auto& code = *reinterpret_cast<PyCodeObject*>(PyFunction_GET_CODE(function));
  if (first != wrapped) state->place = {text_of(code.co_filename), code.co_firstlineno, text_of(code.co_qualname)};
  Ref object = checked(PyType_GenericAlloc(compiled_type(), 0));
  Compiled& self = as_compiled(object.get());
  self.vectorcall = vectorcall;
  self.wrapped = Py_NewRef(wrapped);
  self.function = Py_NewRef(function);
  self.first = Py_XNewRef(first);
  self.state = state.release();
  const std::scoped_lock lock(registry().lock);
  registry().living.emplace(self.state->serial = ++registry().made, self.state);
  return object;
}

std::vector<Compiled::State> all_states() {
  const std::scoped_lock lock(registry().lock);
  std::vector<Compiled::State> states = registry().dead;
  for (const auto& [serial, state] : registry().living) add_state(states, *state);
  std::ranges::sort(states, {}, &Compiled::State::serial);
  return states;
}

void keep_dead_states() { registry().keeps_dead = true; }

void pause_all(bool paused) { is_paused = paused; }

void reset_all() {
  std::vector<Compiled::State> dead;
  {
    const std::scoped_lock lock(registry().lock);
    dead.swap(registry().dead);
  }
  ++generation;
  runtime::Tally::process = {};
  runtime::clear_compile_cache();
}

}  // namespace legato::python
