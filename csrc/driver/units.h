// Runs the modules that `record/modules.h` has made units. A unit has a program of its own, which all callers with the
// same options share, and counts towards the target that calls it.
//
// The function behind a large module's call gets another `vectorcall`, which no Python can see. So a unit stays
// compiled where CPython has taken its caller over. Outside a `Host` that entry only passes the call on.
#pragma once

#include "driver/state.h"

namespace legato::driver {

// What a call has done, its units included.
struct Deeds {
  bool has_replayed = false;
  bool has_recorded = false;
};

// While it lasts, this thread's calls of the program's large modules are units.
class Host : NonCopyable {
 public:
  struct State;

  // Given rooms, its unit goes on with them. No other code may run before that unit's call.
  Host(SegmentCache& cache, Target& target, region::Rooms* rooms = nullptr);
  ~Host();

  Deeds deeds() const;

 private:
  std::shared_ptr<State> state_;
  std::shared_ptr<State> outer_;
};

// Makes a call as `call_compiled` does, but leaves it to the caller to count it. It may go on with the caller's
// rooms, and settles them before CPython runs any of it.
Ref run_program(SegmentCache& cache, Target& target, PyObject* function, Args args, PyObject* keywords, Deeds& deeds,
                region::Rooms* rooms = nullptr);
// Whether a module, the first of these arguments, may be compiled for this call. The bindings set it.
inline bool (*may_be_unit)(Args) = nullptr;

// From now on, a `Host` sees the calls of this Python function.
void watch_calls_of(PyObject* method);

// Runs `body`, which may call units, as a part of this call.
template <class Body>
void with_units(CallState& call, Body body, region::Rooms* rooms = nullptr) {
  if (call.cache.marks.modules.large_types.empty() && rooms == nullptr) return body();
  const Host host(call.cache, call.target, rooms);
  body();
  call.replayed += host.deeds().has_replayed ? 1 : 0;
  call.has_recorded = call.has_recorded || host.deeds().has_recorded;
}

// Runs the instruction that a `Stop::Kind::kApart` has left, and then the rest of the call if that only returns.
// `unit_method` is the stop's, or null.
void run_apart(CallState& call, PyObject* unit_method = nullptr);

}  // namespace legato::driver
