#include "runtime/profiler.h"

#include <chrono>
#include <unordered_map>

#include "base/object.h"

namespace legato::runtime::profiler {
namespace {

// Trace viewers open no more than about this many.
constexpr size_t kMostEvents = 1'000'000;

Log current;
std::unordered_map<std::string, uint32_t> numbers;  // of the log's names

}  // namespace

void start(bool with_events) {
  ++timers;
  if (with_events) ++tracers;
}

void stop(bool with_events) {
  --timers;
  if (!with_events || --tracers > 0) return;
  current = {};
  numbers = {};
}

const Log& log() { return current; }

int64_t now() { return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count(); }

void add_event(Activity activity, const std::string& name, int64_t began, int64_t ended) {
  if (current.events.size() == kMostEvents) {
    ++current.dropped;
    return;
  }
  const auto [known, is_new] = numbers.try_emplace(name, current.names.size());
  if (is_new) current.names.push_back(name);
  current.events.push_back({began, ended, PyThread_get_thread_ident(), known->second, activity});
}

void add_time(Activity activity, double seconds, Tally& tally) {
  if (activity == Activity::kCall) tally.add(&Counts::timed_calls);
  if (activity == Activity::kGuards) tally.add(&Counts::guard_seconds, seconds);
  if (activity == Activity::kSegment) tally.add(&Counts::kernel_seconds, seconds);
  if (activity == Activity::kBoundary) tally.add(&Counts::boundary_seconds, seconds);
}

}  // namespace legato::runtime::profiler
