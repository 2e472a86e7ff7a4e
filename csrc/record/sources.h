// Finds the source by which the guards reach an object, and remembers the value that the program has for each source.
#pragma once

#include <optional>

#include "record/plain_objects.h"

namespace legato::record {

class Sources {
 public:
  Sources(Origins& origins, Guards& guards, PlainObjects& plain) : origins_(origins), guards_(guards), plain_(plain) {}

  // Null for what was built here. Classes, modules and C functions get an origin when they first need one.
  Origin* outside(PyObject* object);
  // Whether the guards can compute the object, before any statement has run.
  bool is_at_entry(PyObject* object);
  // Plain data becomes a constant, unless it holds a NaN or `is_exact` asks for the very object.
  Source source_of(PyObject* object, bool is_exact = false);
  // The source of callee(*args).
  Source apply(PyObject* callee, Args args, PyObject* keywords = nullptr, bool is_exact = false);

  // The value must be held. It is null for a source that was found absent.
  void set_adopted(Source source, PyObject* value) {
    if (source >= adopted_.size()) adopted_.resize(source + 1);
    adopted_[source] = value;
  }
  bool is_adopted(Source source) const { return source < adopted_.size() && adopted_[source].has_value(); }
  PyObject* adopted(Source source) const {
    return source < adopted_.size() ? adopted_[source].value_or(nullptr) : nullptr;
  }

 private:
  Origins& origins_;
  Guards& guards_;
  PlainObjects& plain_;
  std::vector<std::optional<PyObject*>> adopted_;
};

}  // namespace legato::record
