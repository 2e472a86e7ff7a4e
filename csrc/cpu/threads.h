// The one seam through which kernels use threads.
#pragma once

#include <cstdint>

#include "cpu/memory_pool.h"

namespace legato::cpu {

inline constexpr int kMaxThreads = 1024;

// Work is counted in units of about one simple vector operation on one element, a twentieth of a nanosecond.
inline constexpr int64_t kWorkPerThread = 400'000;     // less than this does not pay for waking a thread
inline constexpr int64_t kWorkPerBusyThread = 80'000;  // likewise for one that is still spinning, within a long plan

// The cores that this process may run on.
int usable_cores();

// An OpenMP runtime's `GOMP_parallel`: it calls `function(context)` on each thread of a team, the caller included.
using Team = void (*)(void (*function)(void*), void* context, unsigned threads, unsigned flags);

// A runtime's `omp_pause_resource_all`, for one whose team would hang in a forked child. A thread that has used a team
// calls it before it forks, so the child starts new workers. Eager might not have started any.
using PauseTeam = int (*)(int kind);
void pause_before_forks(PauseTeam pause);

// For its lifetime, kernels that are called on this thread may use up to `threads` threads. They are those of `team`,
// if there is one: a framework's idle workers spin, and would take the cores from any others.
class ThreadLimit {
 public:
  explicit ThreadLimit(int threads, Team team = nullptr, int64_t work_per_thread = kWorkPerThread);
  ThreadLimit(const ThreadLimit&) = delete;
  ThreadLimit& operator=(const ThreadLimit&) = delete;
  ~ThreadLimit();

 private:
  int previous_;
  Team previous_team_;
  int64_t previous_work_;
};

// How many threads that much work is worth, within the limit. One inside a parallel loop.
int threads_for(int64_t work);

using RangeFunction = bool (*)(const void* context, int64_t begin, int64_t end);
bool run_in_parallel(int64_t count, int threads, RangeFunction function, const void* context);

// Calls `body(begin, end)` on ranges that cover [0, count) once. False if a call returned false; the others still run.
// The workers' floating-point errors reach the caller's flags. Results must not depend on where the ranges are cut.
template <class Body>
bool parallel_for(int64_t count, int64_t work, const Body& body) {
  const int threads = count > 1 && work >= 2 * kWorkPerBusyThread ? threads_for(work) : 1;
  if (threads == 1) return body(int64_t{0}, count);
  const auto call = [](const void* context, int64_t begin, int64_t end) -> bool {
    return (*static_cast<const Body*>(context))(begin, end);
  };
  return run_in_parallel(count, threads, call, &body);
}

inline constexpr int kMostInAStage = 8;

bool can_share_threads();
bool run_stage(int count, int threads, RangeFunction function, const void* context);

// Calls `body(index)` for each index below `count`, which is at most kMostInAStage. Unlike in `parallel_for`, these may
// have parallel loops of their own. Threads that are free help with any of those, and meet only at the end.
template <class Body>
bool run_side_by_side(int count, int64_t work, const Body& body) {
  const auto call = [](const void* context, int64_t index, int64_t /*end*/) -> bool {
    return (*static_cast<const Body*>(context))(index);
  };
  return run_stage(count, threads_for(work), call, &body);
}

// For benchmarks. While a thread has one, its loops are cut for that many threads, and it runs all the ranges itself.
struct Forecast {
  int threads = 1;
  int64_t loops = 0;
  double seconds = 0;          // in those loops
  double longest_seconds = 0;  // of the busiest thread in each of them
};
inline thread_local Forecast* forecast = nullptr;

}  // namespace legato::cpu
