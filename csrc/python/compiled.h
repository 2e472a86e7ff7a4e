// `legato._core.Compiled`: what `jit` returns. It is written by hand, since its call is the hot path.
#pragma once

#include "driver/call.h"

namespace legato::python {

// Compiled targets with the same code and options share one. `reset` gives it a new program.
struct Cache {
  explicit Cache(runtime::Options options) : options(std::move(options)) {}

  const runtime::Options options;
  std::shared_ptr<runtime::SegmentCache> segments;
  Ref review;                            // null, or called with the target after a call that has met a new boundary
  std::vector<uint64_t> ordinary_types;  // see `are_symbolic`
};

struct Compiled {
  struct State {
    // Brings both up to date with the last `reset`.
    driver::Target& current_target();
    const std::shared_ptr<runtime::SegmentCache>& current_program();

    std::shared_ptr<Cache> cache;  // null if everything runs eagerly
    driver::Target target;
    uint64_t generation = 0;
    std::string name;
    runtime::Line place;  // of its function, unless that is Legato's own
    uint64_t serial = 0;
    size_t reviewed_boundaries = 0;
    bool has_been_called = false;
  };

  PyObject base;
  vectorcallfunc vectorcall;
  PyObject* wrapped;
  PyObject* function;  // the Python function that stands for it
  PyObject* first;     // its first argument, or null
  PyObject* unbound;   // of a bound method, its `__func__`, which owns the state; else null
  PyObject* kind;      // its `__class__`
  PyObject* drop_in;   // null, or the fields of a `DropIn`
  PyObject* dict;
  PyObject* weak_references;
  State* state;
};

PyTypeObject* compiled_type();
Ref new_compiled(PyObject* wrapped, PyObject* function, PyObject* first, std::shared_ptr<Cache> cache);
void set_drop_in(PyObject* compiled, PyObject* fields);

// Has a compiled function make the call of another function with the same code. Null leaves the call to CPython.
Ref call_instead(PyObject* compiled, PyObject* function, Args args, PyObject* keywords);
const runtime::Counts& counts_of(PyObject* compiled);
// Lets it record for only this many nanoseconds from now, not counting its ops.
void ration_recording(PyObject* compiled, int64_t nanoseconds);
// Whether a limit has ended its recording. Reports then tell of a verdict rather than of that limit.
bool settle_limit(PyObject* compiled);
// Takes back its calls, all of which CPython has made.
void forget_calls(PyObject* compiled);

// Copies of the states of all targets that have been called, the oldest first. Those with one name and one cache are
// added up.
std::vector<Compiled::State> all_states();
// From now on, that includes the targets that have died.
void keep_dead_states();

// While paused, every call runs eagerly and is not counted.
void pause_all(bool paused);

// Makes every target forget its recordings and counts.
void reset_all();

}  // namespace legato::python
