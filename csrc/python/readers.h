// Stand-ins for DLPack's C exchange API, in the releases that lack it. They call what the framework exports to its own
// extensions, found by name in the loaded library.
#pragma once

#include "adapter/readers.h"

namespace legato::python {

// From the descriptions in `legato.frameworks.memory`. They raise ValueError if the library lacks a function.
std::unique_ptr<adapter::Reader> torch_reader(PyObject* description);
std::unique_ptr<adapter::Reader> paddle_reader(PyObject* description);

}  // namespace legato::python
