// Shows regions in the frameworks' own profilers. While none listens, that costs a segment one look-up for each.
#pragma once

#include <string>
#include <vector>

#include "base/object.h"

namespace legato::runtime::foreign_profilers {

// The profiler listens while `variables[flag]` is True. `range(name)` then gives a context manager for one event.
void add(PyObject* variables, PyObject* flag, PyObject* range);
bool any_listens();

// An event in each profiler that listens, for a scope. A profiler's failure is reported as unraisable.
class Event : NonCopyable {
 public:
  explicit Event(const std::string& name);
  ~Event();

 private:
  std::vector<Ref> ranges_;
};

}  // namespace legato::runtime::foreign_profilers
