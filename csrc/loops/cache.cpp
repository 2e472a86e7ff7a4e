#include "loops/cache.h"

#include <algorithm>

#include "adapter/arrays.h"
#include "adapter/registry.h"
#include "base/helpers.h"
#include "base/limits.h"
#include "base/threads.h"
#include "interp/iterator_state.h"
#include "loops/outside.h"
#include "loops/translator.h"
#include "lower/settings.h"
#include "record/users_code.h"

namespace legato::loops {
namespace {

// Shorter loops are unrolled. So are, up to `limits.unrolled_turns`, those that do better in a recording: one over
// nothing but numbers leaves no statement, and a region has the faster kernels for products and costly functions.
constexpr Py_ssize_t kFewestTurns = 16;
constexpr uint32_t kCompilationsWithSmallSizes = 6;
constexpr uint32_t kMostRefusals = 3;
constexpr int kFramesOfRoom = 32;

// Runs the instructions plainly, but enters the functions that a translation does. It may have the first call's
// outcome.
class Stepper final : public interp::Observer {
 public:
  Stepper(interp::Machine& machine, Run::Outcome outcome) : Observer(machine), outcome_(std::move(outcome)) {}

  Ref call(PyObject* callable, Args args, PyObject* keywords) override {
    if (outcome_.is_raised) throw_error(std::move(outcome_.value));
    if (outcome_.value) return std::move(outcome_.value);
    Ref function = Ref::borrow(callable);
    std::vector<PyObject*> all(args.begin(), args.end());
    if (PyMethod_Check(callable)) {
      function = Ref::borrow(PyMethod_GET_FUNCTION(callable));
      all.insert(all.begin(), PyMethod_GET_SELF(callable));
    }
    if (Py_IS_TYPE(function.get(), as_type(LEGATO_HELPER("Compiled")))) function = attribute(function.get(), "_target");
    interp::Defaults defaults;
    Ref frame = is_inlined(function.get()) && compat::recursion_room() > std::ssize(machine_.stack()) + kFramesOfRoom &&
                        machine_.depth() < limits.inline_depth
                    ? interp::bind(function.get(), bytecode::code_of(PyFunction_GET_CODE(function.get())), all,
                                   keywords, defaults)
                    : Ref();
    if (!frame) return Observer::call(callable, args, keywords);
    machine_.push(std::move(frame));
    return {};
  }

 private:
  Run::Outcome outcome_;
};

// On x86-64 it needs more than the baseline, to which `LEGATO_ISA` may hold the process.
bool uses_machine_code() {
  const std::vector<const cpu::Kernels*> sets = cpu::runnable_kernels();
  return may_use_machine_code && (sets.size() == 1 || lower::settings().kernels != sets[0]) &&
         codegen::can_run_machine_code();
}

// A cut would split a model's plan, for a loop whose result is mostly the same on each call.
bool is_inside_model(const interp::Machine& machine) {
  const auto is_other_tensor = [](PyObject* value) {
    return value != nullptr && adapter::is_tensor(value) && !adapter::elements.element_of(as_object(Py_TYPE(value))) &&
           !adapter::arrays.is_array(value);
  };
  return std::ranges::any_of(machine.stack(), [&](const interp::Activation& at) {
    return std::any_of(at.frame->slots, at.frame->end(), is_other_tensor);
  });
}

bool is_at_users_loop(const interp::Machine& machine) {
  const interp::Frame& frame = machine.top();
  return frame.instruction().loop_end != 0 && !frame.code->is_generator && record::is_users(*frame.code);
}

// As CPython does at a jump back.
void attend_to_others() {
  checked_status(Py_MakePendingCalls());
  PyEval_RestoreThread(PyEval_SaveThread());
  poll();
}

void settle_debt(Loop& loop, Why why, uint64_t turns) {
  constexpr int64_t kMostDebt = 64;               // in turns
  constexpr int64_t kInstructionsOfAnExit = 200;  // that CPython runs in the same time
  const bool is_free = why == Why::kEnds || why == Why::kPoll;
  const int64_t cost = is_free ? 0 : why == Why::kTooLarge ? 16 : 2 + kInstructionsOfAnExit / loop.length;
  loop.turns += turns;
  loop.side_exits += is_free ? 0 : 1;
  loop.debt = std::max<int64_t>(loop.debt + cost - static_cast<int64_t>(turns), 0);
  if (loop.debt < kMostDebt) return;
  loop.debt = 0;
  loop.paused_visits = std::exchange(loop.next_pause, std::min<uint64_t>(8 * loop.next_pause, uint64_t{1} << 40U));
}

}  // namespace

void Profile::note(uint64_t site, PyObject* result) {
  std::optional<Pattern> pattern = pattern_of(result, true);
  std::optional<Pattern>& known = results[site];
  if (!known || !pattern || !known->loosen_for(*pattern)) known = std::move(pattern);
}

void Profile::note_item(uint64_t site, PyObject* item) {
  constexpr size_t kMostForms = 3;
  const std::optional<Pattern> pattern = pattern_of(item, true);
  std::vector<Pattern>& known = items[site];
  if (pattern && std::ranges::any_of(known, [&](Pattern& one) { return one.loosen_for(*pattern); })) return;
  if (pattern && known.size() < kMostForms) {
    known.push_back(*pattern);
  } else {
    known.clear();
  }
}

Loop& Cache::loop_at(interp::Machine& machine) {
  Loop& loop = loops_[machine.site()];
  if (!loop.code) {
    loop.code = Ref::borrow(machine.top().code->object);
    loop.head = machine.top().state.next;
    loop.length = 1 + machine.top().instruction().loop_end - loop.head;
  }
  return loop;
}

bool Cache::enter(Loop& loop, interp::Machine& machine, bool is_recording, Entered& entered) {
  if (loop.paused_visits > 0) {
    --loop.paused_visits;
    return false;
  }
  const library::ErrorState errors = library::error_state();
  if (errors.is_unusual || machine.top().state.next != loop.head || compat::recursion_room() < kFramesOfRoom)
    return false;
  const auto passes = [&](std::shared_ptr<const Compiled> variant) {
    entered.run.reset();
    entered.variant = std::move(variant);
    return entered.run.emplace(*entered.variant, machine).enter(errors, !is_recording);
  };
  for (size_t i = 0; i < loop.variants.size(); ++i) {  // another thread may change them meanwhile
    if (passes(loop.variants[i])) return true;
  }
  entered.run.reset();
  if (loop.compilations >= limits.loop_compilations || loop.refusals >= kMostRefusals) return false;
  const Options options{uses_machine_code(), loop.compilations++ < kCompilationsWithSmallSizes, errors.flags};
  try {
    return passes(loop.variants.emplace_back(translate(machine, profile_, options)));
  } catch (const Unsupported& error) {
    loop.reason = error.what();
    ++loop.refusals;
    loop.is_taken = loop.is_taken && !loop.variants.empty();
    return false;
  }
}

bool Cache::takes(interp::Machine& machine, record::Turn turn) {
  if (!is_enabled || !is_at_users_loop(machine)) return false;
  const auto known = loops_.find(machine.site());
  const bool is_taken = known != loops_.end() && known->second.is_taken;
  const auto many = static_cast<Py_ssize_t>(limits.unrolled_turns);
  const Py_ssize_t very_many = many * many / 16;
  const bool looks_ahead = turn.count == 1 || turn.is_split;
  const Py_ssize_t turns =
      looks_ahead && !is_taken ? interp::turns_left(machine.top()).count : static_cast<Py_ssize_t>(turn.count);
  const bool is_long =
      looks_ahead ? turns >= kFewestTurns : turns == kFewestTurns || turns == many || turns == very_many;
  if (!is_taken && !turn.is_split && !is_long) return false;
  if (!is_taken && !turn.is_split && turns < very_many && is_inside_model(machine)) return false;
  Loop& loop = loop_at(machine);
  Entered entered;
  if (!enter(loop, machine, true, entered)) return false;
  const Compiled& variant = *entered.variant;
  const bool unrolls_well = !variant.uses_arrays || (variant.is_straight && variant.calls_kernels);
  loop.is_taken = is_taken || turn.is_split || !unrolls_well || turns >= many;
  return loop.is_taken;
}

std::vector<Loop> Cache::reported() const {
  std::vector<Loop> all;
  for (const auto& [site, loop] : loops_) {
    if (loop.turns > 0 || loop.is_taken || !loop.reason.empty()) all.push_back(loop);
  }
  return all;
}

// It notes the form of each call's result.
void Cache::step(interp::Machine& machine, Run::Outcome outcome) {
  Stepper stepper(machine, std::move(outcome));
  machine.step(stepper);
  if (machine.depth() == 0) return;
  const interp::Frame& frame = machine.top();
  const bytecode::Op previous = frame.state.next > 0 ? (&frame.instruction())[-1].op : bytecode::Op::kJump;
  const bool follows_call =
      previous == bytecode::Op::kCall || previous == bytecode::Op::kInvoke || previous == bytecode::Op::kTruth;
  PyObject* const result =
      follows_call && frame.state.top > frame.code->stack_start ? frame.slots[frame.state.top - 1] : nullptr;
  if (result == nullptr || result == done() || frame.code->hidden) return;
  profile_.note(machine.site(), result);
}

bool Cache::run_once(interp::Machine& machine, compat::SignalMask& mask, Progress& progress) {
  Loop& loop = loop_at(machine);
  Why why = Why::kEnds;
  Run::Outcome outcome;
  {
    Entered entered;
    progress.is_stuck = !enter(loop, machine, false, entered);
    if (progress.is_stuck || !entered.run) return false;
    if (!std::exchange(progress.has_run, true)) progress.begin();
    mask.apply();  // Python that the loop calls must not run a handler, which could change what the guards have read
    const SideExit& exit = entered.run->go();
    why = exit.why;
    outcome = std::move(entered.run->outcome);
    progress.turns += entered.run->turns();
    settle_debt(loop, why, entered.run->turns());
    if (why == Why::kUnsupported) loop.reason = exit.reason;
    if (why == Why::kTooLarge) loop.reason = "its arrays are large enough for regions";
    has_met_large_arrays = has_met_large_arrays || why == Why::kTooLarge;
    if (why == Why::kTooSpecial) profile_.general.insert(exit.site);
    PyObject* const unexpected =
        why == Why::kOtherItem || why == Why::kOtherResult ? entered.run->unexpected.get() : nullptr;
    if (why == Why::kOtherItem && unexpected != nullptr) profile_.note_item(exit.site, unexpected);
    if (why == Why::kTooSpecial || why == Why::kUnprofiled || unexpected != nullptr || outcome.is_unexpected)
      std::erase(loop.variants, entered.variant);
  }
  progress.is_stuck = why == Why::kUnsupported || why == Why::kTooLarge;
  if (why == Why::kEnds || progress.is_stuck) return !progress.is_stuck;
  mask.lift();
  if (why == Why::kPoll) {
    attend_to_others();
  } else {
    step(machine, std::move(outcome));
  }
  return true;
}

void Cache::run(interp::Machine& machine, compat::SignalMask& mask, Progress& progress) {
  const auto known = loops_.find(machine.site());
  if (known == loops_.end() || !known->second.is_taken) return;
  const size_t depth = machine.depth();
  const Ref own = Ref::borrow(&machine.top());
  const int32_t first = machine.top().state.next;
  const int32_t last = machine.top().instruction().loop_end;
  const auto is_inside = [&] {
    if (machine.depth() < depth || as_object(machine.stack()[depth - 1].frame) != own.get()) return false;
    const int32_t next = machine.stack()[depth - 1].frame->state.next;
    return first <= next && next <= last;
  };
  while (is_inside() && !compat::is_traced()) {
    if (is_at_users_loop(machine)) {
      if (!run_once(machine, mask, progress)) return;
    } else if (machine.depth() == depth && machine.top().instruction().op == bytecode::Op::kReturn) {
      return;
    } else {
      mask.lift();
      step(machine);
    }
  }
}

}  // namespace legato::loops
