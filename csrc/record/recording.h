// What a recording leaves behind, and what it is told of earlier ones.
#pragma once

#include <functional>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "graph/graph.h"
#include "guard/step.h"
#include "interp/machine.h"

namespace legato::record {

// One step of an exit: it makes an object, carries out an effect or writes to a frame.
struct Action {
  // An operand that is `kNoValue` arrives as null.
  Ref (*run)(Args operands, uint64_t word);
  uint64_t word = 0;
  graph::ValueId result = graph::kNoValue;
  std::vector<graph::ValueId> operands;
  bool is_effect = false;
};

struct Exit {
  std::vector<Action> actions;
  size_t kept_frames = 0;  // of those at the entry
  std::vector<graph::ValueId> pushed_frames;
  graph::ValueId returned = graph::kNoValue;  // if no frame is left
};

// A call into a framework, and where a catch-up finds its answer.
struct Query {
  const void* callee;
  uint32_t statements_before;
  graph::ValueId value = graph::kNoValue;
  Ref constant;         // if the answer was checked or guarded whole
  int given_back = -1;  // the argument, a list, that was the answer
};

// Where the Python frame on top stood when a statement was made: an op's warnings name it.
struct Location {
  Ref function;  // a weak reference; null if there was no such frame
  Ref code;
  int offset = 0;
  int temporary = -1;  // a bit for each operand of an operator that no variable held; or -1 for none
  Ref users_code;      // the code and offset of `users_frame`, for reports
  int users_offset = 0;
};

// When a segment has read a part of an outside object.
struct Read {
  uint32_t statements_before = 0;
  uint64_t site = 0;
};

// An outside container whose items C code has read directly.
struct WholeRead {
  guard::Source container;
  uint32_t statements_before;  // the first time
  Read last;
};

// The part of a recording that lies in one call of a module.
struct ModuleCall {
  struct Range {
    bool contains(size_t index) const { return first <= index && index < last; }

    size_t first = 0;
    size_t last = 0;
  };

  const void* module = nullptr;
  Range steps;
  Range statements;
};

struct Recording {
  // Others could run while it has writes that they should see.
  bool holds_writes_back() const { return has_shared_writes && lets_others_run; }
  bool is_transaction() const { return holds_writes_back() && can_be_dropped; }

  guard::Steps steps;
  std::vector<uint64_t> step_sites;    // the instruction that needed each step
  std::vector<guard::Source> sources;  // of the graph's inputs
  std::vector<const void*> addresses;  // of those inputs in the latest run; they may have died since
  std::vector<Ref> examples;           // those inputs as recorded: plain data, a handle's type, or else null
  graph::Graph graph;
  std::vector<uint64_t> sites;  // the instruction that made each statement
  std::vector<Location> locations;
  std::unordered_set<uint32_t> may_turn_dynamic;  // checks after whose failure a new recording is more general
  std::vector<Query> journal;
  Exit exit;
  std::vector<ModuleCall> module_calls;  // of large modules, and of those that it ends or begins in
  bool ends_apart = false;               // at a `Stop::Kind::kApart`
  bool has_tensor_work = false;
  uint32_t operations = 0;        // of the program's Python, which a replay saves
  uint32_t frames_before_op = 0;  // how many of the entry's frames had not returned by the first op
  int64_t op_nanoseconds = 0;     // that the ops took

  // For replays beside other threads; see `record/ordering.h`.
  std::vector<uint64_t> paths;   // for each step: a hash of the way there, which is the same in every recording
  std::vector<Read> last_reads;  // for each step
  std::vector<WholeRead> whole_reads;
  std::vector<graph::ValueId> private_inputs;  // written, and taken to be out of any other thread's reach
  bool has_shared_writes = false;              // an effect changes some other outside object
  bool lets_others_run = false;                // a statement may release the GIL or run Python
  bool can_be_dropped = true;                  // its ops may run twice, and its shared writes may wait for them

  // For telling whether objects would die in the middle; see `record/dying.h`.
  std::vector<graph::ValueId> removed;       // inputs that the effects take out of containers that were read whole
  std::vector<graph::ValueId> dying;         // inputs whose death is where the segment ends
  graph::ValueId emptied = graph::kNoValue;  // a container whose loss of items is where it ends
  size_t dead_bytes = 0;                     // of the outside tensors that the program had let go of by then
};

// Ends a recording before the current instruction.
struct Stop {
  enum class Kind : uint8_t {
    kBoundary,  // the instruction cannot be recorded
    kQuiet,     // likewise, but only as the consequence of a boundary that was reported already
    kApart,     // the instruction is a call that is better made between two segments; no boundary
    kCut,       // the next segment starts with this instruction
    kSetUp,     // the instruction does something once, such as an import, after which it can be recorded
    kRaised,    // its op raised
    kUnwinds,   // it raised, and the frames must be unwound with no recorder; no boundary
    kLimit,     // the recording has passed a limit, and no more are to be made
    kSpoiled,   // something ran unseen, so the recording is worthless
  };

  // To be run plainly, before the next segment.
  bool leaves_an_instruction() const { return kind != Kind::kCut && kind != Kind::kSpoiled; }

  Kind kind = Kind::kBoundary;
  std::string reason;
  std::string hint;
  Ref outcome;                      // the instruction's call has been made: its result, or the exception that it raised
  bool is_joint = false;            // for kCut: this segment and the next may be stitched into one
  bool allows_switch = true;        // eager could let another thread run here
  bool sees_only_operands = false;  // the instruction cannot look any further, as a tensor's `item` cannot
  Ref unit_method;                  // for kApart: a weak reference to the `__call__` of a unit, or null
  bool only_raises = false;         // for kSetUp: an assertion has failed, and CPython is to finish its frame
  uint64_t fork = 0;                // for a joint: the site of the instruction before, if that read a tensor's value
};

// A recording has come to the head of a loop.
struct Turn {
  uint64_t count;  // how often it has
  bool is_split;   // this is the first time by a jump back, and the recording began inside the loop
};

// What a program's recordings have learnt of the modules that it calls; see `record/modules.h`. No module or class is
// kept alive, and an address that is used again can only make a call slower.
struct Modules {
  struct Module {
    const void* type = nullptr;
    uint32_t ops = 0;    // of the call that was recorded last
    uint32_t waste = 0;  // a score for its needless recordings
    bool is_large = false;
    bool is_unit = false;
    std::unordered_map<uint64_t, uint64_t> starts;  // by the site of a call: where the latest recording of it began
  };

  std::unordered_map<const void*, Module> by_address;
  std::unordered_map<uint64_t, const void*> interrupted;  // by site: the calls in which a segment has ended
  std::unordered_set<const void*> large_types;
  bool is_root = false;  // the program is itself the call of a module
  bool has_units = false;
  // Of the recordings that began outside every module.
  uint32_t recordings = 0;
  uint32_t repeats = 0;  // those that followed a miss
  uint64_t own_ops = 0;  // that lay in no large module
  // CPython runs the program, but for its large modules.
  bool are_all_that_is_compiled = false;
};

// What all the recordings of one program have learnt, by the site of an instruction.
struct Marks {
  std::unordered_map<uint64_t, Stop> stops;
  std::unordered_set<uint64_t> rolled_loops;
  std::unordered_set<uint64_t> long_loops;                 // those of them whose turns may share a segment
  std::function<bool(interp::Machine&, Turn)> takes_loop;  // whether compiled code goes on from here; or empty
  std::unordered_set<uint64_t> forked_frames;              // by callers and code
  std::unordered_set<uint64_t> fresh_reads;                // what these read must not be read ahead of an op
  Modules modules;
  bool is_concurrent = false;  // other threads or signal handlers have run beside the program
  bool is_contended = false;   // they have got in a transaction's way, so there are to be no more
};

// What the recordings at one position have learnt.
struct History {
  // Notes a number or a string, and says if another has ever been seen under the same key.
  bool varies(uint64_t key, PyObject* scalar);
  bool varies(uint64_t key, uint64_t word);

  std::unordered_map<uint64_t, uint64_t> values;
  std::unordered_set<uint64_t> splits;
  uint32_t turned = 0;                          // how many values have been seen to vary
  bool is_joint = false;                        // the segment before this position ends at a joint
  bool allows_switch = true;                    // as the `Stop` of the segment before says
  bool shares_all = false;                      // an object that was private in one call was not in another
  std::unordered_set<Py_ssize_t> marked_sizes;  // any size that equals one of these is dynamic
};

enum class Dynamic : uint8_t { kWhenChanged, kAlways, kNever };

// The answers that a replay got before it failed.
struct Journal {
  struct Answer {
    const void* callee;
    Ref value;
    std::vector<graph::TensorType> tensors;  // of the tensors in it, which may be placeholders
    bool raised = false;
    int given_back = -1;
    bool is_due = false;  // the replay was left before this call, which has yet to be made
  };

  bool is_spent() const { return next == answers.size(); }

  std::vector<Answer> answers;
  size_t next = 0;
  // By path, what the replay had read, if others may have changed it since. The catch-up reads that instead.
  std::unordered_map<uint64_t, Ref> readings;
};

}  // namespace legato::record
