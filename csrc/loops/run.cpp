#include "loops/run.h"

#include <algorithm>
#include <bit>
#include <cfenv>
#include <cmath>

#include "adapter/arrays.h"
#include "base/scope.h"
#include "compat/concurrency.h"
#include "cpu/float_flags.h"
#include "interp/finalizers.h"

namespace legato::loops {
namespace {

static_assert(cpu::kInvalid == FE_INVALID && cpu::kDivideByZero == FE_DIVBYZERO && cpu::kOverflow == FE_OVERFLOW);

// No exception can pass through the code. One that a helper meets is met again by the machine, which redoes the work.
template <class Body>
Word or_zero(Body body) noexcept {
  try {
    return body() ? 1 : 0;
  } catch (const PythonError&) {
    PyErr_Clear();
    return 0;
  } catch (const std::bad_alloc&) {
    return 0;
  }
}

}  // namespace

Run::Run(const Compiled& loop, interp::Machine& machine)
    : loop_(loop), machine_(machine), frame_(as_object(&machine.top())) {}

bool Run::enter(const library::ErrorState& errors, bool counts_references) {
  const Entry& entry = loop_.entry;
  if (errors.flags != entry.flags || !loaded_.run(entry.steps)) return false;
  for (const auto& [source, references] : entry.iterators) {
    if (counts_references && Py_REFCNT(loaded_[source]) != references) return false;
  }
  for (const int32_t slot : entry.stored) {
    PyObject* const old = interp::as_frame(frame_).slots[slot];
    if (old != nullptr && interp::is_users_finalizable(old)) return false;
  }
  slots_ = loop_.executable->slots();
  slots_[entry.may_raise_slot] = errors.may_raise ? 1 : 0;
  return std::ranges::all_of(entry.inputs, [&](const Entry::Input& input) {
    Word* words = slots_.data() + input.slot;
    return loaded_[input.source] != nullptr && unbox(loaded_[input.source], input.pattern, words, buffers_, true);
  });
}

const SideExit& Run::go() {
  slots_[codegen::kContextSlot] = std::bit_cast<Word>(this);
  slots_[codegen::kRequestSlot] = std::bit_cast<Word>(compat::gil_request());
  slots_[codegen::kOtherRequestSlot] = compat::runs_signal_handlers()
                                           ? std::bit_cast<Word>(compat::words::pending_signal)
                                           : slots_[codegen::kRequestSlot];
  cpu::set_float_errors(0);
  const SideExit& exit = loop_.exits[loop_.executable->run(slots_.data())];
  restore(*exit.snapshot);
  return exit;
}

// All objects are made before a frame is touched.
void Run::restore(const Snapshot& snapshot) {
  interp::Frame& own = interp::as_frame(frame_);
  Boxer boxer{[&](Reg reg) { return loop_.executable->read(slots_.data(), reg); }, loaded_.values(), own.slots, true};
  std::vector<Ref> objects;
  std::vector<Ref> frames;
  for (const Frame& frame : snapshot.frames) {
    const size_t first = objects.size();
    for (const Value* value : frame.slots) objects.push_back(boxer.box(*value));
    frames.push_back(frames.empty() ? Ref::borrow(frame_)
                                    : interp::new_frame(objects[first + bytecode::kFunctionSlot].get(), *frame.code));
  }
  objects.reserve(objects.size() + own.state.top);
  size_t next = 0;
  for (size_t i = 0; i < frames.size(); ++i) {
    interp::Frame& frame = interp::as_frame(frames[i].get());
    const size_t top = snapshot.frames[i].slots.size();
    while (frame.state.top > top) objects.push_back(frame.pop());
    for (size_t slot = 0; slot < top; ++slot, ++next)
      objects[next] = Ref::steal(std::exchange(frame.slots[slot], objects[next].release()));
    frame.state.top = static_cast<uint16_t>(top);
    frame.state.next = snapshot.frames[i].next;
    if (i > 0) machine_.push(frames[i]);
  }
}

Word Run::allocate(void* run, Word* words) noexcept {
  return or_zero([&] {
    Buffers& buffers = static_cast<Run*>(run)->buffers_;
    const std::span owners(words + 2, words[1]);
    const std::span sizes(words + 3 + owners.size(), words[2 + owners.size()]);
    buffers.keep_only(owners);
    Buffer& buffer = buffers.allocate(std::bit_cast<Element>(static_cast<uint16_t>(words[0])), sizes);
    Word* const results = sizes.data() + sizes.size();
    results[0] = std::bit_cast<Word>(&buffer);
    results[1] = std::bit_cast<Word>(buffer.low);
    return true;
  });
}

Word Run::call_inner_loop(void* /*run*/, Word* words) noexcept {
  const InnerLoopSite& site = *std::bit_cast<const InnerLoopSite*>(words[0]);
  Word* operand = words + 1 + site.sizes + site.strides;
  char* addresses[4] = {};
  for (int i = 0; i < site.operands; ++i, operand += 2)
    addresses[i] = (site.numbers >> i & 1U) != 0 ? reinterpret_cast<char*>(operand) : std::bit_cast<char*>(*operand);
  site.loop.run(addresses, words + 1, words + 1 + site.sizes, site.loop.data);
  const bool is_fine = site.shows_errors && std::isfinite(std::bit_cast<double>(operand[-2]));
  // The C library raises some flags in the x87 unit, where the code's own checks do not look.
  if ((is_fine || std::fetestexcept(site.errors) == 0) && PyErr_Occurred() == nullptr) return 1;
  std::feclearexcept(FE_ALL_EXCEPT);
  PyErr_Clear();
  return 0;
}

Boxer Run::boxer_at(const Word*& words) const {
  return {[&words](Reg) { return *words++; }, loaded_.values(), interp::as_frame(frame_).slots};
}

// Under proxy frames, so that a warning names the user's line; unless the site needs no snapshot.
Ref Run::make_call(const CallSite& site, const Word*& words) {
  Boxer boxer = boxer_at(words);
  SmallVector<PyObject*, 8> operands;
  const AtExit release([&] {
    for (PyObject* operand : operands) Py_DECREF(operand);
  });
  for (const Value* operand : site.operands) operands.push_back(boxer.box(*operand).release());
  if (site.snapshot == nullptr) return legato::call(operands[0], Args(operands).subspan(1));
  SmallVector<compat::FrameView, 16> views;
  for (const interp::Activation& caller : machine_.stack().first(machine_.depth() - 1)) {
    const interp::Frame& frame = *caller.frame;
    if (!frame.code->hidden) views.push_back({frame.function(), frame.code->object, frame.instruction().offset});
  }
  for (const Frame& frame : site.snapshot->frames) {
    views.push_back(
        {boxer.box(*frame.slots[bytecode::kFunctionSlot]).get(), frame.code->object, frame.instruction().offset});
  }
  const compat::ProxyFrames proxies(views, machine_.handled());
  return legato::call(operands[0], Args(operands).subspan(1), site.keywords);
}

bool Run::take_result(const CallSite& site, PyObject* result, Word* words, const Word* results) {
  if (site.result.kind > Kind::kNumber) buffers_.keep_only({words + 1, site.owners});
  Word* place = words + (results - words);
  return unbox(result, site.result, place, buffers_, false);
}

Word Run::call(void* run, Word* words) noexcept {
  Run& self = *static_cast<Run*>(run);
  const CallSite& site = *std::bit_cast<const CallSite*>(words[0]);
  const unsigned long switches = compat::thread_switches();
  try {
    const Word* leaves = words + 1 + site.owners;
    self.outcome.value = self.make_call(site, leaves);
    cpu::set_float_errors(0);
    self.outcome.is_unexpected = !self.take_result(site, self.outcome.value.get(), words, leaves);
  } catch (...) {
    set_error_from_exception();
    self.outcome = {take_error(), true};
    return 0;
  }
  // Another thread may have changed what the guards have read.
  if (self.outcome.is_unexpected || switches != compat::thread_switches()) return 0;
  self.outcome.value = {};
  return 1;
}

Word Run::call_quietly(void* run, Word* words) noexcept {
  return or_zero([&] {
    Run& self = *static_cast<Run*>(run);
    const CallSite& site = *std::bit_cast<const CallSite*>(words[0]);
    const Word* leaves = words + 1 + site.owners;
    self.unexpected = {};
    Ref result = self.make_call(site, leaves);
    const bool fits = self.take_result(site, result.get(), words, leaves);
    self.unexpected = fits ? Ref() : std::move(result);
    return fits;
  });
}

Word Run::get_item(void* run, Word* words) noexcept {
  return or_zero([&] {
    Run& self = *static_cast<Run*>(run);
    const CallSite& site = *std::bit_cast<const CallSite*>(words[0]);
    const Word* const results = words + 3 + site.owners;
    Ref item = Ref::borrow(items_of(std::bit_cast<PyObject*>(results[-2]))[results[-1]]);
    const bool fits = self.take_result(site, item.get(), words, results);
    self.unexpected = fits ? Ref() : std::move(item);
    return fits;
  });
}

Word Run::set_item(void* run, Word* words) noexcept {
  return or_zero([&] {
    const std::vector<const Value*>& operands = std::bit_cast<const CallSite*>(words[0])->operands;
    auto* const list = std::bit_cast<PyObject*>(words[1]);
    const Word index = words[2];
    if (operands.empty()) return checked_status(PyList_SetSlice(list, index, index + 1, nullptr)) == 0;
    const Word* leaves = words + 3;
    const Value& value = *operands[0];
    Ref item =
        value.kind == Kind::kNumber ? box_number(value, leaves) : static_cast<Run*>(run)->boxer_at(leaves).box(value);
    if (index < 0) return checked_status(PyList_Append(list, item.get())) == 0;
    // The death of any other item may run the user's code.
    PyObject* const old = index < Py_SIZE(list) ? PyList_GET_ITEM(list, index) : list;
    const bool dies_quietly = PyFloat_CheckExact(old) || PyLong_CheckExact(old) || PyBool_Check(old) ||
                              old == Py_None || adapter::arrays.is_scalar(old) || adapter::arrays.is_array(old);
    return dies_quietly && PyList_SetItem(list, index, item.release()) == 0;
  });
}

}  // namespace legato::loops
