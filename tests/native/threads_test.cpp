// The thread pool. scripts/test-threads runs this file alone under ThreadSanitizer.
#include "cpu/threads.h"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <thread>
#include <vector>

#include "cpu/float_flags.h"
#include "cpu/limits.h"

namespace legato::cpu {
namespace {

constexpr int64_t kMuchWork = 100 * kWorkPerThread;

// The counts are plain, so that the sanitizer sees whether the caller is ordered after the workers.
bool covers_each_index_once(int threads, int64_t count = 1000, Team team = nullptr) {
  std::vector<int> visits(count);
  const ThreadLimit limit(threads, team);
  const bool done = parallel_for(count, kMuchWork, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) ++visits[i];
    return true;
  });
  return done && std::ranges::count(visits, 1) == count;
}

// Calls `body()` on a thread other than the caller, which holds its own first range until then.
template <class Body>
bool on_a_worker(const Body& body) {
  const ThreadLimit limit(2);
  const std::thread::id caller = std::this_thread::get_id();
  std::atomic<bool> has_come = false;
  return parallel_for(8, kMuchWork, [&](int64_t, int64_t) -> bool {
    if (std::this_thread::get_id() != caller) return has_come.exchange(true) || body();
    while (!has_come) std::this_thread::yield();
    return true;
  });
}

bool succeeds() { return true; }

void team_of_new_threads(void (*function)(void*), void* context, unsigned threads, unsigned /*flags*/) {
  std::vector<std::jthread> members;
  for (unsigned i = 1; i < threads; ++i) members.emplace_back(function, context);
  function(context);
}

TEST(Threads, TheirNumberMayChangeFromLoopToLoop) {
  for (int round = 0; round < 20; ++round) {
    for (const int threads : {2, 7, 1, 3, 40, 2}) {
      for (const int64_t count : {1, 2, 5, 33, 1000}) EXPECT_TRUE(covers_each_index_once(threads, count));
    }
  }
}

TEST(Threads, SeveralCallersShareThePool) {
  std::atomic<int> failures = 0;
  std::vector<std::jthread> callers;
  for (const int threads : {2, 3, 4, 5}) {
    callers.emplace_back([&, threads] {
      for (int i = 0; i < 300; ++i) failures += covers_each_index_once(threads) ? 0 : 1;
    });
  }
  callers.clear();
  EXPECT_EQ(failures, 0);
}

TEST(Threads, AFrameworksTeamDoesTheSame) {
  for (const int threads : {2, 3, 9}) EXPECT_TRUE(covers_each_index_once(threads, 1000, team_of_new_threads));
}

TEST(Threads, ALoopInsideAnotherStaysOnItsThread) {
  const ThreadLimit limit(3);
  EXPECT_TRUE(parallel_for(12, kMuchWork, [](int64_t, int64_t) { return threads_for(kMuchWork) == 1; }));
  EXPECT_TRUE(parallel_for(12, kMuchWork, [](int64_t, int64_t) { return covers_each_index_once(3); }));
  EXPECT_EQ(threads_for(kMuchWork), 3);
}

TEST(Threads, SleepingWorkersWake) {
  for (int i = 0; i < 20; ++i) {
    std::this_thread::sleep_for(std::chrono::microseconds(20 * i));
    EXPECT_TRUE(on_a_worker(succeeds));
  }
}

TEST(Threads, AWorkersFailureReachesTheCaller) {
  EXPECT_FALSE(on_a_worker([] { return false; }));
  EXPECT_THROW(on_a_worker([]() -> bool { throw std::range_error("in a worker"); }), std::range_error);
  EXPECT_THROW(on_a_worker([] { return scratch(ScratchLevel::kKernel, kMostScratchBytes + 1) != nullptr; }),
               std::bad_alloc);
  set_float_errors(0);
  EXPECT_TRUE(on_a_worker([] { return set_float_errors(kOverflow), true; }));
  EXPECT_EQ(float_errors(), kOverflow);
  set_float_errors(0);
  EXPECT_TRUE(covers_each_index_once(3));
  EXPECT_EQ(float_errors(), 0U);
}

TEST(Threads, AChildThatIsForkedDuringALoopGetsItsOwnWorkers) {
#ifdef __SANITIZE_THREAD__
  GTEST_SKIP() << "the sanitizer cannot start threads in a forked child";
#endif
  ASSERT_TRUE(covers_each_index_once(4));
  const std::jthread busy([](const std::stop_token& stop) {
    const ThreadLimit limit(4);
    while (!stop.stop_requested()) parallel_for(100, kMuchWork, [](int64_t, int64_t) { return true; });
  });
  for (int i = 0; i < 5; ++i) {
    const pid_t child = fork();
    const auto hangs = [](void (*)(void*), void*, unsigned, unsigned) { _exit(2); };
    if (child == 0) _exit(covers_each_index_once(4, 1000, hangs) && on_a_worker(succeeds) ? 0 : 1);
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
  }
}

TEST(Threads, MembersOfAStageShareTheirLoopsAndAllEndDespiteAFailure) {
  for (const Team team : {Team(), team_of_new_threads}) {
    for (int turn = 0; turn < 40; ++turn) {
      const ThreadLimit limit(2 + turn % 3, team);
      std::vector<std::vector<int>> visits(5, std::vector<int>(300));
      const auto run = [&] {
        return run_side_by_side(5, kMuchWork, [&](int64_t member) {
          const bool done = parallel_for(300, kMuchWork, [&](int64_t begin, int64_t end) {
            for (int64_t i = begin; i < end; ++i) ++visits[member][i];
            return member != turn;
          });
          if (turn == 9 && member == 4) throw std::bad_alloc();
          return done;
        });
      };
      if (turn == 9) {
        EXPECT_THROW(run(), std::bad_alloc);
      } else {
        EXPECT_EQ(run(), turn >= 5);
      }
      for (const std::vector<int>& counts : visits) EXPECT_EQ(std::ranges::count(counts, 1), 300);
    }
  }
}

}  // namespace
}  // namespace legato::cpu
