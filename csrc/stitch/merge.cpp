#include "stitch/merge.h"

#include <algorithm>

#include "adapter/registry.h"
#include "base/helpers.h"
#include "base/values.h"
#include "bytecode/flow.h"
#include "record/heap.h"

namespace legato::stitch {
namespace {

using Models = std::vector<std::unique_ptr<Model>>;

// A variable that nothing will read need not agree.
void clear_dead_variables(const Models& models) {
  for (size_t depth = 0; depth < models[0]->machine.depth(); ++depth) {
    const interp::Frame& first = *models[0]->machine.stack()[depth].frame;
    for (int slot = bytecode::kFirstLocal; slot < first.code->stack_start; ++slot) {
      const auto held_by = [&](const auto& model) -> PyObject*& {
        return model->machine.stack()[depth].frame->slots[slot];
      };
      if (std::ranges::all_of(models, [&](const auto& model) { return held_by(model) == first.slots[slot]; }) ||
          bytecode::flow_of(*first.code).is_live(first.state.next, slot)) {
        continue;
      }
      for (const auto& model : models) Py_CLEAR(held_by(model));
    }
  }
}

// A store of the constant that was there already, which only some paths make, becomes a guard.
void drop_idle_stores(Terms& terms, const Models& models) {
  const auto is_idle = [&](const record::Effect& effect) {
    const auto has_it = [&](const auto& model) {
      return std::ranges::any_of(model->effects, [&](const auto& other) { return store_to_same_place(effect, other); });
    };
    std::optional<guard::Step> step = stored_by(effect);
    if (!step || !step->key || effect.word != record::kStoresSameValue || std::ranges::all_of(models, has_it))
      return false;
    const Term value = terms.term_of(effect.operands.back().get());
    if (value == graph::kNoValue || terms[value].kind != Node::Kind::kConstant) return false;
    step->from = terms.source_of(terms.term_of(target_of(effect)));
    step->test = guard::Test::kEqual;
    step->expected = effect.operands.back();
    try {
      terms.guard(std::move(*step));
      return true;
    } catch (const Unfit&) {
      return false;
    }
  };
  for (const auto& model : models) {
    std::vector<record::Effect> kept;
    std::ranges::remove_copy_if(model->effects, std::back_inserter(kept), is_idle);
    model->effects = std::move(kept);
  }
}

bool is_tensor(const Node& node) { return node.value.is_tensor; }

bool is_number(const Node& node) {
  PyObject* type = node.is_static() ? as_object(Py_TYPE(node.object.get())) : node.value.type.get();
  return std::ranges::count(std::initializer_list{&PyLong_Type, &PyFloat_Type, &PyBool_Type, &PyUnicode_Type},
                            as_type(type)) > 0;
}

// Tells two models apart in words.
class Contrast {
 public:
  explicit Contrast(Terms& terms) : terms_(terms) {}

  std::string of(const Model& left, const Model& right) {
    const std::vector<std::string> ours = effects_of(left);
    const std::vector<std::string> theirs = effects_of(right);
    for (const auto& [more, fewer] : {std::pair(&ours, &theirs), std::pair(&theirs, &ours)}) {
      for (const std::string& effect : *more) {
        if (std::ranges::count(*more, effect) > std::ranges::count(*fewer, effect))
          return "their effects differ: only one " + effect;
      }
    }
    if (ours != theirs) return "their effects come in another order";
    std::string text = between("the result", left.machine.result.get(), right.machine.result.get());
    for (size_t depth = left.machine.depth(); text.empty() && depth-- > 0;) {
      const interp::Frame& frame = *left.machine.stack()[depth].frame;
      for (int slot = bytecode::kFirstLocal; text.empty() && slot < frame.state.top; ++slot) {
        const bool is_named = slot < frame.code->stack_start;
        text = between(is_named ? text_of(items_of(frame.code->names.get())[slot - bytecode::kFirstLocal]) : "a value",
                       frame.slots[slot], right.machine.stack()[depth].frame->slots[slot]);
      }
    }
    for (size_t i = 0; text.empty() && i < ours.size(); ++i) {
      text = between("what they store", left.effects[i].operands.back().get(), right.effects[i].operands.back().get());
    }
    return text.empty() ? "the objects that they leave differ in structure" : text;
  }

 private:
  static constexpr int kDeepest = 3;
  static constexpr Py_ssize_t kMostItems = 6;

  std::string path_to(PyObject* object) {
    const Term term = object != nullptr ? terms_.term_of(object) : graph::kNoValue;
    const bool has_path = term != graph::kNoValue && terms_[term].kind == Node::Kind::kSource;
    return has_path ? guard::describe_source(terms_.steps(), terms_[term].source) : "an object";
  }

  std::vector<std::string> effects_of(const Model& model) {
    std::vector<std::string> texts;
    for (const record::Effect& effect : model.effects) {
      const std::string target = path_to(target_of(effect));
      const std::optional<guard::Step> stored = stored_by(effect);
      texts.push_back(!stored       ? "calls " + name_of(effect.operands[1].get()) + "() on " + target
                      : stored->key ? "sets " + brief(stored->key.get()) + " in " + target
                                    : "changes " + target);
    }
    return texts;
  }

  std::string between(const std::string& what, PyObject* left, PyObject* right) {
    const std::string one = structure_of(left, 0);
    const std::string other = structure_of(right, 0);
    return one == other ? ""
                        : "their structures differ: " + what + " is " + one + " in one and " + other + " in the other";
  }

  std::string structure_of(PyObject* object, int depth) {
    if (object == nullptr) return "unbound";
    if (const Term term = terms_.term_of(object); term != graph::kNoValue) {
      const Node& node = terms_[term];
      if (is_tensor(node)) return "a tensor";
      if (is_number(node) || !node.is_static()) return "a scalar";
      return node.kind == Node::Kind::kConstant ? brief(object) : path_to(object);
    }
    std::string type = std::string("a ") + Py_TYPE(object)->tp_name;
    if (depth == kDeepest || !(PyTuple_Check(object) || PyList_Check(object) || PyDict_Check(object))) return type;
    const Ref items = PyTuple_Check(object) ? Ref::borrow(object) : contents_of(object);
    if (Py_SIZE(items.get()) > kMostItems) return type + " of " + std::to_string(Py_SIZE(items.get()));
    std::string text;
    for (PyObject* item : items_of(items.get())) {
      text += text.empty() ? "" : ", ";
      text += PyDict_Check(object) ? brief(item) + ": " + structure_of(PyDict_GetItem(object, item), depth + 1)
                                   : structure_of(item, depth + 1);
    }
    return type + " (" + text + ")";
  }

  Terms& terms_;
};

class Zipper {
 public:
  // Where the stitched segment ends, no guard follows that needs a type. So there a column may mix types.
  Zipper(Terms& terms, Merged& merged, Term inner)
      : terms_(terms), merged_(merged), inner_(inner), mixes_types_(merged.state.ending != nullptr) {}

  // The index of a state that differs from the first, or 0.
  size_t zip(const std::vector<State>& states) {
    record::Exit& exit = merged_.state.exit;
    const auto agree = [](const record::Action& left, const record::Action& right) {
      return left.run == right.run && left.is_effect == right.is_effect &&
             left.operands.size() == right.operands.size() &&
             (left.word == right.word || left.run == record::actions::call);
    };
    for (size_t i = 1; i < states.size(); ++i) {
      const record::Exit& other = states[i].exit;
      if (!std::ranges::equal(exit.actions, other.actions, agree) || exit.pushed_frames != other.pushed_frames)
        return i;
    }
    const auto zip_at = [&](Term& merged, auto place) {
      std::vector<Term> terms;
      terms.reserve(states.size());
      for (const State& state : states) terms.push_back(place(state.exit));
      return join(merged, std::move(terms));
    };
    for (size_t i = 0; i < exit.actions.size(); ++i) {
      for (size_t j = 0; j < exit.actions[i].operands.size(); ++j) {
        const auto operand = [&](const record::Exit& one) { return one.actions[i].operands[j]; };
        for (size_t other = 1; other < states.size() && is_key(states[0].exit.actions[i], j); ++other) {
          if (operand(states[other].exit) != operand(states[0].exit)) return other;
        }
        if (const size_t odd = zip_at(exit.actions[i].operands[j], operand)) return odd;
      }
    }
    return zip_at(exit.returned, [](const record::Exit& one) { return one.returned; });
  }

 private:
  // Which keys a dict or a set has is its structure, and so is how far an iterator has come.
  bool is_key(const record::Action& action, size_t operand) const {
    const std::vector<record::Action>& actions = merged_.state.exit.actions;
    if (action.run == record::actions::call && action.is_effect && operand == 3 && is_term(action.operands[2])) {
      PyObject* target = terms_[action.operands[2]].object.get();
      return target != nullptr && PyDict_Check(target);
    }
    if (action.run == record::actions::call && !action.is_effect)
      return is_term(action.operands[operand]) && is_number(terms_[action.operands[operand]]);
    if (action.run != record::actions::fill || operand == 0) return false;
    PyTypeObject* type = as_type(terms_[actions[graph::index_of(action.operands[0])].operands[0]].object.get());
    return derives_from(type, &PyDict_Type) && operand % 2 == 1;
  }

  size_t join(Term& merged, std::vector<Term> terms) {
    const Term first = terms[0];
    const bool is_inner = is_term(first) && first >= inner_ && terms_[first].kind == Node::Kind::kRegister;
    const auto odd_one = [&](auto fits) { return std::ranges::find_if_not(terms, fits) - terms.begin(); };
    const size_t unequal = odd_one([&](Term term) { return term == first; });
    if (unequal == terms.size() && !is_inner) return 0;
    if (const auto known = std::ranges::find(merged_.columns, terms, &Column::terms); known != merged_.columns.end()) {
      merged = known->merged;
      return 0;
    }
    if (unequal < terms.size()) {
      const size_t odd = odd_one([&](Term term) {
        return is_term(term) && (is_tensor(terms_[term]) || is_number(terms_[term])) &&
               (terms_.type_of(term) == terms_.type_of(first) || mixes_types_);
      });
      if (odd < terms.size()) return odd > 0 ? odd : unequal;
    }
    merged = add_column(terms);
    merged_.columns.push_back({merged, std::move(terms)});
    return 0;
  }

  Term add_column(const std::vector<Term>& terms) {
    const graph::Value& first = terms_[terms[0]].value;
    const Term merged = terms_.add_register({Ref::borrow(terms_.type_of(terms[0])), first.tensor, first.is_tensor});
    Node& node = terms_[merged];
    for (const Term term : terms) {
      const Node& one = terms_[term];
      if (as_object(terms_.type_of(term)) != node.value.type.get()) node.value.type = {};
      node.value.is_tensor = node.value.is_tensor && is_tensor(one);
      if (one.kind == Node::Kind::kSource && is_tensor(one)) node.sources.push_back(term);
      node.sources.insert(node.sources.end(), one.sources.begin(), one.sources.end());
    }
    std::ranges::sort(node.sources);
    node.sources.erase(std::ranges::unique(node.sources).begin(), node.sources.end());
    node.is_merged = true;
    node.is_data = !node.value.is_tensor;
    return merged;
  }

  Terms& terms_;
  Merged& merged_;
  Term inner_;
  bool mixes_types_;
};

}  // namespace

bool at_same_place(const State& left, const State& right) {
  if (left.stack != right.stack || !left.ending != !right.ending) return false;
  return !left.ending || (left.ending->boundary == right.ending->boundary &&
                          left.ending->leaves_an_instruction == right.ending->leaves_an_instruction);
}

Merged merge(Terms& terms, const States& states, Term inner) {
  Models models;
  for (const auto& state : states) models.push_back(std::make_unique<Model>(terms, *state));
  clear_dead_variables(models);
  drop_idle_stores(terms, models);
  std::vector<State> tidied(states.size());
  for (size_t i = 0; i < states.size(); ++i) models[i]->describe(tidied[i]);
  Merged merged{*states[0]};
  merged.state.exit = tidied[0].exit;
  for (const auto& state : states) {
    merged.state.wrote_tensor = merged.state.wrote_tensor || state->wrote_tensor;
    merged.state.wrote_state = merged.state.wrote_state || state->wrote_state;
  }
  if (const size_t odd = Zipper(terms, merged, inner).zip(tidied))
    merged.difference = Contrast(terms).of(*models[0], *models[odd]);
  return merged;
}

}  // namespace legato::stitch
