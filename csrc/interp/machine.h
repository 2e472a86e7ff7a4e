// The interpreter: a stack of frames, and the instructions that move them on.
#pragma once

#include "base/small_vector.h"
#include "interp/frame.h"

namespace legato::interp {

class Machine;

// What has become of the value that a slot held when an observer began to watch it.
enum SlotState : uint8_t { kStored, kUnread, kRead };

// A frame on a machine's stack.
struct Activation {
  Frame* frame;     // owned
  uint8_t* unread;  // a `SlotState` for each slot; the observer is told before an unread one is read. Or null
  bool entered;     // the observer has seen the frame's stack
  uint64_t path;    // a hash of the callers' positions; zero until `Machine::site` needs it
};

// Carries out a machine's calls. This base just makes them, under proxy frames; the recorder follows them.
// Whatever else an observer throws passes through the machine and leaves the instruction undone.
class Observer : NonCopyable {
 public:
  explicit Observer(Machine& machine) : machine_(machine) {}
  virtual ~Observer() = default;

  // The result; or null, after pushing a frame whose outcome will be the call's.
  virtual Ref call(PyObject* callable, Args args, PyObject* keywords);
  virtual void read(Activation&, int /*slot*/) {}
  virtual void enter(Activation&) {}
  // Before the first instruction of each turn of a loop.
  virtual void starts_turn() {}
  // After a jump back.
  virtual void looped();
  // A call has raised this exception, which is new to the machine.
  virtual void raised(PyObject* /*exception*/) {}
  // Before each instruction, while `attentive` is set.
  // It may push a frame of the helper `drop_generator`, whose return leaves the frame below as it was.
  virtual void attend() {}
  virtual bool has_more_to_run() const { return false; }

  bool attentive = false;

 protected:
  Machine& machine_;
};

class Machine : NonCopyable {
 public:
  ~Machine() { pop_to(0); }

  void push(Ref frame) {
    stack_.push_back({&as_frame(frame.get()), nullptr, true, 0});
    frame.release();
  }
  // Pushes a suspended generator, which gets `value` as the result of its `yield`, or as an exception raised there.
  // The call's outcome is what it yields, or `done()`.
  void resume(PyObject* generator, PyObject* value, bool throwing);
  void pop_to(size_t depth);

  size_t depth() const { return stack_.size(); }
  std::span<Activation> stack() const { return {stack_.data(), stack_.size()}; }
  // As the roots of guards.
  void list_frames(SmallVector<PyObject*, 8>& frames) const {
    for (const Activation& activation : stack_) frames.push_back(as_object(activation.frame));
  }
  Frame& top() const { return *stack_.back().frame; }
  // The innermost frame that is not hidden, after passing over `skipped` of those; or null.
  Frame* visible_frame(size_t skipped = 0) const;
  // A hash of the whole stack's position, or of its frames up to this one.
  uint64_t site() { return site(depth() - 1); }
  uint64_t site(size_t last);
  // The exception that the innermost handler holds, or null.
  PyObject* handled() const;

  // Both throw PythonError when an exception leaves the last frame.
  void step(Observer& observer);
  void run(Observer& observer, size_t until_depth = 0);
  // As `run` with no recorder, but CPython takes over each frame as soon as it can.
  void finish_in_cpython(size_t until_depth);
  // Raises the current error at the top frame's next instruction.
  void interrupt();

  // What the last frame returned or yielded.
  Ref result;

 private:
  // At least one instruction, and at most until the next exception has found its handler.
  void advance(Observer& observer, size_t until_depth);
  void execute(Observer& observer);
  void call(Observer& observer, PyObject* callable, Args args, PyObject* keywords, int operands);
  void jump(Observer& observer, int32_t target);
  void resume_top_in_cpython();
  void deliver(Ref value);
  void finish_frame(Ref value);
  void unwind(Ref exception, bool add_entry);

  SmallVector<Activation, 8> stack_;
  Ref thrown_;  // into the generator that `resume` has just pushed
};

// Makes `context` the `__context__` of `exception`, as raising it inside a handler does.
void chain(PyObject* exception, PyObject* context);

// Runs one of Legato's own Python functions so that it leaves no trace in a traceback.
Ref call_hidden(PyObject* function, Args args);

}  // namespace legato::interp
