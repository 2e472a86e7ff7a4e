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
#include <vector>

#include "cpu/aligned_memory.h"
#include "cpu/float_flags.h"

namespace legato::cpu {
namespace {

thread_local int thread_limit = 1;
thread_local Team thread_team = nullptr;
thread_local int64_t work_per_thread = kWorkPerThread;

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

// Where a job waits for helpers.
struct alignas(kCacheLine) Post {
  // Does the job, with whoever comes to help.
  void host(Job& own) {
    job = &own;
    own.work(0);
    job = nullptr;
    while (!spin_until([&] { return visitors == 0; })) std::this_thread::yield();
  }

  // The visitor is counted before the job is read: the host withdraws it first, and then waits for all to leave.
  template <class Help>
  void visit(const Help& help) {
    ++visitors;
    if (Job* const posted = job) help(*posted);
    --visitors;
  }

  std::atomic<Job*> job = nullptr;
  std::atomic<int> visitors = 0;
};

thread_local Post* stage_post = nullptr;  // for the loops of the stage's member that this thread runs

// Each thread takes members while there are any, and then helps with the loops of the others.
struct Stage {
  bool serve(int64_t seat) {
    bool done = true;
    for (int member = next++; member < count; member = next++) done &= run(member);
    const auto help_or_end = [&] {
      for (int member = 0; member < count; ++member) {
        if (posts[member].job != nullptr) posts[member].visit([&](Job& job) { job.work(std::max<int64_t>(seat, 1)); });
      }
      return finished == count;
    };
    while (!spin_until(help_or_end)) std::this_thread::yield();
    return done;
  }

  bool run(int member) {
    struct End {
      ~End() {
        stage_post = nullptr;
        ++finished;
      }
      std::atomic<int>& finished;
    } const end{finished};
    const ThreadLimit limit(threads, nullptr, kWorkPerBusyThread);
    stage_post = &posts[member];
    return function(context, member, member + 1);
  }

  RangeFunction function;
  const void* context;
  int count;
  int threads;
  std::atomic<int> next = 0;
  std::atomic<int> finished = 0;
  std::array<Post, kMostInAStage> posts{};
};

// Each range goes to the thread that has had the least to do so far.
void simulate(Job& job, int threads) {
  std::vector<double> busy(threads);
  for (int64_t range = 0; range < job.shares * job.ranges; ++range) {
    const auto began = std::chrono::steady_clock::now();
    job.run(range);
    const double seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count();
    *std::ranges::min_element(busy) += seconds;
    forecast->seconds += seconds;
  }
  forecast->longest_seconds += std::ranges::max(busy);
  ++forecast->loops;
}

// Workers are detached and a pool is never destroyed, so that nothing has to be joined at exit.
class Pool {
 public:
  // With the pool busy for another thread, the caller does all the work itself.
  void run(Job& job, int helpers) {
    if (busy_.exchange(true)) return job.work(0);
    grow(helpers);
    helpers_ = helpers;
    post_.job = &job;
    ++generation_;
    if (sleepers_ > 0) {
      const std::scoped_lock lock(mutex_);
      wake_.notify_all();
    }
    post_.host(job);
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
      post_.visit([&](Job& job) {
        set_float_mode(job.mode);
        job.work(number + 1);
        release_scratch();
      });
    }
  }

  Post post_;
  std::atomic<bool> busy_ = false;
  std::atomic<uint64_t> generation_ = 0;
  std::atomic<int> helpers_ = 0;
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

ThreadLimit::ThreadLimit(int threads, Team team, int64_t work)
    : previous_(thread_limit), previous_team_(thread_team), previous_work_(std::exchange(work_per_thread, work)) {
  thread_limit = std::clamp(threads, 1, kMaxThreads);
  thread_team = is_forked ? nullptr : team;
}

ThreadLimit::~ThreadLimit() {
  thread_limit = previous_;
  thread_team = previous_team_;
  work_per_thread = previous_work_;
}

int threads_for(int64_t work) { return static_cast<int>(std::clamp<int64_t>(work / work_per_thread, 1, thread_limit)); }

bool run_in_parallel(int64_t count, int threads, RangeFunction function, const void* context) {
  const Team team = thread_team;
  // Always the same, since a runtime ends the workers that a smaller team leaves out.
  const int team_size = thread_limit;
  const ThreadLimit no_nesting(1);
  const auto shares = std::min<int64_t>({threads, count, Job::kMostShares});
  Job job{function, context, count, shares, divide_up(std::min(count, threads * kRangesPerThread), shares)};
  if (forecast != nullptr) {
    simulate(job, threads);
  } else if (stage_post != nullptr) {
    stage_post->host(job);
  } else if (team != nullptr) {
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

bool can_share_threads() { return thread_limit > 1 && forecast == nullptr; }

bool run_stage(int count, int threads, RangeFunction function, const void* context) {
  if (threads == 1) {
    bool done = true;
    for (int member = 0; member < count && done; ++member) done = function(context, member, member + 1);
    return done;
  }
  Stage stage{function, context, count, thread_limit};
  const auto serve = [](const void* own, int64_t seat, int64_t /*end*/) {
    return static_cast<Stage*>(const_cast<void*>(own))->serve(seat);
  };
  return run_in_parallel(threads, threads, serve, &stage);
}

}  // namespace legato::cpu
