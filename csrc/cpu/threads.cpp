#include "cpu/threads.h"

#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <csignal>
#include <cstring>
#include <exception>
#include <mutex>
#include <thread>

#include "cpu/aligned_memory.h"
#include "cpu/float_flags.h"

namespace legato::cpu {
namespace {

thread_local int thread_limit = 1;
thread_local Team thread_team = nullptr;

thread_local bool has_used_team = false;
std::atomic<PauseTeam> pause_team = nullptr;

// Whether the process was forked and has not called `exec` since, or that cannot be told. Linux keeps a flag for it,
// in the seventh field after the process's name.
bool began_as_fork() noexcept {
  constexpr unsigned kForkedWithoutExec = 0x40;
  std::array<char, 512> text{};
  const int file = open("/proc/self/stat", O_RDONLY | O_CLOEXEC);
  if (file < 0) return true;
  const ssize_t length = read(file, text.data(), text.size() - 1);
  close(file);
  const char* field = length > 0 ? std::strrchr(text.data(), ')') : nullptr;
  for (int i = 0; i < 7 && field != nullptr; ++i) field = std::strchr(field + 1, ' ');
  return field == nullptr || (std::strtoul(field, nullptr, 10) & kForkedWithoutExec) != 0;
}

// An OpenMP runtime hangs in a forked child once it has had workers. The fork may have come before Legato was loaded.
bool is_forked = began_as_fork();

void end_own_team() {
  constexpr int kSoftPause = 1;
  const PauseTeam pause = pause_team;
  if (std::exchange(has_used_team, false) && pause != nullptr) pause(kSoftPause);
}

// Long enough to bridge the small steps between two parallel ones, short enough to leave the framework's pool its
// cores.
constexpr auto kSpinTime = std::chrono::microseconds(100);
constexpr int64_t kRangesPerThread = 4;

template <class Done>
bool spin_until(const Done& done) {
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  do {
    for (int i = 0; i < 32; ++i) {
      if (done()) return true;
#ifdef __x86_64__
      _mm_pause();
#endif
    }
  } while (std::chrono::steady_clock::now() < deadline);
  return false;
}

// Each thread starts on its own share of the ranges, so that it meets the same data from one loop to the next. Then it
// helps with the other shares, so a worker that is slow to wake delays nobody.
struct Job {
  static constexpr int kMostShares = 32;

  struct alignas(kCacheLine) Share {
    std::atomic<int64_t> taken = 0;
  };

  RangeFunction function;
  const void* context;
  int64_t count;
  int64_t shares;
  int64_t ranges;  // in each share
  FloatMode mode = float_mode();
  std::thread::id caller = std::this_thread::get_id();
  std::atomic<unsigned> errors = 0;
  std::atomic<bool> succeeded = true;
  std::atomic<bool> has_thrown = false;
  std::exception_ptr thrown;  // the first one, for the caller
  std::array<Share, kMostShares> progress{};

  // The caller's seat is zero.
  void work(int64_t seat) noexcept {
    for (int64_t i = 0; i < shares; ++i) {
      const int64_t share = (seat + i) % shares;
      std::atomic<int64_t>& taken = progress[share].taken;
      while (taken < ranges) {
        if (const int64_t range = taken++; range < ranges) run(share * ranges + range);
      }
    }
    if (const unsigned raised = float_errors()) errors |= raised;
  }

  void run(int64_t range) noexcept {
    const int64_t begin = divide_up(count * range, shares * ranges);
    const int64_t end = divide_up(count * (range + 1), shares * ranges);
    try {
      if (begin < end && !function(context, begin, end)) succeeded = false;
    } catch (...) {
      if (!has_thrown.exchange(true)) thrown = std::current_exception();
    }
  }
};

// Workers are detached and a pool is never destroyed, so that nothing has to be joined at exit.
class Pool {
 public:
  // With the pool busy for another thread, the caller does all the work itself.
  void run(Job& job, int helpers) {
    if (busy_.exchange(true)) return job.work(0);
    grow(helpers);
    helpers_ = helpers;
    job_ = &job;
    ++generation_;
    if (sleepers_ > 0) {
      const std::scoped_lock lock(mutex_);
      wake_.notify_all();
    }
    job.work(0);
    job_ = nullptr;
    while (!spin_until([&] { return visitors_ == 0; })) std::this_thread::yield();
    busy_ = false;
  }

 private:
  void grow(int helpers) {
    if (workers_ >= helpers) return;
    sigset_t all;
    sigset_t previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);  // workers inherit the mask, and leave signals to Python's threads
    try {
      for (; workers_ < helpers; ++workers_) std::thread(&Pool::serve, this, workers_, generation_.load()).detach();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): fewer workers do the same work
    }
    pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  }

  [[noreturn]] void serve(int number, uint64_t seen) {
    const auto called = [&] { return generation_ != seen && number < helpers_; };
    for (;;) {
      if (!spin_until(called)) {
        std::unique_lock lock(mutex_);
        ++sleepers_;
        wake_.wait(lock, called);
        --sleepers_;
      }
      seen = generation_;
      ++visitors_;  // before the job is read: the caller withdraws it first, and then waits for the visitors to leave
      if (Job* job = job_) {
        set_float_mode(job->mode);
        job->work(number + 1);
        release_scratch();
      }
      --visitors_;
    }
  }

  std::atomic<bool> busy_ = false;
  std::atomic<Job*> job_ = nullptr;
  std::atomic<uint64_t> generation_ = 0;
  std::atomic<int> helpers_ = 0;
  std::atomic<int> visitors_ = 0;
  std::atomic<int> sleepers_ = 0;
  int workers_ = 0;
  std::mutex mutex_;
  std::condition_variable wake_;
};

// A forked child has none of its parent's workers, and perhaps a locked mutex: it abandons that pool for a new one.
Pool* pool = []() noexcept {
  pthread_atfork(end_own_team, nullptr, [] {
    pool = new (std::nothrow) Pool;
    is_forked = true;
  });
  return new (std::nothrow) Pool;
}();

void work_in_team(void* context) {
  Job& job = *static_cast<Job*>(context);
  if (std::this_thread::get_id() == job.caller) return job.work(0);
  static std::atomic<int64_t> seats = 0;
  thread_local const int64_t seat = seats++;
  const FloatMode own = float_mode();
  set_float_mode(job.mode);
  job.work(1 + seat % std::max<int64_t>(job.shares - 1, 1));
  release_scratch();
  set_float_mode(own);
}

}  // namespace

int usable_cores() {
#ifdef __linux__
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) == 0) return CPU_COUNT(&cores);
#endif
  return std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
}

void pause_before_forks(PauseTeam pause) { pause_team = pause; }

ThreadLimit::ThreadLimit(int threads, Team team) : previous_(thread_limit), previous_team_(thread_team) {
  thread_limit = std::clamp(threads, 1, kMaxThreads);
  thread_team = is_forked ? nullptr : team;
}

ThreadLimit::~ThreadLimit() {
  thread_limit = previous_;
  thread_team = previous_team_;
}

int threads_for(int64_t work) { return static_cast<int>(std::clamp<int64_t>(work / kWorkPerThread, 1, thread_limit)); }

bool run_in_parallel(int64_t count, int threads, RangeFunction function, const void* context) {
  const Team team = thread_team;
  // Always the same, since a runtime ends the workers that a smaller team leaves out.
  const int team_size = thread_limit;
  const ThreadLimit no_nesting(1);
  const auto shares = std::min<int64_t>({threads, count, Job::kMostShares});
  Job job{function, context, count, shares, divide_up(std::min(count, threads * kRangesPerThread), shares)};
  if (team != nullptr) {
    has_used_team = true;
    team(work_in_team, &job, team_size, 0);
  } else if (pool != nullptr) {
    pool->run(job, static_cast<int>(std::min<int64_t>(threads, count)) - 1);
  } else {
    job.work(0);
  }
  set_float_errors(job.errors);
  if (job.thrown) std::rethrow_exception(job.thrown);
  return job.succeeded;
}

}  // namespace legato::cpu
