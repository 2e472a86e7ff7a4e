// The internal instruction set, which every CPython version's bytecode is lowered to.
//
// It only moves values and jumps. Whatever looks inside an object is a call, so the recorder has one thing to follow.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/object.h"

namespace legato::bytecode {

// A frame's slots: these, then the locals in CPython's order, then the stack.
enum Slot : uint8_t {
  kCodeSlot,
  kFunctionSlot,
  kHandledSlot,    // the exception that this frame is handling
  kNamespaceSlot,  // a class body's namespace, or what `locals()` returned
  kReturnedSlot,   // what a finished generator returned
  kFirstLocal,
};

enum class Op : uint8_t {
  kConstant,    // pushes `object`, which may be null
  kLoad,        // pushes slot `number`; if that is empty, raises UnboundLocalError for the name in `object`
  kLoadRaw,     // pushes slot `number`, even if it is null
  kStore,       // pops into slot `number`
  kPop,         //
  kCopy,        // pushes the `number`th value from the top, counting from one
  kSwap,        // swaps the top with the `number`th
  kSpread,      // replaces a tuple by its items, the first on top
  kInvoke,      // replaces the top `number` values by object(*values)
  kTruth,       // as kInvoke with one value, unless that is a bool already
  kUnpack,      // replaces the top by object(top, number), unless it is a tuple of that length already
  kReraise,     // as kInvoke with one value, but the exception gets no new context or traceback entry
  kCall,        // the top `number` values, nulls aside, are a callable and its arguments; `object` names the last ones
  kJump,        // to instruction `number`
  kJumpIf,      // pops, and jumps if the value is `object`: True, False, None or `done()`
  kJumpUnless,  //
  kReturn,      //
  kYield,       // suspends a generator; the value that is sent replaces the one that was yielded
  kSuspend,     // returns the frame itself, as a generator that has not started; then as kYield
};

inline constexpr int32_t kNoHandler = -1;

struct Instruction {
  Op op;
  int32_t number = 0;
  PyObject* object = nullptr;  // owned by the code object, the helpers or `Code::owned`
  int32_t offset = 0;          // of the bytecode that this came from, in bytes
  int32_t handler = kNoHandler;
  int32_t loop_end = 0;  // if the turns of a loop start here, the last instruction of that loop; else zero
};

struct Handler {
  static constexpr int32_t kKeepStack = -1;

  int32_t target;
  int32_t depth;       // of the stack, below the exception
  bool pushes_offset;  // CPython's `lasti` lies below the exception
};

class Flow;

struct Code {
  PyCodeObject* object = nullptr;  // which owns this
  std::string rejection;           // why CPython has to run it; empty if it was decoded
  std::vector<Instruction> instructions;
  std::vector<Handler> handlers;
  std::vector<Ref> owned;
  Ref names;  // of the locals, cells and free variables
  int32_t stack_start = 0;
  int32_t slot_count = 0;
  int32_t class_cell = -1;     // the slot of the free variable `__class__`
  bool first_is_cell = false;  // the first parameter lives in a cell
  bool is_generator = false;
  bool hidden = false;                       // Legato's own Python: trusted, and absent from tracebacks
  mutable bool is_handed_over = false;       // one of its generators has been: see `interp/handover.h`
  mutable std::optional<bool> is_users;      // what `record::is_users` has found
  mutable std::shared_ptr<const Flow> flow;  // see `flow_of`

  int line_at(int32_t instruction) const { return PyCode_Addr2Line(object, instructions[instruction].offset); }
};

// False on a Python for which there is no decoder.
bool has_decoder();

// Decoded once, and kept for as long as the code object lives.
const Code& code_of(PyObject* code);

// Code from files under this folder is hidden.
void set_hidden_folder(PyObject* folder);

}  // namespace legato::bytecode
