// The frameworks' own compilers as a back end. `legato.backends.regions` is its half in Python.
#pragma once

#include "region/backend.h"

namespace legato::region {

// The back end for the regions of one graph, or none if the compiler is broken. `compiler` is a
// `legato.backends.compiler.Compiler`.
Backends compiler_backends(const graph::Graph& graph, PyObject* compiler);

}  // namespace legato::region
