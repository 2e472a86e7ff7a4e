// One state for several paths that have come to the same place.
#pragma once

#include "stitch/model.h"

namespace legato::stitch {

// Where the paths hold different tensors or numbers, the merged state holds `merged`.
struct Column {
  Term merged;
  std::vector<Term> terms;  // by path
};

struct Merged {
  State state;
  std::vector<Column> columns;
  std::string difference;  // not empty if the states differ in more than that
};

using States = std::vector<std::shared_ptr<const State>>;

bool at_same_place(const State& left, const State& right);

// A register from `inner` on gets a column even where all paths agree.
Merged merge(Terms& terms, const States& states, Term inner = graph::kNoValue);

}  // namespace legato::stitch
