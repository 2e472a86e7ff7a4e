// A list of calls, which Python writes once and the core makes on each run of a compiled region.
#pragma once

#include <vector>

#include "base/object.h"

namespace legato::runtime {

// The values of one run, by the numbers that the region's fragment gives them.
using Slots = std::vector<Ref>;

class Routine {
 public:
  Routine() = default;
  // Each step is (callee, operands, keywords or None, result's slot or None). An operand is a slot, or a constant in a
  // tuple of one. A step with no callee checks that its second operand has the value of its first.
  explicit Routine(PyObject* steps);

  // False if a check fails. Throws what a call raises.
  bool run(Slots& slots) const;

 private:
  struct Operand {
    size_t slot = 0;
    Ref constant;
  };
  struct Step {
    Ref callee;
    std::vector<Operand> operands;
    Ref keywords;
    Py_ssize_t result = -1;
  };

  std::vector<Step> steps_;
  size_t slot_count_ = 0;
};

}  // namespace legato::runtime
