// The state of the frames between two parts: as actions that would build it, and as objects that can be looked into.
#pragma once

#include <functional>
#include <memory>

#include "interp/machine.h"
#include "record/rebuilder.h"
#include "runtime/segment.h"
#include "stitch/terms.h"

namespace legato::stitch {

// In a state's actions, an operand with the top bit set is the result of the action with that index.
inline bool is_term(Term operand) { return !graph::is_constant(operand); }

// Equal states have equal actions, since the objects are always visited in the same order.
struct State {
  struct Place {
    const bytecode::Code* code;
    int32_t next;

    bool operator==(const Place&) const = default;
  };

  record::Exit exit;  // it keeps none of the entry's frames
  std::vector<Place> stack;
  std::shared_ptr<const runtime::Segment> ending;  // the part before, if no other can be stitched to it
  std::shared_ptr<const runtime::Fork> fork;       // the latest
  bool wrote_tensor = false;
  bool wrote_state = false;
};

// Real frames, lists and instances that hold symbols. What parts do to outside objects is only listed.
class Model : NonCopyable {
 public:
  // Of the frames that `terms` loads its sources from.
  Model(Terms& terms, const interp::Machine& real);
  Model(Terms& terms, const State& state);
  ~Model();

  // Carries out a part's exit. `given` has the object for each operand that no action makes.
  void take_exit(const record::Exit& exit, const std::function<PyObject*(graph::ValueId)>& given);
  // Fills in the state's exit and stack.
  void describe(State& state);

  interp::Machine machine;
  std::vector<record::Effect> effects;

 private:
  // The others start with this one, so that the destructor runs if they throw.
  explicit Model(Terms& terms) : terms_(terms) {}

  Ref run(const record::Action& action, std::vector<PyObject*>& operands);
  void fix_number(PyObject* number);
  Ref run_call(const record::Action& action, std::vector<PyObject*>& operands);
  Ref hold_back(const record::Action& action, Args operands);

  Terms& terms_;
  std::vector<Ref> made_;  // nothing dies before the model does
};

// The object that an effect changes, or null.
PyObject* target_of(const record::Effect& effect);
// For an effect that only sets a field, or one key of a dict: the step, but for its `from`, that loads the value.
std::optional<guard::Step> stored_by(const record::Effect& effect);
bool store_to_same_place(const record::Effect& left, const record::Effect& right);

}  // namespace legato::stitch
