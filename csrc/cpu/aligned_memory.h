// A block of memory that grows on demand.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <memory>
#include <utility>

namespace legato::cpu {

inline constexpr int64_t kCacheLine = 64;

constexpr int64_t divide_up(int64_t value, int64_t step) { return (value + step - 1) / step; }
constexpr int64_t round_up(int64_t value, int64_t step) { return divide_up(value, step) * step; }

// How much a kernel packs at a time, so that it stays in a core's second-level cache beside what streams by.
int64_t packed_bytes();

// For a large block that is about to be written whole. Faulting it in by small pages can take longer than computing it.
void prefer_huge_pages(char* data, int64_t bytes);

// Gives the system the pages of a large block whose contents do not count. It stays usable.
void return_pages(char* data, int64_t bytes);

// Gives the system the pages that the C library has kept from freed allocations.
void return_freed_heap();

class AlignedMemory {
 public:
  // At least `bytes` bytes that start on a cache line. Growing loses the contents.
  char* reserve(int64_t bytes) {
    if (bytes > capacity_) grow(bytes);
    return data_.get();
  }
  int64_t capacity() const { return capacity_; }

  // Returns all but about the first `bytes` to the system, and gives how many are left. The rest stays usable, unless
  // nothing is left.
  int64_t keep_first(int64_t bytes);

  // The capacity that a request for this many bytes leads to.
  static int64_t rounded(int64_t bytes);

 private:
  void grow(int64_t bytes);

  struct Free {
    void operator()(char* data) const { std::free(data); }
  };

  std::unique_ptr<char, Free> data_;
  int64_t capacity_ = 0;
};

}  // namespace legato::cpu
