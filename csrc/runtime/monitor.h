// Watches one replay for other Python: threads that take the GIL during an op, and signals.
//
// The guards have read all that the segment needs, ahead of its ops. If another thread then changes something that
// eager would have read later, the replay is left, and the interpreter catches up and reads it anew.
// A transaction is not left halfway. All that it has read is checked at its end, in one step with its writes.
// A signal's handler waits for the segment's end if that is near. If not, it runs between two ops, like a thread. But
// if the segment holds writes back, which the handler must see, the replay is left first.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "base/threads.h"
#include "compat/concurrency.h"
#include "guard/reread.h"
#include "guard/shortcut.h"
#include "record/recording.h"

namespace legato::runtime {

class Segment;

// Work that runs Legato's own Python, and so waits for a place where eager too could let another thread in.
using DeferredWork = std::vector<std::function<void()>>;

class Monitor final : public Supervisor {
 public:
  // Before the guards run.
  Monitor(guard::Loaded& loaded, compat::SignalMask& mask) : mask(mask), loaded_(loaded) { mask.apply(); }

  // The guards have passed, through `shortcut` unless that is null.
  void attach(const Segment& segment, const guard::Shortcut* shortcut) {
    segment_ = &segment;
    shortcut_ = shortcut;
    is_complete_ = shortcut == nullptr;
  }
  // Keeps all that the guards have read alive. False if other Python has freed some of it already.
  bool hold_readings();
  // Before the first statement: whether nothing that the guards have read has changed since.
  bool is_fresh();
  // After a transaction's last statement: the same, which it only checks if another thread has run.
  bool may_commit();

  bool has_switched() const { return compat::thread_switches() != switches_; }
  bool has_news() const { return postponed_errors != 0 || is_stale_ || has_signal(); }

  // These say whether the replay may go on. If not, either an error is set or `leaving` is.
  // Before the op at this index, if `has_news`.
  bool before_op(uint32_t index, size_t statements);
  // After it, if `has_switched`.
  bool after_op(uint32_t index);
  // At the start of each turn of a `while` statement.
  bool before_turn();
  // Around a region. `after_region` is false if the region's results must be dropped, if it has any.
  void before_region(uint32_t first) { region_ = first; }
  bool lets_region_go_on() noexcept override;
  bool after_region(uint32_t first, uint32_t last, bool ran);

  std::shared_ptr<const Segment> segment() const;

  // For a catch-up.
  void hand_over(record::Journal& journal);

  enum class Leaving : uint8_t { kNo, kBefore, kAfter };
  Leaving leaving = Leaving::kNo;  // relative to the statement at which the replay has stopped
  // The instructions whose reads were found to be out of date.
  std::vector<uint64_t> stale_sites;
  compat::SignalMask& mask;
  DeferredWork* deferred = nullptr;  // null unless the segment is one atomic step with a neighbour

 private:
  bool has_signal() const { return mask.is_on() && compat::has_pending_signal(); }
  guard::Readings readings() const;
  std::vector<guard::Source> changed_steps();
  void look_for_changes(uint32_t statements_done);
  bool can_defer_signal(uint32_t done, size_t all);
  bool run_handlers(uint32_t statements_done);
  bool leave(Leaving where) {
    leaving = where;
    return false;
  }

  guard::Loaded& loaded_;
  const Segment* segment_ = nullptr;
  const guard::Shortcut* shortcut_ = nullptr;
  unsigned long switches_ = compat::thread_switches();
  bool is_complete_ = false;         // `loaded_` has every source
  bool is_stale_ = false;            // a value that is still needed has changed, and a catch-up can make up for it
  bool is_blind_ = false;            // nothing more can be done about changes
  bool has_been_overtaken_ = false;  // other Python has run since the first statement
  uint32_t region_ = 0;
  int64_t signal_seen_ = 0;  // when a signal was first deferred
  uint32_t done_at_signal_ = 0;
};

}  // namespace legato::runtime
