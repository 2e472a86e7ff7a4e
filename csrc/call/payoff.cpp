// What a call does to find out whether compiling pays, and how it gives back to CPython what does not.
#include <algorithm>

#include "adapter/registry.h"
#include "call/state.h"

namespace legato::runtime {
namespace {

// A call that goes through this many segments keeps a ledger from there on, whether or not it is in a trial.
constexpr uint64_t kSegmentsOfALongCall = 64;

void note_loss(SegmentCache& cache, const char* why, Line place) {
  cache.note({"replay is faster than CPython", "so", std::string("not so: ") + why, std::move(place)});
}

void note_lost_race(SegmentCache& cache, const PyCodeObject& code) {
  note_loss(cache, "both were timed, and so the function runs in CPython",
            {text_of(code.co_filename), code.co_firstlineno, text_of(code.co_qualname)});
}

}  // namespace

Ref time_cpython(SegmentCache& cache, PyObject* function, Args args, PyObject* keywords) {
  require_stack();
  const int64_t began = profiler::now();
  Ref result = call(function, args, keywords);
  if (cache.payoff.after_timed(Payoff::Way::kTimedCPython, profiler::now() - began))
    note_lost_race(cache, *bytecode::code_of(PyFunction_GET_CODE(function)).object);
  return result;
}

void Call::open_ledger() { ledger_ = std::make_unique<Ledger>(cache_.payoff.calls()); }

void Call::finish_in_cpython(size_t depth) {
  at_joint_ = false;
  allows_switch_ = true;
  mask_.lift();
  // The prelude stands for C, and a generator stays with the machine.
  const auto is_slower = [](const interp::Activation& at) {
    return at.frame->code->hidden || at.frame->code->is_generator;
  };
  if (ledger_ && std::ranges::any_of(machine_.stack().subspan(depth - 1), is_slower)) ledger_->doubt_work();
  as_work([&] { machine_.finish_in_cpython(depth - 1); });
}

bool Call::hands_over(Position* position) {
  if (uint64_t& left = Payoff::positions_before_hand_over; left != 0 && (replayed_ > 0 || recorded_)) {
    --left;
    if (left == 0) {
      finish_in_cpython(machine_.depth() + 1 - std::min(Payoff::frames_to_hand_over, machine_.depth()));
      return true;
    }
  }
  if (replayed_ == kSegmentsOfALongCall && !ledger_ && is_weighed(cache_) && Payoff::uses_clock) open_ledger();
  if (ledger_) ledger_->arrive(position, machine_);
  const bool is_marked = position != nullptr && cache_.payoff.calls() < position->hand_over.until_call;
  if (position != nullptr && !is_marked && std::exchange(position->hand_over.until_call, 0) != 0)
    cache_.payoff.call_trial();
  const size_t depth = is_marked ? position->hand_over.depth : ledger_ ? ledger_->runaway_depth() : 0;
  if (depth == 0) return false;
  if (is_marked && std::exchange(position->hand_over.losses, 0) != 0)
    note_loss(cache_, "the rest of this function has many short segments, and so runs in CPython", locate(machine_));
  finish_in_cpython(std::min(depth, machine_.depth()));
  return true;
}

void Call::weigh(Payoff::Way way, Args args, const bytecode::Code& code, int64_t began) {
  Payoff& payoff = cache_.payoff;
  if (!cache_.has_tensor_work) return payoff.give_back_idle(std::ranges::any_of(args, adapter::is_tensor));
  if (has_missed_) payoff.note_trouble();
  if (began != 0 && payoff.after_timed(way, profiler::now() - began)) note_lost_race(cache_, *code.object);
  if (way != Payoff::Way::kWithLedger) return;
  ledger_->close();
  const Ledger::Totals& totals = ledger_->totals();
  // Early recordings may yet pay, so until later only what replay itself loses counts.
  const int64_t excused = payoff.is_warming_up() ? totals.recording + Payoff::kHeavyLoss : 0;
  for (const Ledger::Loss& loss : ledger_->losses()) {
    Position::HandOver& mark = loss.position->hand_over;
    if (loss.nanoseconds < excused || ++mark.losses < 2) continue;
    mark.depth = loss.depth;
    const uint64_t pause = std::exchange(mark.next_pause, 4 * mark.next_pause);
    mark.until_call = payoff.calls() + std::max(pause, payoff.shortest_pause(totals));
  }
  payoff.after_ledger(totals);
}

}  // namespace legato::runtime
