// The origin of each value in a recording, and the objects that the recording keeps alive.
//
// Origins go by address. An outside object, a statement's result and a dynamic scalar have one; whatever has none
// was built in this segment or is a constant. A dynamic number, string or range is a *token*: an equal copy at an
// address of its own, which the program then handles as it would the original.
#pragma once

#include <deque>
#include <memory>

#include "base/hash.h"
#include "base/values.h"
#include "graph/graph.h"
#include "guard/step.h"

namespace legato::record {

using graph::ValueId;
using guard::Source;

// Where replay will find a value: among the guards' registers, or else among the graph's.
struct Place {
  Source source = guard::kNoSource;
  ValueId value = graph::kNoValue;

  bool at_entry() const { return source != guard::kNoSource; }
};

// What the segment has done to an outside object.
struct AccessLog {
  bool expanded = false;  // all its items have been adopted, so the real container can be read freely
  bool written = false;
  bool in_use = false;  // touched after the segment's first write to anything
  bool is_class_dict = false;
  bool is_spent = false;           // an iterator that has run out
  bool is_disturbed = false;       // see `Disturbances`
  bool are_items_watched = false;  // see `Dying`
  uint32_t whole_read = 0;         // of an expanded container: its index in the recording's list
  uint64_t fingerprint = 0;
  Py_ssize_t entry_size = 0;  // of a list that has grown
  Py_ssize_t advanced = 0;    // of an iterator
  Ref entry_items;            // a dict's keys, or a set's or a deque's items, before the first write
  Ref entry_layout;           // and a set's layout
  Ref written_keys;           // a dict from key to the index of the store that may still be overwritten, or None
  std::vector<std::pair<Py_ssize_t, size_t>> written_fields;  // offset and effect
};

struct Origin {
  PyObject* object;
  Place place;
  PyObject* original = nullptr;  // of a token
  PyObject* copy_of = nullptr;   // the tuple or the slice that this one stands for, with tokens in it
  bool pinned = false;           // a token whose value has been guarded or checked
  bool known = false;            // a tensor that holds no data of the user's: it was made from sizes and constants
  bool is_address = false;       // a token for an `id`, which needs no pin to be a key
  bool compared = false;         // its identity has decided a comparison or a look-up
  std::unique_ptr<AccessLog> access_log;

  // The address of an object that a replay does not make: it is good as a key, and for nothing else.
  bool is_nowhere() const { return is_address && !place.at_entry(); }
};

class Origins {
 public:
  Origin* find(PyObject* object) const { return by_address_.get(object); }
  std::deque<Origin>& all() { return storage_; }
  Origin& track(PyObject* object, Place place);
  // The object has died, and another may take its address.
  void forget(PyObject* object) { by_address_.set(object, nullptr); }

  void make_token(Origin& origin, PyObject* original);
  bool has_tokens() const { return has_tokens_; }
  // Null unless the object is a token that has not been pinned.
  Origin* token(PyObject* object) const {
    Origin* origin = has_tokens_ ? find(object) : nullptr;
    return origin != nullptr && origin->original != nullptr && !origin->pinned ? origin : nullptr;
  }
  // What a token stands for. Any other object stands for itself.
  PyObject* original(PyObject* object) const;
  // As `original`, but for a tuple that holds tokens it gives the one that the eager program would have.
  PyObject* real(PyObject* object) const;
  // An instance of a subclass of int that was built here from a token, as Paddle's `Tensor.size` is. Only arithmetic
  // sees through it. Whatever else reads its value must pin it.
  void add_wrapper(PyObject* instance, PyObject* token);
  PyObject* wrapped_token(PyObject* instance) const { return has_tokens_ ? wrappers_.get(instance) : nullptr; }
  // `number`, which must be unshared, is the address of an object that a replay does not make.
  void add_address(PyObject* number);

  // Whether guards know the object by its identity, whatever path leads to it.
  bool is_fixed(PyObject* object) const;
  bool is_built_class(PyObject* object) const { return built_classes_.get(object); }
  void add_built_class(PyObject* type);

  // Whether it is plain data with no token in it. If `frozen`, it must have no list or set either.
  bool is_constant(PyObject* value, bool frozen, int depth = 0) const;
  // Copies a constant so that it holds no token, and no later change to a list can reach it.
  Ref frozen_copy(PyObject* value) const;
  // Copies the lists and sets in a value, except outside ones, since the program may change what a read gives it.
  Ref fresh_copy(PyObject* value) const;

  // Keeps the object alive until the recording ends, with one reference however often it is asked.
  void hold(PyObject* object);
  bool holds(const PyObject* object) const { return is_held_.get(object); }
  // Holds the object, and has the recording end where the program lets go of it. False if that was so already.
  bool hold_finalizable(PyObject* object);
  std::span<PyObject* const> finalizables() const { return finalizables_; }

 private:
  std::deque<Origin> storage_;
  AddressMap<Origin*> by_address_;
  AddressMap<bool> is_held_;
  AddressMap<bool> built_classes_;
  AddressMap<PyObject*> wrappers_;
  std::vector<Ref> held_;
  std::vector<PyObject*> finalizables_;  // held objects whose death may run Python
  bool has_tokens_ = false;
};

}  // namespace legato::record
