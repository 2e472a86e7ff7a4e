// Whether a program's calls are better left to CPython.
//
// In a *trial*, calls keep a ledger. If that leaves a doubt, compiled calls race against calls in CPython, and the
// faster kind is used from then on. Each verdict holds for a while, and ever longer if it is confirmed.
#pragma once

#include <array>
#include <cstdint>

#include "base/object.h"
#include "runtime/gain.h"
#include "runtime/ledger.h"

namespace legato::runtime {

class Payoff {
 public:
  enum class Way : uint8_t { kCompiled, kCPython, kWithLedger, kTimedCompiled, kTimedCPython };

  // Tests of anything else turn this off, so that what they count does not depend on how busy the machine is.
  static inline bool uses_clock = true;
  // For tests: after this many positions, CPython takes over this many of the innermost frames.
  static inline uint64_t positions_before_hand_over = 0;
  static inline size_t frames_to_hand_over = 0;

  // How the call that begins now is to run.
  Way next(Args args) {
    if (Gain::compares && Gain::is_inside_comparison()) return Way::kCPython;
    ++calls_;
    if (is_compared()) return Way::kTimedCPython;
    if (calls_left_ <= 1 || waits_for_tensor_) return choose(args);
    --calls_left_;
    return way_;
  }
  // Whether the call that has just begun is left to CPython for the sake of `gain`, rather than as a lap of a race.
  bool is_compared() const { return Gain::compares && way_ != Way::kCPython && gain.is_compared(calls_); }
  uint64_t calls() const { return calls_; }
  // A verdict on a part has lapsed.
  void call_trial() { calls_left_ = 0; }

  // The program has shown no tensor work. Unless `on_tensors`, the first tensor among the arguments brings it back.
  void give_back_idle(bool on_tensors);
  // A call has had to record or to run unrecorded, which brings the next trial nearer.
  void note_trouble();
  // For how many calls a verdict on a part must hold, after the call with this ledger.
  uint64_t shortest_pause(const Ledger::Totals& totals) const;
  void after_ledger(const Ledger::Totals& totals);
  // True if that was the end of a race that CPython has won.
  bool after_timed(Way way, int64_t nanoseconds);

  // The first calls are still recording their variants, and so are judged only if they lose much.
  bool is_warming_up() const { return calls_ + kCallsOfATrial <= kCallsOfFirstTrial; }
  static constexpr int64_t kHeavyLoss = 200'000;  // nanoseconds

  Gain gain;

 private:
  static constexpr uint32_t kCallsOfFirstTrial = 24;
  static constexpr uint32_t kCallsOfATrial = 8;
  static constexpr size_t kLaps = 7;
  static constexpr uint64_t kShortestVerdict = 256;

  Way choose(Args args);
  void hold(Way way, uint64_t calls);
  bool judge();

  Way way_ = Way::kWithLedger;
  uint64_t calls_ = 0;
  uint64_t calls_left_ = 0;  // until the verdict lapses
  uint64_t next_pause_ = 64;
  bool waits_for_tensor_ = false;

  // Of a trial.
  uint32_t ledgers_left_ = kCallsOfFirstTrial;
  uint8_t doubts_ = 0;        // one bit for each of the last calls
  uint8_t heavy_losses_ = 0;  // in a row
  int64_t lost_ = 0;
  uint32_t laps_begun_ = 0;
  std::array<std::array<int64_t, kLaps>, 2> times_{};  // compiled, and in CPython
  std::array<size_t, 2> laps_{};
};

}  // namespace legato::runtime
