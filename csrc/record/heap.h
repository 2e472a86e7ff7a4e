// Reads and writes of mutable objects. On one that was built here they just happen; on an outside one a read is
// guarded, unless it follows the segment's own write, and a write is kept as an effect.
#pragma once

#include "record/disturbances.h"
#include "record/dying.h"
#include "record/ordering.h"
#include "record/rebuilder.h"
#include "record/trace.h"

namespace legato::record {

class Heap {
 public:
  Heap(Trace& trace, Ordering& ordering, Dying& dying) : trace_(trace), ordering_(ordering), dying_(dying) {}

  // Null stands for absent, throughout. Keys have been admitted.
  Ref field(PyObject* object, Py_ssize_t offset, const char* label);
  Ref cell_contents(PyObject* cell) { return field(cell, offsetof(PyCellObject, ob_ref), "cell_contents"); }
  void set_field(PyObject* object, Py_ssize_t offset, PyObject* value);

  // Null if it has none.
  Ref instance_dict(PyObject* object);
  Ref instance_attribute(PyObject* object, PyObject* name);
  void set_instance_attribute(PyObject* object, PyObject* name, PyObject* value);

  Ref lookup(PyTypeObject* type, PyObject* name);
  Ref class_dict(PyTypeObject* type);
  void set_class_attribute(PyTypeObject* type, PyObject* name, PyObject* value);
  bool is_subtype(PyTypeObject* type, PyTypeObject* base);

  Ref item(PyObject* dict, PyObject* key);
  // Calls `mutator(*args)`, which stores or removes the key `args[1]` in the dict `args[0]` and does nothing else.
  Ref change_item(PyObject* mutator, Args args, bool stores);

  // Of a list. It is null if the index is out of range.
  Ref item_at(PyObject* list, Py_ssize_t index);
  // Of a list, a dict, a set or a deque.
  Ref length(PyObject* container);
  bool set_contains(PyObject* set, PyObject* key);
  // Adopts all the items, so that any C function may read the container one level deep.
  void expand(PyObject* container);

  // Before a mutator that does not look at the container, or that it has been expanded for. True if it is outside.
  bool prepare_write(PyObject* container, bool may_wait = false);
  // Whether a store only puts a new tensor in the place of one from before the segment.
  bool renews_tensor(PyObject* old, PyObject* value) const;
  void add_call(PyObject* callee, Args args, PyObject* keywords = nullptr);
  // An outside object's access log, noting that it is in use. Null for one built here.
  AccessLog* touch(PyObject* object);

  // C code may have read an expanded container at any time, as an iterator does.
  void rely_on_expanded();
  // Adds the guards against aliases, which need the whole segment to be known.
  void guard_aliases();

  bool has_written() const { return has_written_; }

  std::vector<Effect> effects;
  Disturbances disturbances;

 private:
  // As `touch`, before a read of a container that no guard may cover.
  AccessLog* consult(PyObject* container);
  void add_effect(Ref (*run)(Args, uint64_t), uint64_t word, std::initializer_list<PyObject*> operands);
  Ref entry_item(PyObject* dict, Source source, PyObject* key);
  void refuse_address(PyObject* key);
  bool was_written(const AccessLog& access_log, PyObject* key);
  Ref written_item(PyObject* dict, const AccessLog& access_log, PyObject* key);
  bool is_needless_store(Args args);
  bool may_wait(PyObject* dict, PyObject* key, PyObject* value);
  void let_go_of_item(PyObject* dict, PyObject* key);
  void note_key(AccessLog& access_log, PyObject* key, PyObject* note);
  void expand_dict(PyObject* dict, Source source, AccessLog& access_log);
  void expand_list(PyObject* list, Source source, AccessLog& access_log);

  Trace& trace_;
  Ordering& ordering_;
  Dying& dying_;
  bool has_written_ = false;
  PyObject* expanding_ = nullptr;  // the dict whose expansion began last
  Ref written_class_names_;        // a set
  AddressMap<bool> own_dicts_;     // of results on which the segment has set attributes
};

// A list, a dict, a set or a deque, or an instance of a subclass: the C type that it is one of. Else null.
PyTypeObject* container_type(PyObject* object);
// Two objects that the guards have let pass can be one only if this is the same for both.
inline PyTypeObject* family_of(PyObject* object) {
  PyTypeObject* type = container_type(object);
  return type != nullptr ? type : Py_TYPE(object);
}

}  // namespace legato::record
