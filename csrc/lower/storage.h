// The allocation behind a tensor, which Python can replace, resize or free while a plan has its address.
#pragma once

#include "adapter/memory.h"
#include "cpu/run.h"

namespace legato::lower {

class Storages {
 public:
  // From a table's `storage`, which `legato.backends.native.table.Storage` describes, or from null.
  explicit Storages(PyObject* description);

  // Whether the tensor's allocation, as it is now, has all the bytes from `first` up to `end`. It runs no Python.
  // Also true where only a new view of the tensor can tell.
  bool has(PyObject* tensor, const char* first, const char* end) const;
  // Whether `has` is enough to tell that the bytes can be used.
  bool can_be_read() const { return holder_ != nullptr; }

  // Asks for the memory that describes the tensor, so that the waits for many tensors overlap.
  void prefetch(PyObject* tensor) const;

  // An object that keeps the allocation alive, whatever the tensor is given in its place. Making it may run Python.
  Ref hold(PyObject* tensor) const;

  // What changes if the allocation is resized although it is held. They are valid for as long as it is.
  cpu::Tripwires tripwires(PyObject* tensor) const;

 private:
  // The framework's record of the allocation, or null.
  const char* record_of(PyObject* tensor) const;

  PyObject* holder_ = nullptr;
  std::vector<Py_ssize_t> path_;
  Py_ssize_t address_ = 0;
  Py_ssize_t size_ = 0;
};

}  // namespace legato::lower
