#include "runtime/monitor.h"

#include <algorithm>

#include "lower/turns.h"
#include "runtime/profiler.h"
#include "runtime/segment.h"

namespace legato::runtime {

using guard::Source;

guard::Readings Monitor::readings() const {
  return {segment_->steps, loaded_, shortcut_ != nullptr ? shortcut_->places() : std::span<const Source>()};
}

std::shared_ptr<const Segment> Monitor::segment() const { return segment_->shared_from_this(); }

bool Monitor::hold_readings() {
  if (!is_complete_ && shortcut_->probes_pass(loaded_.roots())) {
    shortcut_->load_the_rest(loaded_);
    is_complete_ = true;
  }
  return is_complete_;
}

std::vector<Source> Monitor::changed_steps() {
  switches_ = compat::thread_switches();
  const guard::Readings before = readings();
  std::vector<Source> changed;
  const auto look_at = [&](Source source) {
    if (before.has_changed(source)) changed.push_back(source);
  };
  if (shortcut_ != nullptr && shortcut_->probes_pass(loaded_.roots())) {
    std::ranges::for_each(shortcut_->varying(), look_at);
  } else {
    for (Source source = 0; source < segment_->steps.size(); ++source) look_at(source);
  }
  return changed;
}

bool Monitor::is_fresh() { return hold_readings() && changed_steps().empty(); }

bool Monitor::may_commit() { return !(has_been_overtaken_ || has_switched()) || is_fresh(); }

void Monitor::look_for_changes(uint32_t statements_done) {
  has_been_overtaken_ = true;
  if (segment_->is_transaction() || is_blind_ || is_stale_ || !is_complete_ || !segment_->stitches.empty()) {
    switches_ = compat::thread_switches();
    return;
  }
  const auto note = [&](const record::Read& read) {
    if (read.statements_before < statements_done) return;
    if (std::ranges::count(stale_sites, read.site) == 0) stale_sites.push_back(read.site);
  };
  for (const Source source : changed_steps()) {
    note(segment_->last_reads[source]);
    const guard::Step& step = segment_->steps[source];
    for (const record::WholeRead& whole : segment_->whole_reads) {
      const bool is_its_length = step.test == guard::Test::kLength && whole.container == source;
      if (whole.container != guard::holder_of(step) && !is_its_length) continue;
      note(whole.last);
      // A catch-up would read the container as it is now, and so might take another path than the replay has.
      is_blind_ = is_blind_ || whole.statements_before < statements_done;
    }
  }
  is_stale_ = !is_blind_ && !stale_sites.empty();
}

// Estimates the time to the segment's end from the pace of the statements since the signal came. Far into a segment
// with writes, the signal may wait longer, since the catch-up that it would cause takes long too.
bool Monitor::can_defer_signal(uint32_t done, size_t all) {
  constexpr double kSecondsToJudge = 2e-3;
  constexpr double kLongestWait = 10e-3;
  constexpr double kSecondsToCatchUp = 4e-6;  // with one statement
  if (signal_seen_ == 0) {
    signal_seen_ = profiler::now();
    done_at_signal_ = done;
  }
  const double waited = profiler::seconds_since(signal_seen_);
  if (waited < kSecondsToJudge) return true;
  const double bearable = std::max(kLongestWait - waited, segment_->has_shared_writes ? done * kSecondsToCatchUp : 0);
  return done > done_at_signal_ && waited * static_cast<double>(all - done) < bearable * (done - done_at_signal_);
}

bool Monitor::run_handlers(uint32_t statements_done) {
  signal_seen_ = 0;
  is_blind_ = is_blind_ || !hold_readings();
  mask.lift();
  const bool has_raised = Py_MakePendingCalls() < 0 || PyErr_CheckSignals() < 0;
  mask.apply();
  const ErrorSetAside aside;
  lower::Turns::forget_on_this_thread();
  look_for_changes(statements_done);
  return !has_raised;
}

bool Monitor::before_op(uint32_t index, size_t statements) {
  if (postponed_errors != 0 && !raise_postponed()) return false;
  if (has_signal() && !can_defer_signal(index, statements)) {
    if (segment_->has_shared_writes) return leave(Leaving::kBefore);
    if (!run_handlers(index + 1)) return false;
  }
  return !is_stale_ || leave(Leaving::kBefore);
}

bool Monitor::after_op(uint32_t index) {
  look_for_changes(index + 1);
  return !is_stale_ || leave(Leaving::kAfter);
}

// A stitched graph does not know when it reads what, so any change ends it.
bool Monitor::before_turn() {
  const bool has_signal = this->has_signal();
  if (has_signal && segment_->has_shared_writes) return leave(Leaving::kBefore);
  if (has_signal && !run_handlers(0)) return false;
  return (!has_signal && !has_switched()) || is_fresh() || leave(Leaving::kBefore);
}

bool Monitor::lets_region_go_on() noexcept try {
  if (has_switched()) look_for_changes(region_ + 1);
  if (before_op(region_, region_ + 1)) return true;
  // This error only makes the region stop. `after_region` takes it back.
  if (leaving != Leaving::kNo) PyErr_SetNone(PyExc_KeyboardInterrupt);
  return false;
} catch (...) {
  set_error_from_exception();
  return false;
}

bool Monitor::after_region(uint32_t first, uint32_t last, bool ran) {
  if (leaving != Leaving::kNo) {
    if (!raise_postponed()) PyErr_Clear();
    if (!ran) return false;
    leaving = Leaving::kNo;
  }
  if (has_switched()) look_for_changes(first + 1);
  if (!is_stale_ || !segment_->stitches.empty()) return true;
  const std::span statements = std::span(segment_->graph.body.statements).subspan(first, last - first);
  return (ran && std::ranges::any_of(statements, &graph::Statement::is_final)) || leave(Leaving::kBefore);
}

void Monitor::hand_over(record::Journal& journal) {
  if (!is_complete_ || segment_->has_shared_writes || !segment_->stitches.empty()) return;
  if (!has_other_threads() && stale_sites.empty()) return;
  const guard::Readings before = readings();
  std::vector<uint64_t> ambiguous;
  for (Source source = 0; source < segment_->steps.size(); ++source) {
    if (!guard::reads_heap(segment_->steps, source)) continue;
    const auto [known, is_new] = journal.readings.try_emplace(segment_->paths[source], Ref::borrow(before[source]));
    if (!is_new && known->second.get() != before[source]) ambiguous.push_back(known->first);
  }
  for (const uint64_t path : ambiguous) journal.readings.erase(path);
}

}  // namespace legato::runtime
