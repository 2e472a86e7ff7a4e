// Which objects are held by nothing but some given references: they would die with them, and no other thread can
// reach them.
#pragma once

#include <functional>

#include "base/hash.h"
#include "base/small_vector.h"
#include "interp/machine.h"

namespace legato::interp {

// Classes, modules and other much-used objects are passed over without being counted.
inline constexpr Py_ssize_t kMostReferencesCounted = 64;

// Counts references down as deallocation would, but changes nothing. It runs no Python.
class Ownership {
 public:
  // `own_references` says how many of an object's references are Legato's, and would not exist in eager.
  // It stops looking into objects after it has found `most`.
  explicit Ownership(std::function<Py_ssize_t(PyObject*)> own_references = nullptr, size_t most = SIZE_MAX)
      : own_references_(std::move(own_references)), most_(most) {}

  // Gives up one reference to the object, which may be null.
  void drop(PyObject* object);
  // Gives up all of them.
  void assume_dead(PyObject* object);
  // Gives up the variables and the stack of a frame, but for so many values at its top.
  void drop_slots(const Frame& frame, int spared = 0);

  // Those that have no reference left, but for numbers and strings. Holders come before what they hold.
  Args owned();
  bool is_complete() const { return owned_.size() <= most_; }

  Py_ssize_t longest = PY_SSIZE_T_MAX;  // of the containers that it looks into
  bool skips_watched = false;           // it passes over what a weak reference or a finalizer would show to the program

 private:
  std::function<Py_ssize_t(PyObject*)> own_references_;
  size_t most_;
  std::unique_ptr<AddressMap<Py_ssize_t>> left_;  // of shared objects: one more than the references that remain
  SmallVector<PyObject*, 32> owned_;
  size_t searched_ = 0;
};

// What it would mean if some objects died.
struct Deaths {
  explicit Deaths(Ownership& ownership);

  bool can_be_seen = false;  // a finalizer or a weak reference would tell the program
  size_t bytes = 0;          // of the tensors among them
};

// Weak references to a function do not count, since a recording may have made them.
bool is_weakly_held(PyObject* object);

// A tensor whose death nothing would tell the program of.
bool is_unwatched_tensor(PyObject* object);

// The objects that only this machine's frames can reach, sorted. It misses some where there are many.
void list_private_objects(const Machine& machine, SmallVector<PyObject*, 32>& objects);
// Likewise, in no order, as far as the ownership's limits go. The top frame's last `operands` count as another's.
Args find_private_objects(const Machine& machine, Ownership& ownership, int operands = 0);

}  // namespace legato::interp
