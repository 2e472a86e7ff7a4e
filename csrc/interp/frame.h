// Frames are plain data in a Python object, so that guards can read them and a segment's exit can write them.
// A generator is a frame of another type.
#pragma once

#include <cstddef>

#include "bytecode/code.h"
#include "compat/frames.h"

namespace legato::interp {

enum class Status : uint8_t { kRunning, kCreated, kSuspended, kFinished };

// One word, which is guarded and written whole.
struct alignas(8) State {
  int32_t next = 0;  // the instruction that runs next, or that is waiting for a callee or a `send`
  uint16_t top = 0;  // the first free slot
  Status status = Status::kRunning;
  uint8_t unused = 0;
};

struct Frame {
  PyVarObject base;
  const bytecode::Code* code;
  PyObject* weak_references;
  State state;
  PyObject* slots[1];  // null from `state.top` on

  static constexpr Py_ssize_t offset_of(int slot) { return offsetof(Frame, slots) + slot * sizeof(PyObject*); }

  PyObject* function() const { return slots[bytecode::kFunctionSlot]; }
  const bytecode::Instruction& instruction() const { return code->instructions[state.next]; }
  PyObject** end() { return slots + state.top; }
  void push(PyObject* owned) { slots[state.top++] = owned; }
  Ref pop() { return Ref::steal(std::exchange(slots[--state.top], nullptr)); }
  compat::FrameView view();
};

inline Frame& as_frame(PyObject* object) { return *reinterpret_cast<Frame*>(object); }

extern PyTypeObject frame_type;
extern PyTypeObject generator_type;
void prepare_frame_types();
inline bool is_generator(PyObject* object) { return Py_IS_TYPE(object, &generator_type); }

// With no locals yet.
Ref new_frame(PyObject* function, const bytecode::Code& code);

// Where `bind` finds a function's defaults. The recorder overrides this, to guard them.
class Defaults {
 public:
  virtual ~Defaults() = default;
  // A tuple or null; a value or null.
  virtual Ref positional(PyObject* function);
  virtual Ref keyword(PyObject* function, PyObject* name);
};

// A frame with its parameters filled in, or null if the arguments do not fit: the real call then raises the error.
Ref bind(PyObject* function, const bytecode::Code& code, Args args, PyObject* keywords, Defaults& defaults);

}  // namespace legato::interp
