// A region after its rules, the passes and the planner: a plan, and how its results become the framework's objects.
// It serves every signature that fits its pattern.
#pragma once

#include "cpu/plan.h"
#include "lower/derivation.h"
#include "lower/evaluator.h"
#include "lower/growing.h"
#include "lower/pattern.h"

namespace legato::lower {

using region::kNoSlot;
using region::Slot;
using region::Step;
using region::Subgraph;
using region::Values;

// An argument of the subgraph that the plan reads or writes.
template <class Int>
struct BasicInput {
  int32_t argument;  // of the subgraph
  int32_t base;
  bool is_number = false;
  bool written = false;
  tensor::BasicLayout<Int> layout;
  bool is_versioned = true;  // a write moves its version counter
};

enum class ActionKind : uint8_t {
  kAllocate,  // a new tensor with `layout`, for `base`. Once it is bound, `object` holds the allocator's arguments
  kScalar,    // likewise a scalar
  kTruth,     // one of the two boolean scalars, by the byte at `base`
  kView,      // replays the slot's step, which must give `layout` at `offset` bytes from `base`
  kReplay,    // replays the slot's step
  kAlias,     // the object in the slot `base`
  kAttach,    // joins the new tensors to autograd's graph
  kKnown,     // `object`, or a copy of it if it is a list
};

// One step of making the results.
template <class Int>
struct BasicAction {
  ActionKind kind;
  int32_t slot;
  int32_t base = 0;
  Int offset = 0;
  tensor::BasicLayout<Int> layout;
  Ref object;
};

struct Lowered final : region::Compilation {
  // A large allocation that eager would have, and the slots of the tensors that share it.
  struct Allocation {
    tensor::Size bytes;
    std::vector<int32_t> slots;
  };

  Lowered(const Table& table, const Subgraph& subgraph, Pattern pattern)
      : table(table), subgraph(subgraph), pattern(std::move(pattern)) {}

  // It runs no Python.
  std::shared_ptr<region::Executable> bind(const region::Arguments& arguments) override;

  const Table& table;
  const Subgraph& subgraph;
  Pattern pattern;  // it owns the symbols of all sizes below
  std::optional<cpu::Plan> plan;
  std::vector<BasicInput<tensor::Size>> inputs;
  std::vector<std::pair<int32_t, InputTest>> tests;  // each for an argument of the subgraph
  std::vector<BasicInput<tensor::Size>> casts;       // each is the copy of its `argument`
  std::vector<BasicAction<tensor::Size>> before;     // the kernels
  std::vector<BasicAction<tensor::Size>> after;
  std::vector<Allocation> allocations;
  std::vector<GrowingResult> growing;
  std::optional<Generator> generator;
  std::vector<BasicDraw<tensor::Size>> draws;
  std::shared_ptr<Derivation> derivation;  // null unless a result needs a gradient
  std::vector<int32_t> carried_slots;      // for its first carriers, with kNoSlot for each cast. The others are hidden
  int calls = 0;                           // of the framework, which a run still makes
  bool writes = false;
  bool tracks = false;   // an input needs a gradient
  bool replays = false;  // an op, such as a view, which may run Python
  // What a comparison with the framework's own ops has shown, where its release is untested.
  mutable std::optional<bool> agrees;
};

// Throws as an Evaluator does. What a rule declines for symbols, it is asked again for with constants. It gives cuts
// where some statements must be left to the framework: for the sake of their gradients, or of a large region.
region::Compiled lower_region(const Table& table, region::Request& request);

}  // namespace legato::lower
