// Measures a region's large products against the framework's own, so that a processor that the kernels were not tuned
// for never loses. The framework's results are thrown away, and it is stopped as soon as it is behind.
#pragma once

#include "region/backend.h"

namespace legato::region {

// Runs whose work is within a factor of four count as one size, and each size is decided once.
class Race {
 public:
  static bool is_worth_running(const Estimate& estimate);

  bool has_lost(const Estimate& estimate) const { return sizes_[size_of(estimate)].verdict == Verdict::kLost; }
  bool has_won_any() const;

  // After a run that took so long, with the arguments that it had. It may run the body's ops. No error stays set.
  void note_run(const Estimate& estimate, double seconds, const Arguments& arguments);

 private:
  enum class Verdict : uint8_t { kOpen, kWon, kLost };
  struct Record {
    float best = 0;  // seconds for a unit of work
    uint8_t runs = 0;
    Verdict verdict = Verdict::kOpen;
  };
  static constexpr size_t kSizes = 12;

  static size_t size_of(const Estimate& estimate);

  std::array<Record, kSizes> sizes_;
};

}  // namespace legato::region
