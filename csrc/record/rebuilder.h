// Actions that make objects anew from their present state, with their sharing and cycles, and without `__init__`.
#pragma once

#include "base/hash.h"
#include "interp/frame.h"
#include "record/actions.h"
#include "record/recording.h"

namespace legato::record {

// A write to an outside object.
struct Effect {
  Ref (*run)(Args operands, uint64_t word);  // null once it has been undone
  uint64_t word;
  std::vector<Ref> operands;  // they are rebuilt in their final state
  Ref result;                 // an object that only this effect can make again, or null
};

// The word of a store into a dict that found the same value there.
inline constexpr uint64_t kStoresSameValue = 1;

class Rebuilder : NonCopyable {
 public:
  explicit Rebuilder(std::vector<Action>& actions) : actions_(actions) {}
  virtual ~Rebuilder() = default;

  // Adds the actions that make the object, unless it is given or has been made already.
  graph::ValueId value_of(PyObject* object);
  void add_effects(std::span<const Effect> effects);
  // What `value_of` has given for it, or `kNoValue`.
  graph::ValueId known(PyObject* object) const { return graph::ValueId{known_.get(object) - 1}; }

 protected:
  // The value of an object that needs no making; else `kNoValue`.
  virtual graph::ValueId given(PyObject* object) = 0;
  // For the result of the next action.
  virtual graph::ValueId new_value() = 0;
  [[noreturn]] virtual void refuse(PyObject* object) = 0;
  // Whether an action that is yet to come changes this container.
  virtual bool is_unfinished(PyObject* container) const;
  // An iterator's field that holds a C integer.
  virtual graph::ValueId number_in(PyObject* iterator, Py_ssize_t index);
  // The items to add to an empty set to make this one. Null if it is to be made from its layout.
  virtual const std::vector<Ref>* additions_to(PyObject* /*set*/) { return nullptr; }

  graph::ValueId add(Ref (*run)(Args, uint64_t), std::vector<graph::ValueId> operands, uint64_t word = 0);

  // Writes each run of slots for which `changed` is true.
  template <class Changed>
  void set_slots(const interp::Frame& frame, graph::ValueId id, Changed changed) {
    for (int first = bytecode::kHandledSlot; first < frame.code->slot_count; ++first) {
      std::vector<graph::ValueId> operands{id};
      int slot = first;
      for (; slot < frame.code->slot_count && changed(slot); ++slot) operands.push_back(value_of(frame.slots[slot]));
      if (slot > first) add(actions::set_slots, std::move(operands), first);
      first = slot;
    }
  }

  bool ends_call_ = false;  // what is rebuilt goes to the caller

 private:
  graph::ValueId remember(PyObject* object, graph::ValueId id);
  std::vector<graph::ValueId> values_of(std::vector<graph::ValueId> first, Args objects);
  graph::ValueId add_whole(PyObject* object, Ref (*run)(Args, uint64_t), std::vector<graph::ValueId> operands);
  void set_field(PyObject* object, graph::ValueId id, Py_ssize_t offset);
  void set_attributes(PyObject* object, graph::ValueId id);
  graph::ValueId rebuild(PyObject* object);
  graph::ValueId rebuild_instance(PyObject* object);
  std::vector<graph::ValueId> call_to_fill(PyObject* set, graph::ValueId target);
  graph::ValueId rebuild_iterator(PyObject* object);
  graph::ValueId rebuild_function(PyObject* object);
  graph::ValueId rebuild_frame(PyObject* object);
  graph::ValueId rebuild_by_call(PyObject* object);

  std::vector<Action>& actions_;
  AddressMap<uint32_t> known_;  // one more than the value
  std::vector<Ref> held_;       // so that no address is used twice
  std::vector<PyObject*> unfinished_;
  int depth_ = 0;
};

}  // namespace legato::record
