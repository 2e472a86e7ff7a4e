// Under autocast a framework converts each weight once, and keeps the copy until the outermost scope ends. So the copy
// may be out of date, and gradients go through its node. A plan therefore reads that very copy, which it asks for on
// each run. `legato.backends.native.table.CachedCasts` describes how.
#pragma once

#include "base/object.h"
#include "tensor/dtype.h"

namespace legato::lower {

class CachedCasts {
 public:
  explicit CachedCasts(PyObject* description);

  // It runs no Python, and throws what the framework does.
  Ref convert(PyObject* tensor, tensor::DType dtype) const;

 private:
  // The framework's C++ tensor. Its destructor makes the compiler return it as the framework does.
  struct Handle {
    ~Handle() {}  // NOLINT(modernize-use-equals-default): it must not be trivial
    void* pointer;
  };

  Handle (*convert_)(int8_t dtype, const Handle& tensor, int8_t device);
  PyObject* (*wrap_)(const Handle& tensor);
  int32_t (*destroy_)(Handle* tensor);
  Py_ssize_t offset_;
  int8_t float16_;
  int8_t bfloat16_;
};

}  // namespace legato::lower
