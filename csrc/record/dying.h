// Outside objects that the program lets go of. A replay frees them only at its end, so a segment ends where that
// could be told from eager: by a finalizer or a weak reference, or by the memory in use.
//
// What is let go of differs from call to call. `runtime/drops.h` checks it before each replay.
#pragma once

#include "record/trace.h"

namespace legato::record {

// A segment ends before an op once it holds this many bytes of tensors that eager would have freed.
inline constexpr size_t kMostDeadBytes = size_t{32} << 20U;

class Dying {
 public:
  // Finds the objects that only the frames' variables hold. The trace must not hold them yet.
  Dying(interp::Machine& machine, Trace& trace);
  // Watches those, once it does.
  void watch_variables();

  // An effect is about to take away a reference to the object, which may be null. True if its death could be seen.
  bool watch(PyObject* object);
  // The container is about to change. This watches the items that it may lose, except those of single stores to a dict.
  void watch_items(PyObject* container, AccessLog& access_log);

  // Whether it is a generator, or an iterator around one, that would run no code if it died now.
  bool is_idle(PyObject* finalizable) const;

  void note_result(PyObject* result);
  // Asked before each op.
  bool holds_too_much();
  // The instruction that has just run may have ended a life that the trace cannot watch.
  bool is_due() const { return trace_.recording.emptied != graph::kNoValue; }
  // Fills in the recording.
  void finish();

 private:
  struct Large {
    PyObject* object;
    size_t bytes;
    bool is_variable;
  };
  struct Items {
    PyObject* container;
    std::vector<std::pair<PyObject*, PyObject*>> at_entry;  // keys or nulls, and values
  };

  bool watch(PyObject* object, bool is_variable);
  void watch_hidden(PyObject* container, Args items);
  void count_the_dead();
  void list_removed(const Items& items);

  Trace& trace_;
  AddressMap<bool> is_watched_;
  std::vector<Large> large_;  // that still live
  std::vector<Items> changed_;
  std::vector<std::pair<PyObject*, guard::Step>> variables_;  // finalizables, with the loads that find them
  size_t allowance_ = 0;
  size_t last_result_ = 0;  // its bytes
  size_t looks_ = 0;
};

}  // namespace legato::record
