// Where the time goes. While nobody asks, a span costs the test of one flag and reads no clock.
#pragma once

#include <string>
#include <vector>

#include "base/object.h"
#include "runtime/counts.h"

namespace legato::runtime::profiler {

// `legato._profile.ACTIVITIES` names them, in this order.
enum class Activity : uint8_t { kCall, kGuards, kRecording, kCompiling, kSegment, kKernel, kOp, kBoundary };

struct Event {
  int64_t began;  // in nanoseconds
  int64_t ended;
  uint64_t thread;
  uint32_t name;  // an index into the log's names
  Activity activity;
};

struct Log {
  std::vector<Event> events;  // in the order in which they ended
  std::vector<std::string> names;
  uint64_t dropped = 0;  // for lack of room
};

// How many users want times in the counts, and how many of those also want events.
inline int timers = 0;
inline int tracers = 0;

void start(bool with_events);
// The log is emptied when the last user of events stops.
void stop(bool with_events);
const Log& log();

int64_t now();
inline double seconds_since(int64_t began) { return static_cast<double>(now() - began) * 1e-9; }
void add_event(Activity activity, const std::string& name, int64_t began, int64_t ended);
// Adds to the count that belongs to the activity, if there is one.
void add_time(Activity activity, double seconds, Tally& tally);

// From its construction to `end`, or else to its destruction. `name` is only called for an event.
template <class Name>
class Span : NonCopyable {
 public:
  Span(Activity activity, Tally* tally, Name name)
      : began_(timers > 0 ? now() : 0), activity_(activity), tally_(tally), name_(name) {}
  ~Span() { end(); }

  // Its seconds, or zero if it was not timed.
  double end() noexcept { return began_ != 0 ? finish() : 0; }
  void cancel() { began_ = 0; }

 private:
  [[gnu::cold, gnu::noinline]] double finish() noexcept {
    const int64_t ended = now();
    const double seconds = static_cast<double>(ended - began_) * 1e-9;
    if (tally_ != nullptr) add_time(activity_, seconds, *tally_);
    if (tracers > 0) add_event(activity_, name_(), began_, ended);
    began_ = 0;
    return seconds;
  }

  int64_t began_;
  Activity activity_;
  Tally* tally_;
  Name name_;
};

}  // namespace legato::runtime::profiler
