// A region's structure, cut loose from its graph: the key of the compile cache.
#pragma once

#include "lower/evaluator.h"

namespace legato::lower {

inline constexpr int32_t kNoSlot = -1;

// A value or a constant, numbered in the order of first use.
struct Slot {
  enum class Role : uint8_t {
    kConstant,
    kInput,
    kPrologue,  // computed on each run, before a plan is chosen
    kPlanned,   // computed once for each plan, or by it
  };

  Role role = Role::kConstant;
  bool escapes = false;
  bool is_operand = false;  // it is one of its statement's operands, as an in-place op's result is
  int32_t length = -1;
  int32_t step = -1;  // that defines it
  Ref type;           // exact, or null
  Ref constant;
};

struct Step {
  Operation operation;
  std::vector<int32_t> operands;
  int32_t result;
};

struct Subgraph {
  const Table* table;
  std::vector<Slot> slots;
  std::vector<Step> steps;
  std::vector<int32_t> prologue;   // the steps that read nothing planned: state reads, arithmetic on inputs, checks
  std::vector<int32_t> arguments;  // the slots of inputs and of the prologue that the other steps read
  int32_t ops = 0;

  uint64_t hash() const;
  bool operator==(const Subgraph& other) const;
};

// Which of a graph's values a subgraph's slots stand for.
struct Binding {
  std::vector<std::pair<int32_t, ir::ValueId>> inputs;
  std::vector<std::pair<int32_t, ir::ValueId>> outputs;
  std::vector<ir::ValueId> values;  // for every slot
};

// Statements [first, last) of a graph's body.
struct Extent {
  enum class Part : uint8_t { kPlanned, kPrologue, kSkipped };

  const Table* table;
  uint32_t first;
  uint32_t last;
  std::vector<Part> parts;            // one for each
  std::vector<uint32_t> held_writes;  // those of the skipped ones that are made at the end
  std::string ending;                 // why the next statement is not part of it; empty at the graph's end
};

std::pair<Subgraph, Binding> extract_subgraph(const ir::Graph& graph, const Extent& extent);

// Whether a statement's result is of the type and the length that replay insists on.
bool fits(const Slot& slot, PyObject* result);

}  // namespace legato::lower
