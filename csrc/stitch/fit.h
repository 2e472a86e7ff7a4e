// A part's guards, answered from a model. What the model cannot answer moves to the entry or into the graph.
#pragma once

#include "stitch/arm.h"

namespace legato::stitch {

// What a guard's step loads: a term, an object of the model, or neither.
struct Found {
  Term term = graph::kNoValue;
  Ref built;
};

// A test that has to wait for the graph. With nothing expected, to compute the subject is the test.
struct Condition {
  Term subject;
  Ref expected;
};

struct Fit {
  std::shared_ptr<runtime::Segment> part;
  std::unique_ptr<Model> model;
  std::vector<Found> found;  // for each step
  std::vector<Condition> conditions;
  int alias_tests = 0;  // among those: whether two tensors are one
};

// The variants that may follow the state, the most general first.
std::vector<Fit> fits_for(Terms& terms, const State& state, std::vector<std::shared_ptr<runtime::Segment>> variants);

// Moves a leaf on by one of the parts. If that leaves a branch, each of its leaves has had one.
void choose(Terms& terms, Arm& leaf, std::vector<Fit>& fits);

}  // namespace legato::stitch
