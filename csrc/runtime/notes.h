// What is kept only so that `explain` can tell it: lines, times, shapes, and the tensors that pass between segments.
#pragma once

#include <bit>
#include <string>
#include <vector>

#include "interp/machine.h"
#include "record/origins.h"
#include "record/recording.h"
#include "runtime/registers.h"
#include "runtime/timing.h"

namespace legato::runtime {

struct Line {
  std::string text() const { return file + ":" + std::to_string(line); }

  std::string file;
  int line = 0;
  std::string function;
};

// Something that could not be recorded, at the user's own line.
struct Boundary {
  std::string reason;
  std::string hint;
  std::string file;
  int line = 0;
  std::vector<Line> stack;  // when it was first met, the outermost call first
  mutable uint64_t crossings = 0;
  mutable Timing timing;  // of its instruction
};

// The line that a report should name: the innermost that is not a framework's or the standard library's.
Line locate(const interp::Machine& machine);
// The calls that lead to that line, and the line itself.
std::vector<Line> stack_of(const interp::Machine& machine);
// The innermost line on CPython's own stack that is neither a library's nor an installed package's; or an empty one.
Line calling_line();

inline bool is_tensor(const graph::Graph& graph, graph::ValueId id) {
  return !graph::is_constant(id) && graph.value(id).is_tensor;
}
std::string callee_name(const graph::Graph& graph, const graph::Statement& statement);

// The calls into Legato's Python that reports need; `_core/reports.pyi` describes them. None of them is called on a
// cache hit.
struct Hooks {
  PyObject* contexts = nullptr;
  PyObject* forbids_boundary = nullptr;
  PyObject* first_call = nullptr;
};

inline Hooks hooks;

// Whether a function on the stack has asked for a boundary to be an error.
bool forbids_boundary(const interp::Machine& machine);

// Of one segment.
struct Notes {
  // How often it came right after another segment, by that one's number.
  struct Way {
    uint64_t from;
    uint64_t count;
  };
  // One of its inputs was a result of another segment.
  struct Flow {
    graph::ValueId input;
    uint64_t from;
    graph::ValueId result;
    bool operator==(const Flow&) const = default;
  };
  // The sizes of the graph's inputs and then of its results, on one call.
  using Sizes = std::vector<std::vector<int64_t>>;

  Line start;
  Ref contexts;  // what the hook said when its recording began
  std::vector<Way> ways;
  std::vector<Flow> flows;
  std::vector<Sizes> samples;  // distinct ones, the recorded first
  uint64_t timed_replays = 0;
  double seconds = 0;

  uint64_t runs = 0;             // of its body
  Timing regions;                // all of them together; it has a sample from each run that was timed
  std::vector<Timing> left_ops;  // by statement, when replay has run it
};

// The segments of one call so far, and the tensors that they have handed on.
//
// It goes by address, since even a weak reference would change what a boundary may do with a tensor. An address that
// is used again was noted again, by the segment or the boundary that made the new tensor.
class SegmentPath {
 public:
  // Of a segment that has run all its statements for the `hits`th time.
  void replayed(uint64_t number, uint64_t hits, bool ends_call, const graph::Graph& graph, const Registers& registers,
                Notes& notes) {
    const bool samples = hits <= kAllSampled || std::has_single_bit(hits);
    if (samples || !ends_call || previous_ != 0) follow(number, samples, graph, registers, notes);
  }
  // `origins` are those of the recorder that has just finished `recording`.
  void recorded(uint64_t number, const record::Recording& recording, record::Origins& origins, Notes& notes);
  // The machine has run a boundary's instruction.
  void crossed(const interp::Machine& machine);

 private:
  static constexpr uint64_t kAllSampled = 8;

  struct Made {
    const void* address;
    uint64_t segment;  // zero for a boundary
    graph::ValueId result;
  };

  void follow(uint64_t number, bool samples, const graph::Graph& graph, const Registers& registers, Notes& notes);
  template <class Objects>
  void pass(uint64_t number, bool looks, const graph::Graph& graph, const Objects& objects, Notes& notes);
  void add(Made made);

  uint64_t previous_ = 0;
  SmallVector<Made, 16> made_;
};

}  // namespace legato::runtime
