#include "stitch/loop.h"

#include <algorithm>

namespace legato::stitch {
namespace {

States states_of(std::span<Arm* const> leaves, States states = {}) {
  for (const Arm* leaf : leaves) states.push_back(leaf->state);
  return states;
}

Term new_flag(Terms& terms) { return terms.add_register({.type = Ref::borrow(&PyBool_Type)}); }

}  // namespace

std::string LoopBuilder::learn(std::span<Arm* const> returning) {
  Merged merged = merge(terms_, states_of(returning, {general_}), inner_);
  if (!merged.difference.empty()) return merged.difference;
  settled_ = merged.state.wrote_tensor == general_->wrote_tensor && merged.state.wrote_state == general_->wrote_state;
  std::vector<Variable> variables;
  next_.clear();
  for (const Column& column : merged.columns) {
    const Term before = column.terms[0];
    const auto known = std::ranges::find(variables_, before, &Variable::term);
    variables.push_back({column.merged, known != variables_.end() ? known->initial : before});
    settled_ = settled_ && known != variables_.end() && terms_[before].sources == terms_[column.merged].sources;
    for (size_t i = 0; i < returning.size(); ++i)
      settled_ = next_[returning[i]].emplace(before, column.terms[i + 1]).second && settled_;
  }
  if (settled_) {
    const Term goes_on = variables_.insert(variables_.begin(), {new_flag(terms_), terms_.constant(Py_True)})->term;
    for (const Arm* leaf : returning) next_[leaf][goes_on] = terms_.constant(Py_True);
  } else {
    variables_ = std::move(variables);
    general_ = std::make_shared<State>(std::move(merged.state));
  }
  return "";
}

// A value leaves the loop in the variable that it belongs to, if there is one, and else in one of its own.
Term LoopBuilder::carry(const Column& column, std::span<Arm* const> leaves) {
  const Term value = column.terms[0];
  const auto belongs = [&](const Variable& variable) {
    const auto takes_it = [&](const auto& leaf) {
      return leaf.second.contains(variable.term) && leaf.second.at(variable.term) == value;
    };
    return !next_[leaves[0]].contains(variable.term) &&
           terms_[variable.term].value.type.get() == terms_[column.merged].value.type.get() &&
           (variable.term == value || (!terms_[value].is_static() && std::ranges::any_of(next_, takes_it)));
  };
  auto carrier = std::ranges::find_if(variables_, belongs);
  if (carrier == variables_.end()) carrier = variables_.insert(carrier, {column.merged, terms_.constant(Py_None)});
  if (carrier->term != column.merged)
    std::ranges::copy(terms_[column.merged].sources, std::back_inserter(terms_[carrier->term].sources));
  for (size_t i = 0; i < leaves.size(); ++i) next_[leaves[i]][carrier->term] = column.terms[i];
  return carrier->term;
}

// What follows the loop. Leaves that agree share an arm, and a flag tells those apart from the rest.
Arm LoopBuilder::leave(std::span<Arm* const> leaves) {
  std::vector<Arm*> agreeing{leaves[0]};
  std::vector<Arm*> others;
  Merged merged = merge(terms_, states_of(agreeing), inner_);
  for (Arm* leaf : leaves.subspan(1)) {
    agreeing.push_back(leaf);
    Merged wider = at_same_place(*leaves[0]->state, *leaf->state) ? merge(terms_, states_of(agreeing), inner_)
                                                                  : Merged{.difference = "place"};
    if (wider.difference.empty()) {
      merged = std::move(wider);
    } else {
      others.push_back(leaf);
      agreeing.pop_back();
    }
  }
  for (const Arm* leaf : agreeing) next_[leaf][variables_[0].term] = terms_.constant(Py_False);
  for (const Column& column : merged.columns) {
    const Term carrier = carry(column, agreeing);
    for (record::Action& action : merged.state.exit.actions)
      std::ranges::replace(action.operands, column.merged, carrier);
    if (merged.state.exit.returned == column.merged) merged.state.exit.returned = carrier;
  }
  Arm first(std::make_shared<State>(std::move(merged.state)));
  if (others.empty()) return first;
  const Term flag = variables_.emplace_back(Variable{new_flag(terms_), terms_.constant(Py_False)}).term;
  for (const Arm* leaf : agreeing) next_[leaf][flag] = terms_.constant(Py_True);
  Arm both(first.state);
  both.branch = std::make_unique<Branch>(Branch{flag, nullptr, {std::move(first), leave(others)}});
  return both;
}

// Closes the arm's branches, and gives the variables' next values.
std::vector<Term> LoopBuilder::yield(Arm& arm) {
  std::vector<Term> values;
  if (!arm.branch) {
    const std::unordered_map<Term, Term>& changes = next_[&arm];
    for (const Variable& variable : variables_)
      values.push_back(changes.contains(variable.term) ? changes.at(variable.term) : variable.term);
    return values;
  }
  values = yield(arm.branch->arms[0]);
  const std::vector<Term> others = yield(arm.branch->arms[1]);
  std::vector<Term> outputs;
  std::vector<Term> if_true;
  std::vector<Term> if_false;
  for (size_t i = 0; i < values.size(); ++i) {
    if (values[i] == terms_.constant(Py_True) && others[i] == terms_.constant(Py_False)) {
      values[i] = arm.branch->condition;
    } else if (values[i] != others[i]) {
      if_true.push_back(values[i]);
      if_false.push_back(others[i]);
      values[i] = outputs.emplace_back(terms_.add_register(terms_[variables_[i].term].value));
    }
  }
  arm.close(std::move(outputs), std::move(if_true), std::move(if_false));
  return values;
}

void LoopBuilder::finish(Arm& leaf, Arm& turn) {
  std::vector<Arm*> leaving = turn.leaves();
  std::erase_if(leaving, [&](const Arm* one) { return next_.contains(one); });
  if (leaving.empty()) throw Refusal{"a loop has never been seen to end"};
  Arm after = leave(leaving);
  std::vector<Term> results = yield(turn);
  Line line{{.kind = graph::Kind::kWhile}, std::make_shared<Piece>(Piece{general_})};
  for (const Variable& variable : variables_) {
    line.statement.operands.push_back(variable.initial);
    line.statement.outputs.push_back(variable.term);
  }
  line.blocks.push_back({.results = {variables_[0].term}});
  line.blocks.push_back({std::move(turn.pending.lines), std::move(results)});
  leaf.pending.lines.push_back(std::move(line));
  leaf.append(std::move(after));
}

}  // namespace legato::stitch
