// A block of memory that grows on demand.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <memory>
#include <utility>

namespace legato::native {

inline constexpr int64_t kCacheLine = 64;

constexpr int64_t divide_up(int64_t value, int64_t step) { return (value + step - 1) / step; }
constexpr int64_t round_up(int64_t value, int64_t step) { return divide_up(value, step) * step; }

class AlignedMemory {
 public:
  // At least `bytes` bytes that start on a cache line. Growing loses the contents.
  char* reserve(int64_t bytes) {
    if (bytes > capacity_) grow(bytes);
    return data_.get();
  }
  int64_t capacity() const { return capacity_; }

  void swap(AlignedMemory& other) noexcept {
    data_.swap(other.data_);
    std::swap(capacity_, other.capacity_);
  }

 private:
  void grow(int64_t bytes);

  struct Free {
    void operator()(char* data) const { std::free(data); }
  };

  std::unique_ptr<char, Free> data_;
  int64_t capacity_ = 0;
};

}  // namespace legato::native
