// A loop that has been compiled for the forms of the objects at its entry.
#pragma once

#include <deque>
#include <list>
#include <unordered_map>
#include <unordered_set>

#include "bytecode/code.h"
#include "codegen/executable.h"
#include "loops/objects.h"

namespace legato::loops {

struct Frame {
  const bytecode::Instruction& instruction() const { return code->instructions[next]; }

  const bytecode::Code* code;
  int32_t next;
  uint64_t callers;                 // the site of the call, as the machine hashes it
  std::vector<const Value*> slots;  // up to the top of the stack
};

// A state from which the machine can go on. Its first frame is the loop's own, and the others are inlined calls.
struct Snapshot {
  std::vector<Frame> frames;
  int32_t kept = codegen::kNone;  // the list of its registers, once an exit needs it
  int32_t redo = codegen::kNone;  // its exit for `Why::kRedo`
};

enum class Why : uint8_t {
  kEnds,         // the loop is over
  kPoll,         // a signal has come, or another thread asks for the GIL
  kRedo,         // a check has failed, as it does before an error or a warning
  kTooSpecial,   // likewise, but the code for the site can be made more general
  kUnprofiled,   // the result of a call has not been seen yet
  kOtherItem,    // an item of a sequence is not of an expected form; the run holds it
  kOtherResult,  // likewise for a call that leaves no trace, unless that has raised
  kAfterCall,    // a call has been made, and the run holds its outcome
  kTooLarge,     // an array is large enough for a region
  kUnsupported,  //
};

// No effect has happened between the snapshot and the exit, but for the call of `kAfterCall`.
struct SideExit {
  const Snapshot* snapshot;
  Why why;
  uint64_t site = 0;
  std::string reason;  // for `kUnsupported`
};

// What the runs of a function's loops have shown, by site.
struct Profile {
  void note(uint64_t site, PyObject* result);
  void note_item(uint64_t site, PyObject* item);

  std::unordered_map<uint64_t, std::optional<Pattern>> results;  // empty where there is no pattern for one
  std::unordered_map<uint64_t, std::vector<Pattern>> items;      // none if they have too many forms
  std::unordered_set<uint64_t> general;                          // where `kTooSpecial` was taken
};

// What must hold when a loop is entered, and what it reads then.
struct Entry {
  struct Input {
    guard::Source source;
    Pattern pattern;
    int32_t slot;
  };

  guard::Steps steps;  // their one root is the loop's frame
  std::vector<Input> inputs;
  std::vector<std::pair<guard::Source, Py_ssize_t>> iterators;  // with the references that show nobody else has one
  std::vector<int32_t> stored;                                  // slots whose objects are let go of late
  unsigned flags = 0;                                           // of the `ErrorState`
  int32_t may_raise_slot = 0;
};

// A call that the loop leaves to Python's C API.
struct CallSite {
  std::vector<const Value*> operands;  // the callable comes first
  PyObject* keywords = nullptr;
  const Snapshot* snapshot = nullptr;
  Pattern result;
  size_t owners = 0;  // how many buffers are in use there
};

struct InnerLoopSite {
  adapter::InnerLoop loop;
  int sizes;
  int strides;
  int operands;
  int errors;         // of <cfenv>: the flags that make it fail
  bool shows_errors;  // its result is one float of 8 bytes, which any error leaves not finite
  unsigned numbers;   // a bit for each operand that lies among the arguments themselves
};

struct Compiled : NonCopyable {
  Entry entry;
  std::vector<SideExit> exits;
  std::optional<codegen::Executable> executable;
  bool uses_arrays = false;
  bool calls_kernels = false;  // for products or for costly functions of arrays
  bool is_straight = true;     // it has no branch on data, no loop inside it, and no call through the API

  // What the exits and the code point to.
  std::deque<Value> values;
  std::list<Snapshot> snapshots;
  std::list<CallSite> calls;
  std::list<InnerLoopSite> inner_loops;
};

}  // namespace legato::loops
