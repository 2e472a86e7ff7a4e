#include "stitch/model.h"

#include <algorithm>
#include <unordered_map>

#include "base/helpers.h"
#include "base/values.h"
#include "compat/iterators.h"
#include "interp/generator.h"
#include "record/frames.h"
#include "record/heap.h"
#include "record/identity.h"

namespace legato::stitch {

namespace actions = record::actions;
using actions::kCallee;
using actions::kFirstArgument;
using record::Action;
using record::Effect;

namespace {

bool is_named(PyObject* callee, std::string_view method) { return name_of(callee).ends_with(method); }

class Describer final : public record::Rebuilder {
 public:
  Describer(Terms& terms, std::vector<Action>& actions) : Rebuilder(actions), terms_(terms), actions_(actions) {}

 private:
  graph::ValueId given(PyObject* object) override { return terms_.term_of(object); }
  graph::ValueId new_value() override { return Term{static_cast<uint32_t>(actions_.size()) | graph::kConstantBit}; }
  [[noreturn]] void refuse(PyObject* object) override { throw Refusal{brief(object) + " lives across a branch"}; }

  Terms& terms_;
  const std::vector<Action>& actions_;
};

}  // namespace

PyObject* target_of(const Effect& effect) {
  const size_t place = effect.run == actions::call ? kFirstArgument : 0;
  return place < effect.operands.size() ? effect.operands[place].get() : nullptr;
}

std::optional<guard::Step> stored_by(const Effect& effect) {
  if (effect.run == actions::set_field)
    return guard::Step{.load = guard::Load::kField, .word = static_cast<Py_ssize_t>(effect.word)};
  const std::vector<Ref>& operands = effect.operands;
  const bool stores = operands.size() == kFirstArgument + 3 && PyDict_Check(target_of(effect)) &&
                      is_atom(operands[kFirstArgument + 1].get()) && is_named(operands[kCallee].get(), "__setitem__");
  return stores ? std::optional(guard::Step{.load = guard::Load::kDictItem, .key = operands[kFirstArgument + 1]})
                : std::nullopt;
}

bool store_to_same_place(const Effect& left, const Effect& right) {
  if (target_of(left) != target_of(right)) return false;
  const auto one = stored_by(left);
  const auto other = stored_by(right);
  return one && other && one->load == other->load && one->word == other->word &&
         (!one->key || same_value(one->key.get(), other->key.get()));
}

Model::Model(Terms& terms, const interp::Machine& real) : Model(terms) {
  for (const interp::Activation& activation : real.stack()) {
    const interp::Frame& frame = *activation.frame;
    if (frame.code->is_generator) throw Refusal{"the first branch follows a boundary in a generator"};
    const auto depth = static_cast<Py_ssize_t>(machine.depth());
    const guard::Source root = terms.source_of(terms.guard({.load = guard::Load::kRoot, .word = depth}));
    machine.push(interp::new_frame(frame.function(), *frame.code));
    machine.top().state = frame.state;
    for (int slot = bytecode::kFunctionSlot; slot < frame.state.top; ++slot) {
      const Term held = terms.guard(record::slot_step(frame, root, slot));
      Py_XSETREF(machine.top().slots[slot], Py_XNewRef(terms.symbol(held)));
    }
  }
}

Model::Model(Terms& terms, const State& state) : Model(terms) {
  take_exit(state.exit, [&](Term term) { return terms.symbol(term); });
}

// A generator's `finally` must not run on symbols.
Model::~Model() {
  for (const Ref& object : made_) {
    if (interp::is_generator(object.get())) interp::as_frame(object.get()).state.status = interp::Status::kFinished;
  }
}

void Model::take_exit(const record::Exit& exit, const std::function<PyObject*(graph::ValueId)>& given) {
  std::unordered_map<graph::ValueId, PyObject*> results{{graph::kNoValue, nullptr}};
  const auto object_of = [&](graph::ValueId id) { return results.contains(id) ? results[id] : given(id); };
  for (const Action& action : exit.actions) {
    std::vector<PyObject*> operands;
    operands.reserve(action.operands.size());
    for (const graph::ValueId id : action.operands) operands.push_back(object_of(id));
    Ref result = run(action, operands);
    results[action.result] = result.get();
    if (result) made_.push_back(std::move(result));
  }
  machine.pop_to(exit.kept_frames);
  for (const graph::ValueId frame : exit.pushed_frames) machine.push(Ref::borrow(object_of(frame)));
  machine.result = Ref::borrow(object_of(exit.returned));
}

Ref Model::run(const Action& action, std::vector<PyObject*>& operands) {
  if (action.run == actions::call) return run_call(action, operands);
  if (action.run == actions::allocate || action.run == actions::pack) {
    if (as_type(operands[0])->tp_finalize != nullptr)
      throw Refusal{"a " + std::string(as_type(operands[0])->tp_name) +
                    ", which has a finalizer, lives across a branch"};
  } else if (action.run != actions::new_function && action.run != actions::new_frame) {
    const Term target = terms_.term_of(operands[0]);
    if (target != graph::kNoValue && action.run == actions::set_field) return hold_back(action, operands);
    if (target != graph::kNoValue) {
      const Ref& object = terms_[target].object;
      throw Refusal{(object ? brief(object.get()) : "a tensor") + " is changed next to a branch"};
    }
  }
  return action.run(operands, action.word);
}

// A C integer cannot hold a symbol, so the number must be the same on each call.
void Model::fix_number(PyObject* number) {
  const Term term = terms_.term_of(number);
  if (!terms_[term].is_static()) throw Refusal{"an iterator whose place depends on data is in use across a branch"};
  terms_.pin(term);
}

Ref Model::run_call(const Action& action, std::vector<PyObject*>& operands) {
  PyObject* callee = operands[kCallee];
  PyObject* first = operands.size() > kFirstArgument ? operands[kFirstArgument] : Py_None;
  const Term term = terms_.term_of(first);
  if (callee == LEGATO_HELPER("make_iterator") || callee == LEGATO_HELPER("set_iterator_field")) {
    const bool makes = !action.is_effect;
    for (size_t i = kFirstArgument + (makes ? 1 : 2); i < operands.size() && (makes || term == graph::kNoValue); ++i) {
      const Py_ssize_t field =
          makes ? static_cast<Py_ssize_t>(i - kFirstArgument - 1) : PyLong_AsSsize_t(operands[kFirstArgument + 1]);
      if (compat::is_number_field(makes ? as_type(first) : Py_TYPE(first), field)) fix_number(operands[i]);
    }
  }
  if (action.is_effect) {
    if (term != graph::kNoValue || !record::goes_by_identity(callee)) return hold_back(action, operands);
    // A symbol does not compare as its value would.
    if (is_named(callee, ".remove") || is_named(callee, ".sort"))
      throw Refusal{name_of(callee) + "() changes a container that lives across a branch"};
  } else if (term != graph::kNoValue && terms_[term].kind != Node::Kind::kConstant) {
    const bool walks = callee == LEGATO_HELPER("iter") || callee == LEGATO_HELPER("reversed") ||
                       callee == as_object(&PyDictProxy_Type) || record::container_type(first) != nullptr;
    if (walks) operands[kFirstArgument] = terms_.copy_of(term);
  }
  return action.run(operands, action.word);
}

Ref Model::hold_back(const Action& action, Args operands) {
  Effect effect{action.run, action.word};
  for (PyObject* operand : operands) effect.operands.push_back(Ref::borrow(operand));
  PyObject* target = target_of(effect);
  const Term term = target != nullptr ? terms_.term_of(target) : graph::kNoValue;
  if (term != graph::kNoValue && terms_[term].symbol.get() == terms_[term].object.get()) terms_.note_write(term);
  // A store takes the place of an earlier one, so that it can be made in each turn of a loop.
  for (auto earlier = effects.rbegin(); earlier != effects.rend(); ++earlier) {
    if (target_of(*earlier) == target && !stored_by(*earlier)) break;
    if (!store_to_same_place(*earlier, effect)) continue;
    earlier->operands.back() = effect.operands.back();
    return {};
  }
  effect.result = call(as_object(&PyBaseObject_Type), {});
  return effects.emplace_back(std::move(effect)).result;
}

void Model::describe(State& state) {
  state.exit = {};
  state.stack.clear();
  Describer describer(terms_, state.exit.actions);
  describer.add_effects(effects);
  for (const interp::Activation& activation : machine.stack()) {
    if (terms_.term_of(as_object(activation.frame)) != graph::kNoValue)
      throw Refusal{"a generator that was made outside holds a branch"};
    state.exit.pushed_frames.push_back(describer.value_of(as_object(activation.frame)));
    state.stack.push_back({activation.frame->code, activation.frame->state.next});
  }
  state.exit.returned = describer.value_of(machine.result.get());
  for (const Ref& object : made_) {
    if (interp::is_generator(object.get()) && !interp::closes_silently(object.get()) &&
        describer.known(object.get()) == graph::kNoValue) {
      throw Refusal{"a generator is dropped after a branch"};
    }
  }
}

}  // namespace legato::stitch
