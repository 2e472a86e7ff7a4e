// The references to outside objects that a segment gives up. A replay does so only at its exit. So before each one it
// is checked that no object would have died earlier in a way that can be told; see `record/dying.h`.
#pragma once

#include <vector>

#include "guard/step.h"
#include "interp/machine.h"
#include "record/recording.h"
#include "runtime/registers.h"

namespace legato::runtime {

class Drops {
 public:
  Drops() = default;
  explicit Drops(const record::Recording& recording);

  // With the graph's inputs in `registers`, and what the guards have read in `loaded`.
  bool are_harmless(const record::Recording& recording, const interp::Machine& machine, const guard::Loaded& loaded,
                    const Registers& registers) const {
    // The caller holds the arguments of a call.
    const bool has_variables = machine.depth() > 1 || machine.top().state.next != 0;
    return (!has_variables && places_.empty() && recording.removed.empty()) ||
           check(recording, machine, has_variables, loaded, registers);
  }

 private:
  // Where a value lies that the exit overwrites.
  struct Place {
    enum class Kind : uint8_t { kField, kKey, kLeftEnd, kRightEnd };

    bool operator==(const Place&) const = default;

    Kind kind;
    graph::ValueId holder;
    graph::ValueId key = graph::kNoValue;
    Py_ssize_t word = 0;  // a field's offset; or how many items a bounded deque gets at its other end
  };

  void add_call(const record::Recording& recording, const record::Action& action);
  bool check(const record::Recording& recording, const interp::Machine& machine, bool has_variables,
             const guard::Loaded& loaded, const Registers& registers) const;

  std::vector<Place> places_;
  std::vector<graph::ValueId> passing_;  // the inputs that neither live on through the exit nor are meant to die
};

}  // namespace legato::runtime
