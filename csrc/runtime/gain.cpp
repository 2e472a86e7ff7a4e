#include "runtime/gain.h"

#include "base/scope.h"
#include "base/threads.h"
#include "lower/autograd.h"
#include "runtime/profiler.h"

namespace legato::runtime {
namespace {

// Calls that are shorter than this are only sampled.
constexpr double kLongCall = 20e-6;
constexpr uint64_t kStride = 61;

thread_local const Gain* running = nullptr;  // of the innermost timed call
thread_local bool is_comparing = false;
double seconds_in_calls = 0;  // of all outermost timed calls

double seconds_of(int64_t nanoseconds) { return static_cast<double>(nanoseconds) * 1e-9; }

int64_t program_time() { return profiler::now() - Gain::search_time; }

// The calls that are compared come in bursts, since the first of each runs on cold caches.
struct Burst {
  uint64_t first;
  uint64_t length;
};

Burst burst_up_to(uint64_t number) {
  if (number < 257) return {33, 3};
  uint64_t start = 256;
  while (start * 4 < number) start *= 4;
  return {start + 1, 8};
}

void add(Ledger::Totals& sum, const Ledger::Totals& one) {
  for (const auto field : {&Ledger::Totals::elapsed, &Ledger::Totals::spared, &Ledger::Totals::overhead,
                           &Ledger::Totals::replays, &Ledger::Totals::turns, &Ledger::Totals::in_loops})
    sum.*field += one.*field;
}

double quotient(int64_t dividend, int64_t divisor) {
  return divisor > 0 ? static_cast<double>(dividend) / static_cast<double>(divisor) : 0;
}

}  // namespace

double Gain::Recent::quantile(double share) const {
  if (count_ == 0) return 0;
  auto sorted = times_;
  std::ranges::sort(std::span(sorted).first(size()));
  return sorted[static_cast<size_t>(share * static_cast<double>(size() - 1))];
}

void Gain::Call::begin() {
  began_ = program_time();
  outer_ = std::exchange(running, &gain_);
  if (gain_.calls_ == 1) gain_.backwards_at_first_ = lower::backward_runs;
  gain_.note_start(began_);
}

void Gain::Call::leave() noexcept { running = outer_; }

void Gain::Call::account(const Ledger* ledger, bool has_recorded) {
  // What nested calls have invested is no part of this call's steady time. They count their own losses.
  const double recording = std::max(Tally::process.record_seconds - recording_before_, 0.0);
  const double compiling = std::max(Tally::process.compile_seconds - compiling_before_, 0.0);
  const bool is_steady = recording + compiling == 0;
  const int64_t ended = began_ != 0 ? program_time() : 0;
  const double elapsed = began_ != 0 ? seconds_of(ended - began_) : recording + compiling;
  if (ledger != nullptr) add(gain_.books_, ledger->totals());
  if (ledger != nullptr && is_steady) add(gain_.steady_books_, ledger->totals());
  if (!is_steady) {
    gain_.last_side_ = nullptr;
    gain_.next_timed_ = 0;
  }
  if (!is_steady && ledger != nullptr) {
    const Ledger::Totals& totals = ledger->totals();
    gain_.first_seconds_ += elapsed;
    gain_.first_saved_ += seconds_of(totals.spared - totals.overhead);
    gain_.recording_ += seconds_of(totals.recording);
  } else if (!is_steady) {
    gain_.first_seconds_ += recording + compiling;
    if (has_recorded) gain_.recording_ += std::max(recording - (recorded_work - work_before_), 0.0);
    gain_.mixed_seconds_ += std::max(elapsed - recording - compiling, 0.0);
  } else if (began_ != 0) {
    // An outer call's comparison covers the calls inside it.
    if (outer_ == nullptr || !outer_->is_measured_) gain_.add_steady(elapsed);
    gain_.note_end(gain_.compiled_, began_, ended, outer_ == nullptr);
  }
  if (began_ != 0) gain_.last_timed_ = gain_.calls_;
}

// The calls since the last timed one were short, whatever has happened to this one.
void Gain::add_steady(double seconds) {
  const uint64_t untimed = calls_ > last_timed_ ? std::min(calls_ - last_timed_, kStride) - 1 : 0;
  steady_seconds_ += seconds + static_cast<double>(untimed) * std::min(seconds, 2 * last_seconds_);
  steady_calls_ += untimed + 1;
  last_seconds_ = seconds;
  next_timed_ = seconds < kLongCall && calls_ >= 32 ? calls_ + kStride : 0;
}

void Gain::note_start(int64_t now) {
  Side* const side = std::exchange(last_side_, nullptr);
  if (side == nullptr) return;
  const bool has_backward = lower::backward_runs != backwards_at_end_;
  if (side == &compiled_) gaps_with_backward_ = has_backward ? gaps_with_backward_ + 1 : 0;
  if (gaps_with_backward_ > 0) side->gaps.add(seconds_of(now - last_end_) - (seconds_in_calls - others_at_end_));
  if (side == &eager_) conclude();
}

void Gain::note_end(Side& side, int64_t began, int64_t ended, bool is_outermost) {
  side.calls.add(seconds_of(ended - began));
  if (is_outermost) seconds_in_calls += seconds_of(ended - began);
  last_side_ = next_timed_ == 0 ? &side : nullptr;
  last_end_ = ended;
  others_at_end_ = seconds_in_calls;
  backwards_at_end_ = lower::backward_runs;
}

// CPython may take a hundred times as long over a loop that has been compiled, so such a program is never compared.
bool Gain::is_compared(uint64_t number) const {
  const Burst burst = burst_up_to(number);
  return number - burst.first < burst.length && compiled_.calls.size() >= 8 && books_.turns == 0;
}

bool Gain::is_inside_comparison() { return is_comparing; }

Ref Gain::compare(uint64_t number, PyObject* function, Args args, PyObject* keywords) {
  require_stack();
  const int64_t began = program_time();
  note_start(began);
  if (number == burst_up_to(number).first || comparisons_.empty()) {
    eager_ = {};
    comparisons_.emplace_back();
  }
  is_comparing = true;
  const AtExit finish([] { is_comparing = false; });
  Ref result = call(function, args, keywords);
  next_timed_ = 0;
  const int64_t ended = program_time();
  note_end(eager_, began, ended, running == nullptr);
  eager_seconds_ += seconds_of(ended - began);
  ++eager_calls_;
  return result;
}

// A few calls say little about calls that differ much among themselves. Where they are alike, the shortest eager call
// is the one that the compiled calls before it have slowed least.
void Gain::conclude() {
  constexpr size_t kEnoughAlways = 8;
  const size_t count = eager_.calls.size();
  const bool are_alike = compiled_.calls.quantile(0.75) <= 1.3 * compiled_.calls.quantile(0.25);
  if (count < (are_alike ? 3 : kEnoughAlways)) return;
  const double ours = compiled_.calls.quantile(0.5);
  const double share = are_alike ? 0 : 0.5;
  const double theirs = eager_.calls.quantile(share);
  // A backward pass after the call gains too. The bounds keep out what else the program does between calls.
  const bool has_backward = gaps_with_backward_ >= 4 && eager_.gaps.size() > 0;
  const double later = has_backward ? eager_.gaps.quantile(share) - compiled_.gaps.quantile(0.5) : 0;
  comparisons_.back() = {std::max(ours, 1e-9), theirs, std::clamp(later, -2 * ours, 3 * theirs)};
  is_measured_ = true;
}

// A busy machine or a framework's sleeping threads can slow all of a burst down, so the middle one counts, or the lower
// of the two. If its calls were like the rest, a slower call gains no more than they did. Otherwise the calls differ in
// size, and each counts by its length.
std::pair<double, double> Gain::measured_savings(double seconds, uint64_t calls) const {
  std::vector<Comparison> all = comparisons_;
  std::erase_if(all, [](const Comparison& one) { return one.compiled == 0; });
  std::ranges::sort(all, {}, &Comparison::ratio);
  const Comparison& middle = all[(all.size() - 1) / 2];
  const double expected = static_cast<double>(calls) * middle.compiled;
  const bool were_usual = seconds < 2 * expected && expected < 2 * seconds;
  const double counted = were_usual && middle.ratio() > 1 ? std::min(expected, seconds) : seconds;
  // Among compiled calls, an eager one takes longer than it would have among its own kind.
  const double comparing = were_usual ? eager_seconds_ - static_cast<double>(eager_calls_) * middle.eager : 0;
  return {counted * (middle.eager / middle.compiled - 1) - std::max(comparing, 0.0),
          counted * middle.later / middle.compiled};
}

Gain::Estimate Gain::estimate() const {
  const Ledger::Totals& books = steady_books_.elapsed > 0 ? steady_books_ : books_;
  const double rate = quotient(books.spared - books.overhead, books.elapsed);
  const uint64_t untimed = next_timed_ != 0 ? std::min(calls_ - last_timed_, kStride) : 0;
  const double steady = steady_seconds_ + static_cast<double>(untimed) * last_seconds_;
  const auto [steady_saved, in_backward] =
      is_measured_ ? measured_savings(steady, steady_calls_ + untimed) : std::pair(rate * steady, 0.0);
  return {.compiled = first_seconds_ + mixed_seconds_ + steady,
          .saved = steady_saved + rate * mixed_seconds_ + first_saved_ - recording_,
          .in_backward = in_backward,
          .recording = recording_,
          .usual_call = compiled_.calls.quantile(0.5),
          .handed_over = handed_over_,
          .split = 1e-9 * quotient(books.overhead, books.replays),
          .loop_turn = 1e-9 * quotient(books_.in_loops, books_.turns),
          .is_measured = is_measured_,
          .has_met_backward = lower::backward_runs != backwards_at_first_};
}

}  // namespace legato::runtime
