// Stand-ins for DLPack's C exchange API, in the releases that lack it. They call what the framework exports to its own
// extensions, found by name in the loaded library.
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

// From the descriptions in `legato.frameworks.memory`. They raise ValueError if the library lacks a function.
std::unique_ptr<Reader> torch_reader(PyObject* description);
std::unique_ptr<Reader> paddle_reader(PyObject* description);

// `adapter/memory.h` uses it for the type and its subtypes.
void add_reader(PyTypeObject* type, std::unique_ptr<Reader> reader);
// Whether the type has the exchange API or a reader.
bool is_readable(PyTypeObject* type);

}  // namespace legato::adapter
