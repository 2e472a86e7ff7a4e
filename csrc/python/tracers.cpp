#include "python/tracers.h"

#include <algorithm>
#include <atomic>
#include <bit>

#include "base/helpers.h"
#include "compat/frames.h"
#include "compat/objects.h"

namespace legato::python {
namespace {

// A program may make new classes for ever.
constexpr size_t kMostOrdinaryTypes = 64;

// The count for the process spares a call the cost of reading its thread's own.
std::atomic<int> tracers = 0;
thread_local int own_tracers = 0;

// Tuples, or null. They are replaced whole, since a thread may be going through one.
PyObject* frame_compilers = nullptr;
PyObject* symbolic_tests = nullptr;

void append(PyObject*& tuple, PyObject* item) {
  Ref longer = make_tuple({item});
  if (tuple != nullptr) longer = checked(PySequence_Concat(tuple, longer.get()));
  Py_XSETREF(tuple, longer.release());
}

// The hook itself tells nothing: it is shared by all threads, and SOT leaves it in place after an error.
[[gnu::cold]] bool is_under_frame_compiler() {
  const Ref all = Ref::borrow(frame_compilers);
  return all && std::ranges::any_of(items_of(all.get()), [](PyObject* swap_callback) {
           const Ref callback = call(swap_callback, {Py_None});
           if (callback.get() != Py_None) call(swap_callback, {callback.get()});
           return callback.get() != Py_None;
         });
}

[[gnu::cold]] bool is_symbolic_mode() {
  const Ref all = Ref::borrow(symbolic_tests);
  return all &&
         std::ranges::any_of(items_of(all.get()), [](PyObject* test) { return call(test, {}).get() == Py_True; });
}

}  // namespace

void count_tracers(int change) {
  tracers += change;
  own_tracers += change;
}

void add_frame_compiler(PyObject* swap_callback) { append(frame_compilers, swap_callback); }

void add_symbolic_test(PyObject* test) { append(symbolic_tests, test); }

bool is_under_tracer() {
  return (tracers.load(std::memory_order_relaxed) > 0 && own_tracers > 0) ||
         (compat::has_frame_hook() && is_under_frame_compiler());
}

bool are_symbolic(Args args, std::vector<uint64_t>& ordinary_types) {
  uint64_t types = 0;
  for (PyObject* arg : args) types = std::rotl(types, 7) ^ reinterpret_cast<uintptr_t>(Py_TYPE(arg));
  if (std::ranges::find(ordinary_types, types) != ordinary_types.end()) return false;
  if (ordinary_types.size() >= kMostOrdinaryTypes) return false;
  if (is_symbolic_mode()) return true;
  ordinary_types.push_back(types);
  return false;
}

bool may_be_unit(Args args) {
  // A module that is compiled already has a program of its own.
  PyObject** attributes = compat::dict_place(args[0]);
  PyObject* forward =
      attributes != nullptr && *attributes != nullptr ? PyDict_GetItem(*attributes, LEGATO_NAME("forward")) : nullptr;
  if (forward != nullptr && Py_IS_TYPE(forward, as_type(LEGATO_HELPER("Compiled")))) return false;
  static auto& ordinary_types = *new std::vector<uint64_t>;
  return !is_under_tracer() && !are_symbolic(args, ordinary_types);
}

}  // namespace legato::python
