// Which objects are held by nothing but some given references: they would die with them, and no other thread can
// reach them.
#pragma once

#include <functional>

#include "base/hash.h"
#include "base/small_vector.h"
#include "interp/machine.h"

namespace legato::interp {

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
  // Gives up the variables and the stack of a frame.
  void drop_slots(const Frame& frame);

  // Those that have no reference left, but for numbers and strings. Holders come before what they hold.
  Args owned();
  bool is_complete() const { return owned_.size() <= most_; }

  bool skips_long = false;  // it does not look into long containers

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

// A tensor whose death nothing would tell the program of.
bool is_unwatched_tensor(PyObject* object);

// The objects that only this machine's frames can reach, sorted. It misses some where there are many.
void list_private_objects(const Machine& machine, SmallVector<PyObject*, 32>& objects);

}  // namespace legato::interp
