// The pool of memory. A run that cannot have its scratch memory either completes or changes nothing.
#include <atomic>
#include <cstdlib>
#include <latch>
#include <thread>

#include "support.h"

namespace {
std::atomic<int64_t> blocks_left = -1;  // negative for any number
}

// In place of the C library's. Nothing but arenas and scratch memory comes from it.
extern "C" void* aligned_alloc(size_t alignment, size_t bytes) noexcept {
  int64_t left = blocks_left;
  while (left > 0 && !blocks_left.compare_exchange_weak(left, left - 1)) continue;
  void* memory = nullptr;
  return left != 0 && posix_memalign(&memory, alignment, bytes) == 0 ? memory : nullptr;
}

namespace legato::cpu {
namespace {

LEGATO_FOR_EACH_ISA(Starved);

enum class Ending : uint8_t { kDone, kUndone, kNotBegun };

// Writes to x in two loops with a product between them, or without one.
Ending run_with(const Kernels& kernels, std::vector<float>& x, bool multiplies, int threads, int64_t blocks) {
  Ending ending = Ending::kNotBegun;
  std::jthread([&] {
    Session s(kernels);
    const Tensor input = s.input(x, {512, 512});
    s.builder.assign(input, s.map(Op::kTanh, {input}));
    const Tensor turned = s.transposed(input);
    const Tensor other = multiplies ? s.builder.matmul(turned, input, std::nullopt) : turned;
    s.builder.assign(input, s.map(Op::kAdd, {input, s.map(Op::kSin, {other})}));
    const Tensor result = s.map(Op::kNeg, {turned});
    free_idle_memory();
    blocks_left = blocks;
    try {
      ending = s.run<float>(result, threads).empty() ? Ending::kUndone : Ending::kDone;
    } catch (const std::bad_alloc&) {
      ending = Ending::kNotBegun;
    }
    blocks_left = -1;
  }).join();
  return ending;
}

TEST_P(Starved, InputsAreAsBeforeOrAsAfter) {
  const std::vector<float> before = random_values<float>(512 * 512, 1);
  for (const bool multiplies : {false, true}) {
    std::vector<float> after = before;
    ASSERT_EQ(run_with(kernels(), after, multiplies, 1, -1), Ending::kDone);
    for (const int threads : {1, 3}) {
      std::vector<Ending> endings;
      for (int64_t blocks = 0; endings.empty() || endings.back() != Ending::kDone; ++blocks) {
        std::vector<float> x = before;
        endings.push_back(run_with(kernels(), x, multiplies, threads, blocks));
        ASSERT_TRUE(x == (endings.back() == Ending::kDone ? after : before)) << blocks << " blocks";
      }
      EXPECT_EQ(endings[0], Ending::kNotBegun);
      if (threads == 1 || !multiplies) {
        EXPECT_EQ(endings[1], multiplies ? Ending::kUndone : Ending::kDone);
      }
    }
  }
}

TEST(Pool, ThreadsKeepNoMoreThanTheLimitBetweenThem) {
  constexpr int kThreads = 6;
  std::latch all_hold(kThreads);
  std::vector<std::jthread> threads;
  threads.reserve(kThreads);
  for (int i = 0; i < kThreads; ++i) {
    threads.emplace_back([&] {
      const Arena arena(kMostIdleBytes / 2);
      scratch(ScratchLevel::kPanels, kMostIdleBytes / 2);
      all_hold.arrive_and_wait();
      release_scratch();
    });
  }
  threads.clear();
  EXPECT_LE(pooled_bytes(), kMostIdleBytes);
  free_idle_memory();
  EXPECT_EQ(pooled_bytes(), 0);
}

TEST(Pool, AnArenaPastTheLimitKeepsItsFirstPart) {
  free_idle_memory();
  Arena(2 * kMostIdleBytes).data()[kMostIdleBytes - 1] = 7;
  EXPECT_EQ(pooled_bytes(), kMostIdleBytes);
  std::jthread([] { EXPECT_EQ(Arena(2 * kMostIdleBytes).data()[kMostIdleBytes - 1], 7); }).join();
}

TEST(Pool, WhatIsInUseIsNeitherSharedNorFreed) {
  const Arena first(4 << 20);
  const Arena second(4 << 20);
  first.data()[0] = 1;
  second.data()[0] = 2;
  free_idle_memory();
  EXPECT_EQ(first.data()[0], 1);
  EXPECT_EQ(second.data()[0], 2);
}

}  // namespace
}  // namespace legato::cpu
