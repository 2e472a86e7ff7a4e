#include "driver/weigher.h"

#include <algorithm>

#include "adapter/registry.h"

namespace legato::driver {
namespace {

using runtime::Ledger;
using runtime::Payoff;

// A call that goes through this many segments keeps a ledger from there on, whether or not it is in a trial.
constexpr uint64_t kSegmentsOfALongCall = 64;

constexpr int64_t kLeastShareLost = 50;  // one part in so many of a call's time

// A verdict on the rest of a frame says nothing about a much longer rest, such as a loop that had made no turn.
bool is_much_longer(int64_t nanoseconds, int64_t other) { return nanoseconds > 8 * other + 2'000'000; }

void note_loss(SegmentCache& cache, const std::string& why, runtime::Line place) {
  cache.note({"replay is faster than CPython", "so", "not so: " + why, std::move(place)});
}

void end_lap(SegmentCache& cache, Way way, int64_t began, const PyCodeObject& code) {
  if (!cache.payoff.after_timed(way, profiler::now() - began)) return;
  note_loss(cache, "both were timed, and so the function runs in CPython",
            {text_of(code.co_filename), code.co_firstlineno, text_of(code.co_qualname)});
}

}  // namespace

Ref time_cpython(SegmentCache& cache, PyObject* function, Args args, PyObject* keywords) {
  if (cache.payoff.is_compared()) return cache.payoff.gain.compare(cache.payoff.calls(), function, args, keywords);
  require_stack();
  const int64_t began = profiler::now();
  Ref result = call(function, args, keywords);
  end_lap(cache, Way::kTimedCPython, began, *reinterpret_cast<PyCodeObject*>(PyFunction_GET_CODE(function)));
  return result;
}

void Weigher::open_ledger() { call_.ledger = std::make_unique<Ledger>(call_.cache.payoff.calls()); }

size_t Weigher::arrive(Position* position) {
  const size_t depth = depth_to_hand_over(position);
  if (depth != 0) handed_over_at_ = profiler::now();
  return depth;
}

size_t Weigher::depth_to_hand_over(Position* position) {
  SegmentCache& cache = call_.cache;
  const size_t depth = call_.machine.depth();
  if (uint64_t& left = Payoff::positions_before_hand_over; left != 0 && (call_.replayed > 0 || call_.has_recorded)) {
    if (--left == 0) return depth + 1 - std::min(Payoff::frames_to_hand_over, depth);
  }
  if (call_.replayed == kSegmentsOfALongCall && is_weighed(cache) && Payoff::uses_clock) {
    watches_guards_ = true;
    if (!call_.ledger) open_ledger();
  }
  if (call_.ledger) call_.ledger->arrive(position, call_.machine);
  if (position != nullptr && position->hand_over.until_call != 0) {
    Position::HandOver& mark = position->hand_over;
    if (cache.payoff.calls() < mark.until_call) {
      if (mark.depth != 0 && std::exchange(mark.losses, 0) != 0) {
        note_loss(cache, "the rest of this function has many short segments, and so runs in CPython",
                  runtime::locate(call_.machine));
      }
      mark_ = &mark;
      return std::min(mark.depth, depth);
    }
    mark.until_call = 0;
    cache.payoff.call_trial();
  }
  return watches_guards_ ? std::min(call_.ledger->runaway_depth(), depth) : 0;
}

void Weigher::after_hand_over() {
  Position::HandOver* const mark = std::exchange(mark_, nullptr);
  const int64_t elapsed = profiler::now() - handed_over_at_;
  call_.cache.payoff.gain.add_hand_over(static_cast<double>(elapsed) * 1e-9);
  if (mark == nullptr || !is_much_longer(elapsed, mark->judged)) return;
  mark->outgrown = elapsed;
  mark->until_call = 0;
  call_.cache.payoff.call_trial();
}

void Weigher::finish(Args args, const bytecode::Code& code) {
  SegmentCache& cache = call_.cache;
  if (call_.ledger) call_.ledger->close();
  // A ledger that was opened on the way has missed the call's start.
  timed_.finish(has_whole_ledger_ ? call_.ledger.get() : nullptr, call_.has_recorded);
  if (!is_weighed(cache)) return;
  if (!cache.has_tensor_work) return cache.payoff.give_back_idle(std::ranges::any_of(args, adapter::is_tensor));
  if (call_.has_missed) cache.payoff.note_trouble();
  if (began_ != 0) end_lap(cache, way_, began_, *code.object);
  if (way_ == Way::kWithLedger) judge_by_ledger();
}

void Weigher::judge_by_ledger() {
  Payoff& payoff = call_.cache.payoff;
  const Ledger::Totals& totals = call_.ledger->totals();
  // The recordings of the first calls may pay later, so their cost is not held against a position.
  const int64_t excused = payoff.is_warming_up() ? totals.recording + Payoff::kHeavyLoss : 0;
  for (const Ledger::Loss& loss : call_.ledger->losses()) {
    Position::HandOver& mark = loss.position->hand_over;
    if (is_much_longer(mark.outgrown, loss.elapsed)) {
      mark.outgrown -= mark.outgrown / 4;  // so that one pause of the thread is not held against all later calls
      continue;
    }
    if (loss.nanoseconds < excused) continue;
    // So little is not worth the risk that the rest is a loop, which this call happened to leave at once.
    const int64_t lost = loss.nanoseconds * loss.position->visits;
    if (kLeastShareLost * lost < totals.elapsed - totals.recording) continue;
    // Once CPython has a part in a loop, the tensors that grow in it are copied again.
    if (lost < call_.rooms.saved_nanoseconds()) continue;
    mark.judged = mark.losses == 0 ? loss.elapsed : std::min(mark.judged, loss.elapsed);
    if (++mark.losses < 2) continue;
    mark.depth = loss.depth;
    const uint64_t pause = std::exchange(mark.next_pause, 4 * mark.next_pause);
    mark.until_call = payoff.calls() + std::max(pause, payoff.shortest_pause(totals));
  }
  payoff.after_ledger(totals);
}

}  // namespace legato::driver
