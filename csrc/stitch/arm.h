// Paths through the parts, as a tree whose leaves can still grow.
#pragma once

#include <array>

#include "stitch/pending_block.h"

namespace legato::stitch {

struct Branch;

// Lines, and then either a state or a branch whose arms have not joined.
struct Arm {
  explicit Arm(std::shared_ptr<const State> state) : state(std::move(state)) {}

  // Goes on with the lines and the end of another.
  void append(Arm other);
  std::vector<Arm*> leaves();

  // Ends the branch as an `if` whose outputs are each arm's results.
  void close(std::vector<Term> outputs, std::vector<Term> if_true, std::vector<Term> if_false);
  // Adds an `if` that leaves the graph in the state `before`, unless the condition is `outcome`.
  void require(Term condition, bool outcome, std::shared_ptr<const Piece> before);

  PendingBlock pending;
  std::shared_ptr<const State> state;
  std::unique_ptr<Branch> branch;
};

struct Branch {
  Term condition;
  std::shared_ptr<const Piece> before;
  std::array<Arm, 2> arms;  // the true one first
};

}  // namespace legato::stitch
