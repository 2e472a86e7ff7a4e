// `legato._core.Compiled`: what `jit` returns. It is written by hand, since its call is the hot path.
#pragma once

#include "runtime/call.h"

namespace legato::python {

// Compiled targets with the same code and options share one. `reset` gives it a new program.
struct Cache {
  explicit Cache(runtime::Options options) : options(options) {}

  const runtime::Options options;
  std::shared_ptr<runtime::Program> program;
};

struct Compiled {
  struct State {
    // Brings both up to date with the last `reset`.
    runtime::Target& current_target();
    const std::shared_ptr<runtime::Program>& current_program();

    std::shared_ptr<Cache> cache;  // null if everything runs eagerly
    runtime::Target target;
    uint64_t generation = 0;
  };

  PyObject base;
  vectorcallfunc vectorcall;
  PyObject* wrapped;
  PyObject* function;  // the Python function that stands for it
  PyObject* first;     // its first argument, or null
  PyObject* dict;
  PyObject* weak_references;
  State* state;
};

PyTypeObject* compiled_type();
Ref new_compiled(PyObject* wrapped, PyObject* function, PyObject* first, std::shared_ptr<Cache> cache);

// Makes every target forget its recordings and counts.
void reset_all();

}  // namespace legato::python
