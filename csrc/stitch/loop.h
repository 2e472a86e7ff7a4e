// The turns of a loop as one `while` statement.
#pragma once

#include "stitch/arm.h"
#include "stitch/merge.h"

namespace legato::stitch {

// Finds the state that every turn starts in, by walking one turn after another from ever more general states.
class LoopBuilder {
 public:
  LoopBuilder(Terms& terms, std::shared_ptr<const State> first)
      : terms_(terms), general_(std::move(first)), inner_(terms.next()) {}

  const std::shared_ptr<const State>& general() const { return general_; }

  // `turn` was walked from `general()`, and those of its leaves are back at the start. Gives the difference if no
  // state can stand for both. Else either `is_settled()`, or `general()` has changed.
  std::string learn(std::span<Arm* const> returning);
  bool is_settled() const { return settled_; }

  // Adds the loop to `leaf`, which is left with a branch if it can end in several ways.
  void finish(Arm& leaf, Arm& turn);

 private:
  struct Variable {
    Term term;
    Term initial;
  };

  Arm leave(std::span<Arm* const> leaves);
  Term carry(const Column& column, std::span<Arm* const> leaves);
  std::vector<Term> yield(Arm& arm);

  Terms& terms_;
  std::shared_ptr<const State> general_;
  Term inner_;  // the first term that was made inside the loop
  std::vector<Variable> variables_;
  std::unordered_map<const Arm*, std::unordered_map<Term, Term>> next_;  // each leaf's changes to the variables
  bool settled_ = false;
};

}  // namespace legato::stitch
