// How to read the tensors of a type that lacks DLPack's C exchange API.
#pragma once

#include <dlpack/dlpack.h>

#include <memory>

#include "base/object.h"

namespace legato::adapter {

class Reader : NonCopyable {
 public:
  virtual ~Reader() = default;
  // A borrowed view. False, or an exception of the framework's, if the tensor is not dense and allocated.
  virtual bool view(PyObject* tensor, DLTensor& exported) const = 0;
  // An object that keeps the tensor's present allocation alive.
  virtual Ref share(PyObject* tensor) const = 0;
};

// `adapter/memory.h` uses it for the type and its subtypes.
void add_reader(PyTypeObject* type, std::unique_ptr<Reader> reader);
// Whether the type has the exchange API or a reader.
bool is_readable(PyTypeObject* type);

}  // namespace legato::adapter
