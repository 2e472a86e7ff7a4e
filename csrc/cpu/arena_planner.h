// Hands out ranges of a plan's arena, the lowest that fits first.
#pragma once

#include <map>

#include "cpu/aligned_memory.h"

namespace legato::cpu {

class ArenaPlanner {
 public:
  int64_t take(int64_t bytes) {
    constexpr int kMostGapsTried = 64;  // so that a range takes a bounded time, however many are in use
    bytes = round_up(bytes, kCacheLine);
    auto gap = gaps_.begin();
    for (int tried = 0; gap != gaps_.end() && tried < kMostGapsTried; ++gap, ++tried) {
      const auto [start, end] = *gap;
      if (end - start < bytes) continue;
      gaps_.erase(gap);
      if (start + bytes < end) gaps_.emplace(start + bytes, end);
      return start;
    }
    top_ += bytes;
    size_ = std::max(size_, top_);
    return top_ - bytes;
  }

  void give_back(int64_t start, int64_t bytes) {
    int64_t end = start + round_up(bytes, kCacheLine);
    auto next = gaps_.upper_bound(start);
    if (next != gaps_.end() && next->first == end) {
      end = next->second;
      next = gaps_.erase(next);
    }
    if (next != gaps_.begin() && std::prev(next)->second == start) {
      start = std::prev(next)->first;
      gaps_.erase(start);
    }
    if (end == top_) {
      top_ = start;
    } else {
      gaps_.emplace(start, end);
    }
  }

  int64_t size() const { return size_; }

 private:
  std::map<int64_t, int64_t> gaps_;  // from their starts to their ends; none touches another, or the top
  int64_t top_ = 0;                  // the end of the highest range in use
  int64_t size_ = 0;
};

}  // namespace legato::cpu
