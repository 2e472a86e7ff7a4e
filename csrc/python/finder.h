// Under `legato run`: watches the calls of functions that may be worth compiling, and has them compiled once they are.
// `legato/_finder` says which functions those are. The stub `_core/finder.pyi` explains what it calls.
#pragma once

#include <cstdint>

#include "base/object.h"

namespace legato::python::finder {

enum class Kind : uint8_t {
  kOther,    // a function of the script's, or a method that has led to a model's call
  kForward,  // a model's. What it calls is not looked at
  kStep,     // of one of a framework's own optimizers, or its clearing of the gradients
  kScout,    // never compiled: its calls only show an object that the program uses
};

void start(PyObject* notice, PyObject* take);
void stop();
void watch(PyObject* function, Kind kind);

}  // namespace legato::python::finder
