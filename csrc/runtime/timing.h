// The time of something that happens often, from a sample of its occasions.
#pragma once

#include <algorithm>
#include <cstdint>

namespace legato::runtime {

// Whether the `count`th occasion is timed. The stride is a prime, so that it follows no rhythm of the program's.
inline bool is_sampled(uint64_t count) { return count <= 8 || count % 61 == 0; }

class Timing {
 public:
  void add(double seconds) {
    sum_ += seconds;
    longest_ = std::max(longest_, seconds);
    ++samples_;
  }
  // The mean without the longest, which cold caches or the scheduler may have lengthened.
  double usual() const { return samples_ > 1 ? (sum_ - longest_) / static_cast<double>(samples_ - 1) : sum_; }
  uint64_t samples() const { return samples_; }

 private:
  double sum_ = 0;
  double longest_ = 0;
  uint64_t samples_ = 0;
};

}  // namespace legato::runtime
