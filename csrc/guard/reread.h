// Reading again what a guard program has read, to see whether another thread or a signal's handler has changed it.
#pragma once

#include "guard/step.h"

namespace legato::guard {

// Whether the step reads a part of an object that other Python can change. What a framework says does not count:
// a segment's own ops change that.
bool reads_heap(const Steps& steps, Source source);

// The object whose contents such a step reads.
Source holder_of(const Step& step);

// The same object, or an equal number, or a tuple of such: a look into a container may make those anew.
bool is_same_reading(PyObject* before, PyObject* now);

// What one evaluation of a guard program has loaded.
struct Readings {
  PyObject* operator[](Source source) const { return loaded[places.empty() ? source : places[source]]; }
  // Repeats one step on the objects that it had then. It runs no Python.
  bool has_changed(Source source) const;

  const Steps& steps;
  const Loaded& loaded;
  std::span<const Source> places;  // of each source in `loaded`; empty if that is its own number
};

}  // namespace legato::guard
