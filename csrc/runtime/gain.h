// The time that a program's compiled calls have saved over eager, for reports. No decision depends on it.
//
// A call that records or compiles counts as its ledger says. The other calls are *steady*. What they save is estimated
// from the ledgers of the first of them, or measured: while `compares` is set, a few calls run in CPython and are timed
// against the compiled calls before them. Those are chosen by their number, so that a program's results repeat.
#pragma once

#include <array>
#include <vector>

#include "runtime/counts.h"
#include "runtime/ledger.h"
#include "runtime/timing.h"

namespace legato::runtime {

class Gain {
 public:
  static inline bool compares = false;
  // Of all recordings that were kept: the seconds that eager would have spent on them too.
  static inline double recorded_work = 0;
  // In nanoseconds: what `legato run` has spent on finding work. No call's time includes it.
  static inline int64_t search_time = 0;

  // In seconds.
  struct Estimate {
    double compiled = 0;     // in calls that Legato ran
    double saved = 0;        // after what recording has cost, but before compiling
    double in_backward = 0;  // saved besides, by the backward passes between its calls, whoever has prepared them
    double recording = 0;    // beyond eager's own time
    double usual_call = 0;   // a steady one
    double handed_over = 0;  // in frames that CPython took over
    double split = 0;        // the cost of going from one segment to the next
    double loop_turn = 0;
    bool is_measured = false;
    bool has_met_backward = false;  // a native backward pass has run since the first call
  };

  // One compiled call, from its start.
  class Call : NonCopyable {
   public:
    explicit Call(Gain& gain) : gain_(gain) {
      if (++gain.calls_ >= gain.next_timed_) begin();
    }
    ~Call() {
      if (began_ != 0) leave();
    }
    // The call has returned. The ledger is closed, or null.
    void finish(const Ledger* ledger, bool has_recorded) {
      if (began_ != 0 || ledger != nullptr || has_invested()) account(ledger, has_recorded);
    }

   private:
    bool has_invested() const {
      return Tally::process.record_seconds != recording_before_ || Tally::process.compile_seconds != compiling_before_;
    }
    void begin();
    void account(const Ledger* ledger, bool has_recorded);
    void leave() noexcept;

    Gain& gain_;
    int64_t began_ = 0;  // zero unless it is timed
    const Gain* outer_ = nullptr;
    double recording_before_ = Tally::process.record_seconds;
    double compiling_before_ = Tally::process.compile_seconds;
    double work_before_ = recorded_work;
  };

  // Whether this compiled call should keep a ledger for the estimate's sake.
  bool wants_ledger() const { return calls_ <= kCallsWithLedger; }
  void add_hand_over(double seconds) { handed_over_ += seconds; }

  // Whether the program's `number`th call is one of those that CPython makes for comparison.
  bool is_compared(uint64_t number) const;
  // Whether this thread is inside such a call, where no other compiled function may run compiled either.
  static bool is_inside_comparison();
  Ref compare(uint64_t number, PyObject* function, Args args, PyObject* keywords);

  Estimate estimate() const;

 private:
  static constexpr uint64_t kCallsWithLedger = 24;

  // The latest few times of one kind.
  class Recent {
   public:
    void add(double seconds) { times_[count_++ % times_.size()] = seconds; }
    size_t size() const { return std::min(count_, times_.size()); }
    // The time that this share of them does not exceed, rounded down; or zero.
    double quantile(double share) const;

   private:
    std::array<double, 16> times_{};
    size_t count_ = 0;
  };
  // Of the compiled calls or of those in CPython.
  struct Side {
    Recent calls;
    Recent gaps;  // from a call's end to the next one's start, without other compiled calls, if a backward pass is due
  };

  // One burst of calls in CPython, as the seconds of one call.
  struct Comparison {
    double ratio() const { return (eager + later) / compiled; }

    double compiled = 0;  // zero if the burst says nothing
    double eager = 0;
    double later = 0;  // what the backward pass after an eager call has taken longer
  };

  void note_start(int64_t now);
  void note_end(Side& side, int64_t began, int64_t ended, bool is_outermost);
  void add_steady(double seconds);
  void conclude();
  // In the calls, and in the backward passes between them.
  std::pair<double, double> measured_savings(double seconds, uint64_t calls) const;

  uint64_t calls_ = 0;
  uint64_t next_timed_ = 0;
  uint64_t last_timed_ = 0;
  double last_seconds_ = 0;

  double first_seconds_ = 0;  // in the calls that recorded or compiled
  double first_saved_ = 0;
  double recording_ = 0;
  double mixed_seconds_ = 0;  // in the replays of such calls, if they kept no ledger
  double steady_seconds_ = 0;
  uint64_t steady_calls_ = 0;
  double handed_over_ = 0;

  // Sums over ledgers: all of them, and those of steady calls.
  Ledger::Totals books_;
  Ledger::Totals steady_books_;

  Side compiled_;
  Side eager_;
  Side* last_side_ = nullptr;  // of the call before, if that was timed
  int64_t last_end_ = 0;
  double others_at_end_ = 0;
  uint64_t backwards_at_end_ = 0;
  uint64_t backwards_at_first_ = 0;
  uint64_t gaps_with_backward_ = 0;
  std::vector<Comparison> comparisons_;
  double eager_seconds_ = 0;  // in all of them
  uint64_t eager_calls_ = 0;
  bool is_measured_ = false;
};

}  // namespace legato::runtime
