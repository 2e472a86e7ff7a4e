// A region's structure, cut loose from its graph: the key of the compile cache.
#pragma once

#include <functional>
#include <map>
#include <memory>

#include "base/small_vector.h"
#include "graph/graph.h"

namespace legato::region {

class Backend;

// A statement without its operands.
struct Operation {
  Operation(const graph::Graph& graph, const graph::Statement& statement);
  Operation(graph::Kind kind, Ref callee, Ref keywords)
      : kind(kind), callee(std::move(callee)), keywords(std::move(keywords)) {}

  // Does what replay does. It gives null with an error set if that raises, and null without one if a check fails.
  Ref perform(Args operands) const;

  graph::Kind kind;
  uint32_t index = 0;  // of an item. For the read of a counter: what the body will have added to it by then
  Ref callee;
  Ref keywords;
};

// The statements [first, last) of a graph's body, which one back end accepts.
struct Extent {
  enum class Part : uint8_t { kBody, kPrologue, kSkipped };

  // Whether the body that it has so far defines the value.
  bool defines_in_body(const graph::Graph& graph, graph::ValueId id) const;

  std::shared_ptr<Backend> backend;
  uint32_t first = 0;
  uint32_t last = 0;
  std::vector<Part> parts;            // one for each statement
  std::vector<uint32_t> held_writes;  // the skipped writes to state that replay makes once the region has succeeded
  std::map<uint32_t, Operation> counter_reads;  // what the prologue does in place of these statements
  bool computes = false;                        // it may do more than make views
  std::vector<uint32_t> products;               // the statements with a large product or convolution
  uint32_t ended_by = 0;                        // the statement that could not join it
  std::string ending;                           // why that is so; empty at the graph's end
};

inline constexpr int32_t kNoSlot = -1;

// A value or a constant. Slots are numbered in the order of their first use.
struct Slot {
  enum class Role : uint8_t {
    kConstant,
    kInput,
    kPrologue,  // computed on each run, before the signature is read
    kBody,      // computed by the back end
  };
  // What happens to a value after the region. Only a back end that differentiates is told more than the first.
  struct Later {
    bool operator==(const Later&) const = default;

    bool is_exposed = false;  // the user's Python will see it
    bool is_read = false;
    bool is_written = false;
  };

  bool is_argument() const { return role == Role::kInput || role == Role::kPrologue; }

  Role role = Role::kConstant;
  bool escapes = false;
  bool is_operand = false;  // it is one of its statement's operands, as an in-place op's result is
  Later later;
  int32_t length = -1;
  int32_t step = -1;          // the step that defines it, or in whose blocks it is defined
  int32_t same_as = kNoSlot;  // the earlier slot whose object it must hold
  Ref type;                   // exact, or null
  Ref constant;
};

// A statement whose values are slots.
struct Step {
  struct Block {
    std::vector<Step> steps;
    std::vector<int32_t> results;
  };

  Operation operation;
  std::vector<int32_t> operands;
  int32_t result = kNoSlot;
  std::vector<Block> blocks;  // of an `if` or a `while`, like the outputs
  std::vector<int32_t> outputs;
};

// Its *prologue* is really run on each call. The other steps are its *body*, which a back end compiles as a function of
// the arguments.
struct Subgraph {
  uint64_t hash() const;
  // Constants are compared by type and bits, which may run Python.
  bool operator==(const Subgraph& other) const;

  std::vector<Slot> slots;
  std::vector<Step> steps;
  std::vector<int32_t> prologue;   // the steps that read nothing of the body: reads of state, arithmetic and checks
  std::vector<int32_t> arguments;  // the slots of the inputs and of the prologue that the body reads
  int32_t ops = 0;
};

// Where a subgraph stands in one graph.
struct Site {
  const graph::Graph& graph;
  Extent extent;
  std::vector<std::pair<int32_t, graph::ValueId>> inputs;
  std::vector<std::pair<int32_t, graph::ValueId>> outputs;
  std::vector<graph::ValueId> values;  // one for each slot
};

// Also fills in the site's values.
Subgraph extract_subgraph(Site& site);

// Whether the statement can be part of a prologue: it only reads metadata or state, computes on plain data or checks,
// and the body defines none of its operands.
bool can_run_ahead(const graph::Graph& graph, const graph::Statement& statement,
                   const std::function<bool(graph::ValueId)>& is_of_body);

// Whether a statement's result is of the type and the length that replay insists on.
bool fits(const Slot& slot, PyObject* result);

// The objects in a subgraph's slots during one run.
class Values {
 public:
  explicit Values(const Subgraph& subgraph);
  Values(const Values&) = delete;
  Values& operator=(const Values&) = delete;
  ~Values();

  PyObject* operator[](int32_t slot) const {
    return slots_[slot] != nullptr ? slots_[slot] : subgraph_.slots[slot].constant.get();
  }
  void borrow(int32_t slot, PyObject* object) { slots_[slot] = object; }
  void set(int32_t slot, Ref object);
  // Keeps an object that has no slot alive for as long as the others.
  void hold(Ref object);

  // Really runs a step. It gives false if a check fails or the result does not fit, and throws what the step raises.
  bool perform(const Step& step);

 private:
  const Subgraph& subgraph_;
  SmallVector<PyObject*, 64> slots_;
  SmallVector<PyObject*, 16> owned_;
};

}  // namespace legato::region
