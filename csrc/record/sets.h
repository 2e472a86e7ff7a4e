// The order of sets. It follows from the layout that a set's history has left, and from its items' hashes.
#pragma once

#include <deque>

#include "record/heap.h"

namespace legato::record {

class Sets {
 public:
  Sets(Trace& trace, Heap& heap) : trace_(trace), heap_(heap) {}

  // The program is about to see the set's items in their order. It may throw Stop.
  void observe(PyObject* set);
  // The set has been changed, or another has been computed from it. So its layout matters, if it is an outside one.
  void guard_layout(PyObject* set);

  // The set has just been made, empty.
  void note_new(PyObject* set);
  // These items have been added to it, one after the other.
  void note_added(PyObject* set, Args items);
  // It has been changed in any other way.
  void note_changed(PyObject* set);

  // How an exit makes a set that was built here.
  enum class Rebuilding : uint8_t { kByLayout, kByAdding, kImpossible };
  Rebuilding prepare_exit(PyObject* set);
  // For `kByAdding`.
  const std::vector<Ref>& additions(PyObject* set) { return history_of(set).additions; }

 private:
  struct History {
    Ref set;  // a weak reference
    std::vector<Ref> additions;
    bool has_only_grown = false;  // by `additions`, all of which a replay has at its entry
    bool is_observed = false;
  };

  // What a set's order depends on, beyond the values of its items.
  struct Addresses {
    std::vector<PyObject*> outside;
    bool has_new = false;  // so that not even eager has the same order on each call
  };

  History& history_of(PyObject* set);
  Addresses addresses_in(PyObject* set);
  void add_addresses(PyObject* item, Addresses& addresses);
  void guard_addresses(PyObject* set, Addresses addresses);

  Trace& trace_;
  Heap& heap_;
  std::deque<History> histories_;
  AddressMap<History*> by_address_;
  AddressMap<bool> guarded_;
};

}  // namespace legato::record
