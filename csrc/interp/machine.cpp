#include "interp/machine.h"

#include "adapter/arrays.h"
#include "base/helpers.h"
#include "base/limits.h"
#include "base/threads.h"
#include "bytecode/site.h"

namespace legato::interp {

using bytecode::Op;

namespace {

Ref bind_hidden(PyObject* callable, Args args, PyObject* keywords) {
  if (!PyFunction_Check(callable)) return {};
  const bytecode::Code& code = bytecode::code_of(PyFunction_GET_CODE(callable));
  Defaults defaults;
  return code.hidden && code.rejection.empty() ? bind(callable, code, args, keywords, defaults) : Ref();
}

// Such a call must not see the second reference that a proxy frame holds to each variable.
bool counts_references(PyObject* callable) {
  const PyMethodDef* method = PyCFunction_Check(callable) ? reinterpret_cast<PyCFunctionObject*>(callable)->m_ml
                              : Py_IS_TYPE(callable, &PyMethodDescr_Type)
                                  ? reinterpret_cast<PyMethodDescrObject*>(callable)->d_method
                                  : nullptr;
  const std::string_view name = method != nullptr ? method->ml_name : "";
  return name == "resize" || name == "getrefcount";
}

using Views = SmallVector<compat::FrameView, 16>;

void list_views(const Machine& machine, Views& views) {
  for (const Activation& activation : machine.stack()) {
    if (!activation.frame->code->hidden) views.push_back(activation.frame->view());
  }
}

// At the start of a bytecode the frame's stack is the same as CPython's, except inside a handler and at a call, which
// depends on the bytecodes before it. So CPython takes over at a bytecode that pushes a value, and one soon comes.
bool is_resumable(const Frame& frame) {
  const bytecode::Code& code = *frame.code;
  const bytecode::Instruction& next = frame.instruction();
  const bool pushes =
      next.op == Op::kLoad || next.op == Op::kLoadRaw || next.op == Op::kConstant || next.op == Op::kCopy;
  return pushes && !code.hidden && !code.is_generator && frame.state.next > 0 &&
         code.instructions[frame.state.next - 1].offset != next.offset &&
         frame.slots[bytecode::kHandledSlot] == nullptr && frame.slots[bytecode::kNamespaceSlot] == nullptr &&
         compat::can_resume(frame.function(), code.object, next.offset);
}

void store(Activation& activation, int slot, Ref value) {
  if (activation.unread != nullptr) activation.unread[slot] = kStored;
  Py_XDECREF(std::exchange(activation.frame->slots[slot], value.release()));
}

// A traceback's frame is a snapshot. It gets the variables only once the exception leaves the frame: until then a
// handler may still delete them, to free their memory.
Ref with_entry(Ref exception, Frame& frame, bool is_new, bool leaves) {
  compat::FrameView view = frame.view();
  if (!leaves) view.locals = nullptr;
  if (!is_new) {
    const Ref first = Ref::steal(leaves ? PyException_GetTraceback(exception.get()) : nullptr);
    const auto* entry = reinterpret_cast<PyTracebackObject*>(first.get());
    if (entry == nullptr || first.get() == Py_None ||
        Ref::steal(as_object(PyFrame_GetCode(entry->tb_frame))).get() != as_object(view.code))
      return exception;
    view.offset = entry->tb_lasti;
    PyException_SetTraceback(exception.get(), entry->tb_next != nullptr ? as_object(entry->tb_next) : Py_None);
  }
  restore_error(std::move(exception));
  compat::add_traceback(view);
  return take_error();
}

// PEP 479: a StopIteration must not leave a generator.
Ref without_stop_iteration(Ref exception) {
  if (PyErr_GivenExceptionMatches(exception.get(), PyExc_StopIteration) == 0) return exception;
  Ref error = checked(PyObject_CallFunction(PyExc_RuntimeError, "s", "generator raised StopIteration"));
  PyException_SetCause(error.get(), Py_NewRef(exception.get()));
  PyException_SetContext(error.get(), exception.release());
  return error;
}

}  // namespace

Ref Observer::call(PyObject* callable, Args args, PyObject* keywords) {
  if (Ref frame = machine_.depth() < limits.inline_depth ? bind_hidden(callable, args, keywords) : Ref()) {
    machine_.push(std::move(frame));
    return {};
  }
  Views views;
  list_views(machine_, views);
  if (counts_references(callable)) {
    for (compat::FrameView& view : views) view.locals = nullptr;
  }
  Ref result;
  {
    const compat::ProxyFrames proxies(views, machine_.handled());
    if (compat::recursion_room() < 0) throw_error(PyExc_RecursionError, "maximum recursion depth exceeded");
    const size_t named = keywords != nullptr ? PyTuple_GET_SIZE(keywords) : 0;
    const bool is_on_stack = args.size() == 2 && args.data() + 2 == machine_.top().end();
    if (!is_on_stack || !adapter::arrays.compute_into_temporary(callable, args, adapter::kBothOperands, result))
      result = Ref::steal(PyObject_Vectorcall(callable, args.data(), args.size() - named, keywords));
  }
  return checked(result.release());
}

void Observer::looped() { poll(); }

void chain(PyObject* exception, PyObject* context) {
  if (context == nullptr || context == Py_None || context == exception) return;
  constexpr int kLongestChain = 10000;  // an existing cycle need not pass through `exception`
  Ref link = Ref::borrow(context);
  for (int i = 0; link && i < kLongestChain; ++i) {
    Ref next = Ref::steal(PyException_GetContext(link.get()));
    if (next.get() == exception) {
      PyException_SetContext(link.get(), nullptr);
      break;
    }
    link = std::move(next);
  }
  PyException_SetContext(exception, Py_NewRef(context));
}

Ref call_hidden(PyObject* function, Args args) {
  Ref frame = bind_hidden(function, args, nullptr);
  if (!frame) return call(function, args);
  require_stack();
  Machine machine;
  Observer plain(machine);
  machine.push(std::move(frame));
  machine.run(plain);
  return std::move(machine.result);
}

void Machine::resume(PyObject* generator, PyObject* value, bool throwing) {
  push(Ref::borrow(generator));
  Frame& frame = as_frame(generator);
  frame.state.status = Status::kRunning;
  if (throwing) {
    thrown_ = Ref::borrow(value);
  } else {
    frame.push(Py_NewRef(value));
    ++frame.state.next;
  }
}

void Machine::pop_to(size_t depth) {
  while (stack_.size() > depth) {
    Frame* frame = stack_.back().frame;
    stack_.pop_back();
    Py_DECREF(frame);
  }
}

uint64_t Machine::site(size_t last) {
  const auto site_of = [](const Activation& at) {
    return bytecode::site_of(at.path, *at.frame->code, at.frame->state.next);
  };
  size_t known = last;
  while (known > 0 && stack_[known].path == 0) --known;
  for (size_t i = known + 1; i <= last; ++i) stack_[i].path = site_of(stack_[i - 1]);
  return site_of(stack_[last]);
}

Frame* Machine::visible_frame(size_t skipped) const {
  for (size_t i = stack_.size(); i-- > 0;) {
    if (!stack_[i].frame->code->hidden && skipped-- == 0) return stack_[i].frame;
  }
  return nullptr;
}

PyObject* Machine::handled() const {
  for (size_t i = stack_.size(); i-- > 0;) {
    if (PyObject* exception = stack_[i].frame->slots[bytecode::kHandledSlot]) return exception;
  }
  return nullptr;
}

void Machine::run(Observer& observer, size_t until_depth) {
  while (stack_.size() > until_depth) advance(observer, until_depth);
}

void Machine::finish_in_cpython(size_t until_depth) {
  Observer plain(*this);
  while (stack_.size() > until_depth) {
    if (!thrown_ && is_resumable(top()) && !is_stack_low()) {
      resume_top_in_cpython();
    } else {
      step(plain);
    }
  }
}

void Machine::resume_top_in_cpython() {
  const Ref held = Ref::borrow(&top());
  Frame& frame = as_frame(held.get());
  pop_to(stack_.size() - 1);
  Views views;
  list_views(*this, views);
  Ref value;
  {
    const compat::ProxyFrames proxies(views, handled());
    const std::span slots(frame.slots + bytecode::kFirstLocal, frame.end());
    value = Ref::steal(compat::resume_in_cpython(frame.function(), frame.instruction().offset, slots));
  }
  if (value) {
    deliver(std::move(value));
  } else {
    interrupt();
  }
}

void Machine::step(Observer& observer) { advance(observer, SIZE_MAX); }

void Machine::advance(Observer& observer, size_t until_depth) {
  if (!thrown_) {
    try {
      do {
        execute(observer);
      } while (stack_.size() > until_depth && !thrown_);
      if (!thrown_) return;
    } catch (const PythonError&) {
      Ref exception = take_error();
      const bool is_new = top().instruction().op != Op::kReraise;
      if (is_new) observer.raised(exception.get());
      unwind(std::move(exception), is_new);
      return;
    }
  }
  chain(thrown_.get(), top().slots[bytecode::kHandledSlot]);
  unwind(std::move(thrown_), true);
}

void Machine::interrupt() { unwind(take_error(), true); }

[[gnu::always_inline]] inline void Machine::execute(Observer& observer) {
  if (observer.attentive) observer.attend();
  if (top().instruction().loop_end != 0) observer.starts_turn();
  Activation& activation = stack_.back();
  if (!activation.entered) observer.enter(activation);
  Frame& frame = *activation.frame;
  const bytecode::Instruction& instruction = frame.instruction();
  const int number = instruction.number;
  PyObject** const end = frame.end();
  switch (instruction.op) {
    case Op::kConstant:
      frame.push(Py_XNewRef(instruction.object));
      break;
    case Op::kLoad:
    case Op::kLoadRaw:
      if (activation.unread != nullptr && activation.unread[number] == kUnread) observer.read(activation, number);
      if (frame.slots[number] == nullptr && instruction.op == Op::kLoad) {
        return call(observer, LEGATO_HELPER("raise_unbound"), {&instruction.object, 1}, nullptr, 0);
      }
      frame.push(Py_XNewRef(frame.slots[number]));
      break;
    case Op::kStore:
      store(activation, number, frame.pop());
      break;
    case Op::kPop:
      frame.pop();
      break;
    case Op::kCopy:
      frame.push(Py_XNewRef(end[-number]));
      break;
    case Op::kSwap:
      std::swap(end[-1], end[-number]);
      break;
    case Op::kSpread: {
      LEGATO_ASSERT(PyTuple_Check(end[-1]) && Py_SIZE(end[-1]) == number);
      const Ref tuple = frame.pop();
      for (int i = number; i-- > 0;) frame.push(Py_NewRef(PyTuple_GET_ITEM(tuple.get(), i)));
      break;
    }
    case Op::kUnpack: {
      if (PyTuple_CheckExact(end[-1]) && Py_SIZE(end[-1]) == number) break;
      const Ref count = integer(number);
      PyObject* const args[] = {end[-1], count.get()};
      return call(observer, instruction.object, args, nullptr, 1);
    }
    case Op::kTruth:
      if (PyBool_Check(end[-1])) break;
      [[fallthrough]];
    case Op::kInvoke:
    case Op::kReraise:
      return call(observer, instruction.object, {end - number, end}, nullptr, number);
    case Op::kCall: {
      PyObject** first = end - number;
      if (first[0] == nullptr) return call(observer, first[1], {first + 2, end}, instruction.object, number);
      const bool has_self = number < 2 || first[1] != nullptr;
      return call(observer, first[0], {first + (has_self ? 1 : 2), end}, instruction.object, number);
    }
    case Op::kJump:
      return jump(observer, number);
    case Op::kJumpIf:
    case Op::kJumpUnless: {
      const bool same = frame.pop().get() == instruction.object;
      if (same == (instruction.op == Op::kJumpIf)) return jump(observer, number);
      break;
    }
    case Op::kReturn: {
      const bool generator = frame.code->is_generator;
      const bool interjected = frame.function() == LEGATO_HELPER("drop_generator");
      if (stack_.size() == 1) {
        // What dies with the last frame's variables may leave the observer with more to do.
        for (int slot = bytecode::kFirstLocal; slot < frame.code->stack_start; ++slot) store(activation, slot, {});
        if (observer.has_more_to_run()) return;
      }
      Ref value = frame.pop();
      finish_frame(value);
      if (interjected) return;
      return deliver(generator ? Ref::borrow(done()) : std::move(value));
    }
    case Op::kYield:
    case Op::kSuspend: {
      const bool yields = instruction.op == Op::kYield;
      Ref value = yields ? frame.pop() : Ref::borrow(&frame);
      frame.state.status = yields ? Status::kSuspended : Status::kCreated;
      pop_to(stack_.size() - 1);
      return deliver(std::move(value));
    }
  }
  ++frame.state.next;
}

[[gnu::always_inline]] inline void Machine::call(Observer& observer, PyObject* callable, Args args, PyObject* keywords,
                                                 int operands) {
  Frame& frame = top();
  Ref value = observer.call(callable, args, keywords);
  for (int i = 0; i < operands; ++i) frame.pop();
  if (!value) return;
  frame.push(value.release());
  ++frame.state.next;
}

void Machine::jump(Observer& observer, int32_t target) {
  const bool backward = target <= std::exchange(top().state.next, target);
  if (backward) observer.looped();
}

void Machine::deliver(Ref value) {
  if (stack_.empty()) {
    result = std::move(value);
    return;
  }
  store(stack_.back(), top().state.top++, std::move(value));
  ++top().state.next;
}

// Empties the top frame and pops it. A generator keeps `value`.
void Machine::finish_frame(Ref value) {
  Activation& activation = stack_.back();
  Frame& frame = *activation.frame;
  frame.state.status = Status::kFinished;
  // In CPython's order, which finalizers can tell.
  while (frame.state.top > frame.code->stack_start) store(activation, --frame.state.top, {});
  for (int slot = bytecode::kHandledSlot; slot < frame.state.top; ++slot) store(activation, slot, {});
  if (frame.code->is_generator) frame.slots[bytecode::kReturnedSlot] = value.release();
  pop_to(stack_.size() - 1);
}

void Machine::unwind(Ref exception, bool add_entry) {
  for (; !stack_.empty(); add_entry = true) {
    Activation& activation = stack_.back();
    Frame& frame = *activation.frame;
    const int32_t index = frame.instruction().handler;
    if (!frame.code->hidden)
      exception = with_entry(std::move(exception), frame, add_entry, index == bytecode::kNoHandler);
    if (index != bytecode::kNoHandler) {
      const bytecode::Handler& handler = frame.code->handlers[index];
      if (handler.depth != bytecode::Handler::kKeepStack) {
        while (frame.state.top > frame.code->stack_start + handler.depth) store(activation, --frame.state.top, {});
      }
      if (handler.pushes_offset) deliver(integer(0));
      deliver(std::move(exception));
      frame.state.next = handler.target;
      return;
    }
    if (frame.code->is_generator) exception = without_stop_iteration(std::move(exception));
    finish_frame({});
  }
  throw_error(std::move(exception));
}

}  // namespace legato::interp
