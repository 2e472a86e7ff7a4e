#include "python/candidate.h"

#include <algorithm>

namespace legato::python::finder {
namespace {

constexpr uint64_t kCallsOfAHotFunction = 16;
constexpr int64_t kMillisecond = 1'000'000;

}  // namespace

void Candidate::note_watched(int64_t elapsed, Inner inner) {
  shortest_watched_ = std::min(shortest_watched_, elapsed);
  inner_.investment = std::max(inner_.investment, inner.investment);
  if (calls_++ == 0) return;
  time_ += elapsed;
  inner_.time += inner.time;
}

bool Candidate::is_function_due(bool has_loop) const {
  constexpr uint64_t kCallsOfACaller = 8;
  constexpr int64_t kSlownessOfRecording = 10;
  constexpr int64_t kAllowance = 20 * kMillisecond;
  if (inner_.time == 0) return calls_ >= kCallsOfAHotFunction || (!has_loop && calls_ >= 2 && time_ >= kMillisecond);
  if (calls_ < kCallsOfACaller || is_thin()) return false;
  // All that it calls is recorded again, and only its own time can be saved. That must have earned the cost.
  const int64_t own = time_ - inner_.time;
  return inner_.investment + kSlownessOfRecording * own / static_cast<int64_t>(calls_) <= kAllowance + own / 4;
}

bool Candidate::is_thin() const { return inner_.time > time_ - time_ / 8; }

int64_t Candidate::ration(bool is_model) const {
  constexpr int64_t kOfAModel = 3000 * kMillisecond;
  constexpr int64_t kOfAFunction = 40 * kMillisecond;
  if (is_model) return kOfAModel + 8 * time_;
  // Once its losses have used up the rest, it may still record a variant that is as cheap as most are.
  const int64_t earned = 2 * inner_.investment + (time_ - inner_.time + replay_time_) / 4;
  return std::max(kOfAFunction + earned - lost_, kOfAFunction / 4);
}

void Candidate::note_compiled(int64_t elapsed, const runtime::Counts& counts) {
  fallbacks_in_a_row_ = counts.fallbacks > counts_.fallbacks ? fallbacks_in_a_row_ + 1 : 0;
  if (counts.replays > counts_.replays) {
    shortest_replay_ = std::min(shortest_replay_, elapsed);
    replay_time_ += elapsed;
  } else if (fallbacks_in_a_row_ == 0) {
    lost_ += std::max<int64_t>(elapsed - shortest_watched_, 0);
  }
  counts_ = counts;
}

bool Candidate::keeps_recording() const {
  constexpr uint64_t kMostInARow = 12;
  const uint64_t recorded = counts_.calls - std::min(counts_.calls, counts_.replays + counts_.fallbacks);
  return recorded >= kMostInARow && recorded > 2 * counts_.replays;
}

// The shortest calls are compared, since the scheduler or a larger input may lengthen any.
bool Candidate::is_slower() const {
  constexpr uint64_t kReplaysOfATrial = 8;
  return counts_.replays == kReplaysOfATrial && shortest_replay_ - shortest_replay_ / 5 > shortest_watched_;
}

}  // namespace legato::python::finder
