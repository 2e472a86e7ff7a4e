#include "cpu/memory_pool.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <new>

#include "cpu/aligned_memory.h"
#include "cpu/limits.h"

namespace legato::cpu {

// A block is never deleted, only emptied, so a thread may remember it. Whoever sets `is_taken` owns `memory`.
struct alignas(kCacheLine) PoolBlock {
  bool try_take() { return !is_taken.exchange(true, std::memory_order_acquire); }
  void leave() { is_taken.store(false, std::memory_order_release); }

  int use;  // a scratch level, or kArenaUse
  PoolBlock* next;
  std::atomic<bool> is_taken = true;
  std::atomic<int64_t> resident = 0;  // the bytes that may have been touched
  AlignedMemory memory;
};

namespace {

constexpr int kArenaUse = 3;

std::atomic<PoolBlock*> blocks = nullptr;
std::atomic<int64_t> total_resident = 0;

// A thread asks first for the block that it had last, which is likely to be in its core's cache.
thread_local std::array<PoolBlock*, kArenaUse + 1> latest{};
thread_local std::array<PoolBlock*, kArenaUse> held_scratch{};

void set_resident(PoolBlock& block, int64_t bytes) { total_resident += bytes - block.resident.exchange(bytes); }

// The idle block of that use, or of any if it is negative, with the most resident memory.
PoolBlock* take_largest(int use) {
  for (;;) {
    PoolBlock* best = nullptr;
    for (PoolBlock* block = blocks; block != nullptr; block = block->next) {
      if (block->is_taken || (use >= 0 && block->use != use)) continue;
      if (best == nullptr || block->resident > best->resident) best = block;
    }
    if (best == nullptr || best->try_take()) return best;
  }
}

PoolBlock* add_block(int use) {
  auto* block = new PoolBlock{use, blocks};
  while (!blocks.compare_exchange_weak(block->next, block)) continue;
  return block;
}

PoolBlock* take(int use, int64_t bytes) {
  PoolBlock*& own = latest[use];
  if (own != nullptr && own->resident.load(std::memory_order_relaxed) >= bytes && own->try_take()) return own;
  own = take_largest(use);
  if (own == nullptr) own = add_block(use);
  return own;
}

char* reserve(PoolBlock& block, int64_t bytes) {
  if (bytes <= block.resident.load(std::memory_order_relaxed)) return block.memory.reserve(bytes);
  set_resident(block, 0);  // which stays true if the memory cannot grow
  char* const data = block.memory.reserve(bytes);
  set_resident(block, std::min(AlignedMemory::rounded(bytes), block.memory.capacity()));
  return data;
}

int64_t idle_bytes() {
  int64_t total = 0;
  for (const PoolBlock* block = blocks; block != nullptr; block = block->next) {
    if (!block->is_taken) total += block->resident;
  }
  return total;
}

// The largest blocks shrink first, and only by what is too much. So a plan whose arena is a little past the limit
// faults in only that little on each run.
void limit_idle_bytes(int64_t most) {
  for (int64_t excess = idle_bytes() - most; excess > 0; excess = idle_bytes() - most) {
    PoolBlock* const block = take_largest(-1);
    if (block == nullptr) return;
    if (const int64_t resident = block->resident; resident > 0)
      set_resident(*block, block->memory.keep_first(std::max<int64_t>(resident - excess, 0)));
    block->leave();
  }
}

void give_back(PoolBlock* block) {
  block->leave();
  if (total_resident.load(std::memory_order_relaxed) > kMostIdleBytes) limit_idle_bytes(kMostIdleBytes);
}

}  // namespace

void* scratch(ScratchLevel level, int64_t bytes) {
  constexpr int64_t kOverrun = 1024;
  if (bytes > kMostScratchBytes) throw std::bad_alloc();
  PoolBlock*& block = held_scratch[static_cast<int>(level)];
  if (block == nullptr) block = take(static_cast<int>(level), bytes + kOverrun);
  return reserve(*block, bytes + kOverrun);
}

void release_scratch() noexcept {
  for (PoolBlock*& block : held_scratch) {
    if (block != nullptr) give_back(std::exchange(block, nullptr));
  }
}

Arena::Arena(int64_t bytes) : block_(take(kArenaUse, bytes)) {
  try {
    data_ = reserve(*block_, bytes);
  } catch (...) {
    give_back(block_);
    throw;
  }
}

Arena::~Arena() { give_back(block_); }

void free_idle_memory() noexcept { limit_idle_bytes(0); }

int64_t pooled_bytes() noexcept { return total_resident; }

}  // namespace legato::cpu
