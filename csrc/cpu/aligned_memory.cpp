#include "cpu/aligned_memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#if __has_include(<malloc.h>)
#include <malloc.h>
#endif

#include <new>

namespace legato::cpu {
namespace {

constexpr int64_t kHugePage = 2 << 20;

// Large blocks ask for huge pages. Those cost fewer faults, and lie evenly over a cache that goes by physical
// addresses.
int64_t alignment_for(int64_t bytes) {
  constexpr int64_t kLarge = 128 << 10;
  return bytes >= kLarge ? kHugePage : kCacheLine;
}

}  // namespace

int64_t AlignedMemory::rounded(int64_t bytes) { return round_up(bytes, alignment_for(bytes)); }

int64_t packed_bytes() {
#ifdef _SC_LEVEL2_CACHE_SIZE
  static const int64_t cache = sysconf(_SC_LEVEL2_CACHE_SIZE);
#else
  constexpr int64_t cache = 0;
#endif
  return std::clamp<int64_t>(cache / 8 * 3, 192 << 10, 768 << 10);
}

void prefer_huge_pages(char* data, int64_t bytes) {
  const int64_t skipped = -reinterpret_cast<intptr_t>(data) & (kHugePage - 1);
  const int64_t covered = (bytes - skipped) / kHugePage * kHugePage;
  if (covered > 0) madvise(data + skipped, covered, MADV_HUGEPAGE);
}

void return_pages(char* data, int64_t bytes) {
  constexpr int64_t kWorthACall = 256 << 10;
  static const int64_t page = sysconf(_SC_PAGESIZE);
  const int64_t skipped = -reinterpret_cast<intptr_t>(data) & (page - 1);
  if (bytes >= kWorthACall) madvise(data + skipped, (bytes - skipped) / page * page, MADV_DONTNEED);
}

void return_freed_heap() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

void AlignedMemory::grow(int64_t bytes) {
  keep_first(0);
  const int64_t alignment = alignment_for(bytes);
  bytes = round_up(bytes, alignment);
  data_.reset(static_cast<char*>(std::aligned_alloc(alignment, bytes)));
  if (!data_) throw std::bad_alloc();
  capacity_ = bytes;
  prefer_huge_pages(data_.get(), bytes);
}

// Freeing a block is not enough, since the C library may keep its pages in one thread's heap.
int64_t AlignedMemory::keep_first(int64_t bytes) {
  const int64_t kept = bytes / kHugePage * kHugePage;
  if (capacity_ >= kHugePage) madvise(data_.get() + kept, capacity_ - kept, MADV_DONTNEED);
  if (kept == 0) {
    data_.reset();
    capacity_ = 0;
  }
  return kept;
}

}  // namespace legato::cpu
