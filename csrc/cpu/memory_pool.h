// The process's one pool of memory for arenas and for kernels' scratch.
//
// Blocks stay mapped between runs, since faulting their pages in again can cost as much as a small model does. What
// nobody is using is limited to `kMostIdleBytes` in all, however many threads there are.
#pragma once

#include <cstdint>

namespace legato::cpu {

// A kernel that calls another one uses an earlier level than its callee.
enum class ScratchLevel : uint8_t { kKernel, kProduct, kPanels };

// This thread's memory for that level, aligned to a cache line, with room to overrun by a few vectors. It is valid
// until the thread asks for the same level again or releases it, and its contents are arbitrary.
void* scratch(ScratchLevel level, int64_t bytes);

// Gives this thread's scratch memory back to the pool.
void release_scratch() noexcept;

struct PoolBlock;

// Memory from the pool for one run's temporaries, aligned to a cache line.
class Arena {
 public:
  // Throws std::bad_alloc if there is no memory.
  explicit Arena(int64_t bytes);
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena();

  char* data() const { return data_; }

 private:
  PoolBlock* block_;
  char* data_;
};

// Returns all that nobody is using to the system.
void free_idle_memory() noexcept;

// How much of the pool's memory may have been touched, in use or not.
int64_t pooled_bytes() noexcept;

}  // namespace legato::cpu
