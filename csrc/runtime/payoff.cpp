#include "runtime/payoff.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "adapter/registry.h"

namespace legato::runtime {
namespace {

// A compiled call may be slower by this many nanoseconds, and by a twentieth.
constexpr int64_t kTolerance = 600;

// Without the longest, which the scheduler or the collector may have lengthened.
int64_t usual_time(std::span<const int64_t> times) {
  const int64_t sum = std::accumulate(times.begin(), times.end(), int64_t{0});
  return std::max<int64_t>((sum - std::ranges::max(times)) / (std::ssize(times) - 1), 1);
}

// The next trial must cost little beside the calls before it.
uint64_t calls_to_earn(int64_t lost, int64_t one_call) {
  constexpr int64_t kCallsPerCallLost = 50;
  return kCallsPerCallLost * std::max<int64_t>(lost, 0) / std::max<int64_t>(one_call, 1);
}

}  // namespace

uint64_t Payoff::shortest_pause(const Ledger::Totals& totals) const {
  return calls_to_earn(lost_ - totals.balance(), totals.elapsed + totals.balance());
}

void Payoff::hold(Way way, uint64_t calls) {
  way_ = way;
  calls_left_ = calls;
  ledgers_left_ = kCallsOfATrial;
  doubts_ = heavy_losses_ = 0;
  lost_ = laps_begun_ = 0;
  laps_ = {};
}

Payoff::Way Payoff::choose(Args args) {
  if (waits_for_tensor_ && calls_left_ > 1 && std::ranges::none_of(args, adapter::is_tensor)) {
    --calls_left_;
    return way_;
  }
  waits_for_tensor_ = false;
  calls_left_ = 0;
  if (!uses_clock) return Way::kCompiled;
  if (ledgers_left_ > 0) return Way::kWithLedger;
  // In the order ABBA, so that calls which alternate between two kinds fall to both sides.
  return ((laps_begun_++ + 1) & 2U) == 0 ? Way::kTimedCompiled : Way::kTimedCPython;
}

void Payoff::give_back_idle(bool on_tensors) {
  hold(Way::kCPython, std::exchange(next_pause_, 4 * next_pause_));
  ledgers_left_ = kCallsOfFirstTrial;
  waits_for_tensor_ = !on_tensors;
}

void Payoff::note_trouble() {
  if (way_ == Way::kCompiled) calls_left_ -= std::min(calls_left_, calls_left_ / 4 + kShortestVerdict / 8);
}

void Payoff::after_ledger(const Ledger::Totals& totals) {
  if (calls_left_ > 0 || ledgers_left_ == 0) return;  // another thread's call has ended the trial
  // The saving is only an estimate, so half of it counts.
  const int64_t loss = totals.overhead + totals.recording - totals.saved / 2;
  const bool is_in_doubt = loss > kTolerance + totals.elapsed / 20 || totals.may_hide_loss;
  doubts_ = static_cast<uint8_t>(doubts_ << 1U | (is_in_doubt ? 1U : 0U));
  lost_ += std::max<int64_t>(-totals.balance(), 0);
  const int64_t steady_loss = totals.overhead - totals.saved;
  heavy_losses_ =
      steady_loss > kHeavyLoss && 3 * steady_loss > totals.elapsed - totals.recording ? heavy_losses_ + 1 : 0;
  if (heavy_losses_ >= 3) {
    ledgers_left_ = 0;
  } else if (--ledgers_left_ == 0 && std::popcount(doubts_) < 2) {
    hold(Way::kCompiled, kShortestVerdict);
  }
}

bool Payoff::after_timed(Way way, int64_t nanoseconds) {
  const size_t side = way == Way::kTimedCPython ? 1 : 0;
  if (calls_left_ > 0 || ledgers_left_ > 0) return false;
  if (laps_[side] < kLaps) times_[side][laps_[side]++] = nanoseconds;
  return std::ranges::min(laps_) >= 2 && judge();
}

bool Payoff::judge() {
  const std::span compiled = std::span(times_[0]).first(laps_[0]);
  const std::span plain = std::span(times_[1]).first(laps_[1]);
  const bool is_clear = std::ranges::min(laps_) >= 3 && (std::ranges::min(compiled) > 2 * std::ranges::max(plain) ||
                                                         std::ranges::min(plain) > 2 * std::ranges::max(compiled));
  if (!is_clear && std::ranges::min(laps_) < kLaps) return false;
  const int64_t ours = usual_time(compiled);
  const int64_t theirs = usual_time(plain);
  const bool has_lost = ours > theirs + theirs / 20 + kTolerance;
  next_pause_ = std::max(next_pause_, kShortestVerdict);
  const int64_t trial = has_lost ? lost_ + std::ssize(compiled) * (ours - theirs) : std::ssize(plain) * (theirs - ours);
  const uint64_t earned = calls_to_earn(trial, std::min(ours, theirs));
  hold(has_lost ? Way::kCPython : Way::kCompiled, std::max(std::exchange(next_pause_, 4 * next_pause_), earned));
  return has_lost;
}

}  // namespace legato::runtime
