#include "native/aligned_memory.h"

#include <sys/mman.h>

#include <new>

namespace legato::native {

// Large blocks ask for huge pages. Those cost fewer faults, and lie evenly over a cache that goes by physical
// addresses.
void AlignedMemory::grow(int64_t bytes) {
  constexpr int64_t kLarge = 128 << 10;
  constexpr int64_t kHugePage = 2 << 20;
  const int64_t alignment = bytes >= kLarge ? kHugePage : kCacheLine;
  bytes = round_up(bytes, alignment);
  capacity_ = 0;
  data_.reset();
  data_.reset(static_cast<char*>(std::aligned_alloc(alignment, bytes)));
  if (!data_) throw std::bad_alloc();
  capacity_ = bytes;
#ifdef MADV_HUGEPAGE
  if (alignment == kHugePage) madvise(data_.get(), bytes, MADV_HUGEPAGE);
#endif
}

}  // namespace legato::native
