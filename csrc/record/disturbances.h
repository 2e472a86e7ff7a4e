// Noticing that another thread, or a finalizer, has changed an outside container that a recording reads directly.
// The recording would then no longer follow from its guards.
#pragma once

#include "record/origins.h"

namespace legato::record {

class Disturbances {
 public:
  // Before the recording itself changes the container, or once it has expanded it.
  void will_change(PyObject* container, AccessLog& access_log);
  // At the end of an instruction, when those changes have been made.
  void settle();
  // Before a read whose result no guard covers.
  void rely_on(PyObject* container, AccessLog& access_log);
  // The same for one value, which the recording has stored itself.
  void expect(const PyObject* stored, const PyObject* found) { has_mattered_ = has_mattered_ || stored != found; }

  bool has_mattered() const { return has_mattered_; }

 private:
  std::vector<std::pair<PyObject*, AccessLog*>> changing_;
  bool has_mattered_ = false;
};

}  // namespace legato::record
