#include "runtime/foreign_profilers.h"

#include <algorithm>
#include <ranges>

namespace legato::runtime::foreign_profilers {
namespace {

// It owns these for good: Python is gone by the time that statics are destroyed.
struct Profiler {
  bool listens() const { return PyDict_GetItem(variables, flag) == Py_True; }

  PyObject* variables;
  PyObject* flag;
  PyObject* range;
};

std::vector<Profiler> profilers;

}  // namespace

void add(PyObject* variables, PyObject* flag, PyObject* range) {
  profilers.push_back({Py_NewRef(variables), Py_NewRef(flag), Py_NewRef(range)});
}

bool any_listens() { return std::ranges::any_of(profilers, &Profiler::listens); }

Event::Event(const std::string& name) {
  for (const Profiler& profiler : std::vector(profilers)) {  // a copy, since Python runs meanwhile
    if (!profiler.listens()) continue;
    Ref range = Ref::steal(PyObject_CallFunction(profiler.range, "s", name.c_str()));
    if (range && Ref::steal(PyObject_CallMethodNoArgs(range.get(), LEGATO_NAME("__enter__")))) {
      ranges_.push_back(std::move(range));
    } else {
      PyErr_WriteUnraisable(profiler.range);
    }
  }
}

Event::~Event() {
  for (const Ref& range : ranges_ | std::views::reverse) {
    if (!Ref::steal(PyObject_CallMethod(range.get(), "__exit__", "OOO", Py_None, Py_None, Py_None)))
      PyErr_WriteUnraisable(range.get());
  }
}

}  // namespace legato::runtime::foreign_profilers
