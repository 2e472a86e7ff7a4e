#include "python/compiled.h"

#include <algorithm>
#include <array>
#include <map>
#include <mutex>

#include "base/helpers.h"
#include "base/limits.h"
#include "base/threads.h"
#include "python/drop_in.h"
#include "python/tracers.h"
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

// Null leaves the call to CPython.
Ref run(Compiled& self, PyObject* function, Args args, PyObject* keywords, bool is_enabled) {
  const std::shared_ptr<Cache>& cache = self.state->cache;
  if (is_paused || is_under_tracer() || (cache && are_symbolic(args, cache->ordinary_types))) return {};
  if (!self.state->has_been_called) announce(self, args, keywords);
  driver::Target& target = self.state->current_target();
  if (!cache || !is_enabled) {
    target.tally.add(&runtime::Counts::calls);
    target.tally.add(&runtime::Counts::fallbacks);
    return {};
  }
  const runtime::profiler::Span span(runtime::profiler::Activity::kCall, &target.tally,
                                     [&] { return self.state->name; });
  const std::shared_ptr<runtime::SegmentCache> program = self.state->current_program();
  if (self.first == nullptr) return driver::call_compiled(*program, target, function, args, keywords);
  SmallVector<PyObject*, 16> all;
  all.push_back(self.first);
  all.append(args);
  return driver::call_compiled(*program, target, function, all, keywords);
}

// It raises again after each call, for as long as it objects to a boundary.
[[gnu::cold]] void review(Compiled& self) {
  const size_t count = self.state->target.boundaries.size();
  if (count != self.state->reviewed_boundaries) call(self.state->cache->review.get(), {as_object(&self)});
  self.state->reviewed_boundaries = count;
}

Ref run_or_call(Compiled& self, Args args, PyObject* keywords, bool is_enabled) {
  if (Ref result = run(self, self.function, args, keywords, is_enabled)) {
    if (self.state->cache->review) review(self);
    return result;
  }
  require_stack();  // a call that is left to CPython nests on the C stack too
  return call(self.wrapped, args, keywords);
}

Ref run_drop_in(Compiled& self, Args args, PyObject* keywords) {
  const DropIn drop_in(self.drop_in);
  if (!drop_in.is_enabled()) return run_or_call(self, args, keywords, false);
  if (!drop_in.note_call(self.first, args, keywords))
    return drop_in.fall_back(as_object(&self), Py_None, args, keywords);
  try {
    return run_or_call(self, args, keywords, true);
  } catch (const PythonError&) {
    if (!drop_in.has_fallback()) throw;
    Ref error = take_error();
    Ref result = drop_in.fall_back(as_object(&self), error.get(), args, keywords);
    if (result.get() == error.get()) throw_error(std::move(error));
    return result;
  }
}

PyObject* vectorcall(PyObject* object, PyObject* const* args, size_t flagged_count, PyObject* keywords) {
  return for_python([&] {
    Compiled& self = as_compiled(object);
    const size_t count = PyVectorcall_NARGS(flagged_count) + (keywords != nullptr ? PyTuple_GET_SIZE(keywords) : 0);
    return self.drop_in == nullptr ? run_or_call(self, {args, count}, keywords, true)
                                   : run_drop_in(self, {args, count}, keywords);
  });
}

auto references_of(const Compiled& self) {
  return std::array{self.wrapped, self.function, self.first, self.unbound, self.drop_in, self.dict};
}

int traverse(PyObject* object, visitproc visit, void* arg) {
  for (PyObject* held : references_of(as_compiled(object))) Py_VISIT(held);
  return 0;
}

// As for a bound method, there is no `tp_clear`: any cycle also passes through something that can be cleared.
void deallocate(PyObject* object) {
  const Compiled& self = as_compiled(object);
  PyObject_GC_UnTrack(object);
  if (self.weak_references != nullptr) PyObject_ClearWeakRefs(object);
  for (PyObject* held : references_of(self)) Py_XDECREF(held);
  if (self.unbound == nullptr) {
    retire(*self.state);
    delete self.state;
  }
  PyObject_GC_Del(object);
}

// The caller gives it its state.
Ref allocate(PyObject* wrapped, PyObject* function, PyObject* first, PyTypeObject* kind) {
  Ref object = checked(PyType_GenericAlloc(compiled_type(), 0));
  Compiled& self = as_compiled(object.get());
  self.vectorcall = vectorcall;
  self.wrapped = Py_NewRef(wrapped);
  self.function = Py_NewRef(function);
  self.first = Py_XNewRef(first);
  self.kind = as_object(kind);
  return object;
}

// `method` is the function of `unbound`, bound to an object. The two share their counts.
Ref new_method(PyObject* unbound, PyObject* method) {
  Ref object = allocate(method, PyMethod_GET_FUNCTION(method), PyMethod_GET_SELF(method), &PyMethod_Type);
  as_compiled(object.get()).unbound = Py_NewRef(unbound);
  as_compiled(object.get()).state = as_compiled(unbound).state;
  return object;
}

// `type(method)(method.__func__, instance)`, which is how `weakref.WeakMethod` and others make a method anew.
PyObject* construct(PyTypeObject* type, PyObject* args, PyObject* keywords) {
  return for_python([&] {
    const Args given = items_of(args);
    if (given.size() != 2 || (keywords != nullptr && PyDict_GET_SIZE(keywords) > 0) || given[1] == Py_None)
      throw_error(PyExc_TypeError, "a compiled method is made of a function and an instance");
    if (!Py_IS_TYPE(given[0], type) || !PyFunction_Check(as_compiled(given[0]).wrapped))
      return checked(PyMethod_New(given[0], given[1]));
    const Ref method = checked(PyMethod_New(as_compiled(given[0]).wrapped, given[1]));
    Ref object = new_method(given[0], method.get());
    as_compiled(object.get()).dict = checked(PyDict_Copy(attribute(given[0], "__dict__").get())).release();
    checked_status(PyObject_SetAttrString(object.get(), "__wrapped__", method.get()));
    return object;
  });
}

// Methods are equal if they have the same object, function and options. Anything else goes by identity.
PyObject* compare(PyObject* left, PyObject* right, int operation) {
  if ((operation != Py_EQ && operation != Py_NE) || !Py_IS_TYPE(right, Py_TYPE(left))) Py_RETURN_NOTIMPLEMENTED;
  const Compiled& one = as_compiled(left);
  const Compiled& other = as_compiled(right);
  const bool are_equal =
      left == right || (one.unbound != nullptr && other.unbound != nullptr && one.first == other.first &&
                        one.function == other.function && one.state->cache == other.state->cache);
  return boolean(are_equal == (operation == Py_EQ)).release();
}

Py_hash_t hash(PyObject* object) {
  const Compiled& self = as_compiled(object);
  return self.unbound != nullptr ? PyObject_Hash(self.wrapped) : PyBaseObject_Type.tp_hash(object);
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
                         {"_kind", T_OBJECT_EX, offsetof(Compiled, kind), READONLY, nullptr},
                         {"_drop_in", T_OBJECT, offsetof(Compiled, drop_in), READONLY, nullptr},
                         {"__func__", T_OBJECT_EX, offsetof(Compiled, unbound), READONLY, nullptr},
                         {}};
PyGetSetDef attributes[] = {{"__dict__", PyObject_GenericGetDict, PyObject_GenericSetDict}, {}};

// `inspect` and the frameworks' tracers take a compiled function or method for the Python one, and read its code.
// These are properties because the recorder can follow those.
void add_properties(PyTypeObject& type) {
  const Ref attrgetter = imported("operator", "attrgetter");
  const auto add = [&](const char* name, const std::string& path) {
    const Ref getter = checked(PyObject_CallFunction(attrgetter.get(), "s", path.c_str()));
    checked_status(PyDict_SetItemString(type.tp_dict, name, call(as_object(&PyProperty_Type), {getter.get()}).get()));
  };
  add("__class__", "_kind");
  for (const char* name :
       {"__self__", "__code__", "__globals__", "__builtins__", "__closure__", "__defaults__", "__kwdefaults__"}) {
    add(name, std::string("_target.") + name);
  }
  PyType_Modified(&type);
}

}  // namespace

driver::Target& Compiled::State::current_target() {
  if (std::exchange(generation, python::generation) != python::generation) target = {};
  return target;
}

const std::shared_ptr<runtime::SegmentCache>& Compiled::State::current_program() {
  if (!cache->segments) cache->segments = std::make_shared<runtime::SegmentCache>(cache->options);
  return cache->segments;
}

PyTypeObject* compiled_type() {
  static PyTypeObject type = {PyVarObject_HEAD_INIT(nullptr, 0)};
  if (type.tp_name != nullptr) return &type;
  type.tp_name = "legato._core.Compiled";
  type.tp_doc = "A compiled function, as `legato.jit` returns it.";
  type.tp_basicsize = sizeof(Compiled);
  type.tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL;
  type.tp_vectorcall_offset = offsetof(Compiled, vectorcall);
  type.tp_dictoffset = offsetof(Compiled, dict);
  type.tp_weaklistoffset = offsetof(Compiled, weak_references);
  type.tp_new = construct;
  type.tp_richcompare = compare;
  type.tp_hash = hash;
  type.tp_call = PyVectorcall_Call;
  type.tp_traverse = traverse;
  type.tp_dealloc = deallocate;
  type.tp_descr_get = bind;
  type.tp_repr = represent;
  type.tp_methods = methods;
  type.tp_members = members;
  type.tp_getset = attributes;
  checked_status(PyType_Ready(&type));
  add_properties(type);
  return &type;
}

Ref new_compiled(PyObject* wrapped, PyObject* function, PyObject* first, std::shared_ptr<Cache> cache) {
  if (!PyFunction_Check(function)) throw_error(PyExc_TypeError, "expected a Python function");
  auto state = std::make_unique<Compiled::State>(Compiled::State{std::move(cache)});
  state->name = title_of(wrapped);
  const auto& code = *reinterpret_cast<PyCodeObject*>(PyFunction_GET_CODE(function));
  if (first != wrapped) state->place = {text_of(code.co_filename), code.co_firstlineno, text_of(code.co_qualname)};
  const bool is_method = PyMethod_Check(wrapped) && PyMethod_GET_FUNCTION(wrapped) == function;
  Ref object = is_method || wrapped == function ? allocate(function, function, nullptr, &PyFunction_Type)
                                                : allocate(wrapped, function, first, compiled_type());
  Compiled& self = as_compiled(object.get());
  self.state = state.release();
  {
    const std::scoped_lock lock(registry().lock);
    registry().living.emplace(self.state->serial = ++registry().made, self.state);
  }
  return is_method ? new_method(object.get(), wrapped) : object;
}

void set_drop_in(PyObject* compiled, PyObject* fields) {
  if (!Py_IS_TYPE(compiled, compiled_type()) || !DropIn::accepts(fields))
    throw_error(PyExc_TypeError, "expected a compiled function and a DropIn");
  Py_XSETREF(as_compiled(compiled).drop_in, Py_NewRef(fields));
}

Ref call_instead(PyObject* compiled, PyObject* function, Args args, PyObject* keywords) {
  return run(as_compiled(compiled), function, args, keywords, true);
}

const runtime::Counts& counts_of(PyObject* compiled) { return as_compiled(compiled).state->current_target().tally.own; }

void ration_recording(PyObject* compiled, int64_t nanoseconds) {
  const auto whole = std::chrono::seconds(limits.recording_seconds);
  as_compiled(compiled).state->current_program()->recording_time = whole - std::chrono::nanoseconds(nanoseconds);
}

bool settle_limit(PyObject* compiled) {
  Compiled::State& state = *as_compiled(compiled).state;
  runtime::SegmentCache& program = *state.current_program();
  if (!program.limit) return false;
  const auto is_limit = [&](const driver::Target::Crossing& one) { return one.boundary == program.limit; };
  if (std::erase_if(state.target.boundaries, is_limit) > 0)
    program.note({"replay is faster than CPython", "so", "not so: recording it takes too long", state.place});
  return true;
}

void forget_calls(PyObject* compiled) {
  runtime::Counts& own = as_compiled(compiled).state->current_target().tally.own;
  runtime::for_each_count([&](const char* /*name*/, auto member) { runtime::Tally::process.*member -= own.*member; });
  own = {};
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
