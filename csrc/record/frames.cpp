#include "record/frames.h"

#include "base/helpers.h"

namespace legato::record {

using interp::Frame;

guard::Step slot_step(const Frame& frame, Source source, int index) {
  guard::Step step{.load = guard::Load::kField, .from = source, .word = Frame::offset_of(index)};
  if (index >= frame.code->stack_start) {
    step.label = "<temporary>";
  } else {
    step.name = index >= bytecode::kFirstLocal     ? items_of(frame.code->names.get())[index - bytecode::kFirstLocal]
                : index == bytecode::kFunctionSlot ? frame.code->object->co_name
                                                   : nullptr;
  }
  return step;
}

Frames::Frames(interp::Machine& machine, Trace& trace, bool at_joint)
    : machine_(machine), trace_(trace), roots_(machine.depth()), at_joint_(at_joint) {
  Py_ssize_t depth = 0;
  for (interp::Activation& activation : machine.stack()) {
    const Source source = trace.guards.load({.load = guard::Load::kRoot, .word = depth++});
    trace.origins.track(as_object(activation.frame), {source});
    activation.unread = add(*activation.frame, source).unread.data();
    activation.entered = false;
  }
}

// No token stays in a frame, where it would be a second 1 or a second `np.True_`.
Frames::~Frames() {
  const auto restore = [&](PyObject*& slot) {
    if (slot != nullptr && trace_.origins.real(slot) != slot) Py_SETREF(slot, Py_NewRef(trace_.origins.real(slot)));
  };
  for (interp::Activation& activation : machine_.stack()) {
    activation.unread = nullptr;
    activation.entered = true;
    for (int i = 0; i < activation.frame->state.top; ++i) restore(activation.frame->slots[i]);
  }
  if (machine_.result) machine_.result = Ref::borrow(trace_.origins.real(machine_.result.get()));
}

OutsideFrame& Frames::add(Frame& frame, Source source) {
  const auto count = static_cast<size_t>(frame.code->slot_count);
  OutsideFrame& added = outside_.emplace_back(
      OutsideFrame{&frame, source, frame.state, std::vector<uint8_t>(count), std::vector<PyObject*>(count)});
  for (int i = 0; i < frame.state.top; ++i) {
    added.unread[i] = interp::kUnread;
    added.read[i] = done();
    if (frame.slots[i] != nullptr && i != bytecode::kNamespaceSlot) trace_.origins.hold(frame.slots[i]);
  }
  // Held objects are released in order, and CPython releases the namespace after the variables.
  if (PyObject* names = frame.slots[bytecode::kNamespaceSlot]) trace_.origins.hold(names);
  trace_.plain.note_code(frame.code->object);
  by_frame_.set(&frame, &added);
  return added;
}

OutsideFrame* Frames::watch(PyObject* generator) {
  if (OutsideFrame* known = by_frame_.get(generator)) return known;
  const Origin* origin = trace_.origins.find(generator);
  if (origin == nullptr) return nullptr;
  Frame& frame = interp::as_frame(generator);
  trace_.guards.test_word(origin->place.source, generator, offsetof(Frame, code), as_object(frame.code->object));
  trace_.guards.test_word(origin->place.source, generator, offsetof(Frame, state));
  return &add(frame, origin->place.source);
}

PyObject* Frames::slot(Frame& frame, int index) {
  OutsideFrame* outside = by_frame_.get(&frame);
  if (outside == nullptr || outside->unread[index] != interp::kUnread) return frame.slots[index];
  PyObject* const held = frame.slots[index];
  const bool is_dynamic = at_joint_ && held != nullptr && (PyLong_CheckExact(held) || PyFloat_CheckExact(held));
  Ref value = trace_.adopter.adopt(trace_.guards.load(slot_step(frame, outside->source, index)), held,
                                   is_dynamic ? Adopt::kDerived : Adopt::kOutside);
  outside->unread[index] = interp::kRead;
  outside->read[index] = value.get();
  Py_XSETREF(frame.slots[index], value.release());
  return frame.slots[index];
}

void Frames::read_stack(Frame& frame) {
  for (int i = frame.code->stack_start; i < frame.state.top; ++i) slot(frame, i);
}

size_t Frames::kept() const {
  size_t count = 0;
  while (count < std::min(roots_, machine_.depth()) && machine_.stack()[count].frame == outside_[count].frame) ++count;
  return count;
}

}  // namespace legato::record
