// Whether a call comes from a framework's own tracer or compiler. That must see each op, so the call runs eagerly.
// The stub `_core/__init__.pyi` explains the three functions that Python calls.
#pragma once

#include <vector>

#include "base/object.h"

namespace legato::python {

void count_tracers(int change);
void add_frame_compiler(PyObject* swap_callback);
void add_symbolic_test(PyObject* test);

bool is_under_tracer();

// Whether the call's tensors are symbolic, and have no data. Those have types of their own, so Python is asked only
// about arguments whose types are not in `ordinary_types` yet.
bool are_symbolic(Args args, std::vector<uint64_t>& ordinary_types);

// Whether this call of a module, its first argument, may run as a unit; see `driver/units.h`.
bool may_be_unit(Args args);

}  // namespace legato::python
