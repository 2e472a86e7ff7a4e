// Decides whether compiling pays: for a region, for a new signature, and for an executable. The back ends only report
// facts. Whether recording pays is another matter, which `runtime/payoff.h` decides.
#pragma once

#include "base/limits.h"
#include "region/backend.h"

namespace legato::region {

// What a function's options ask of its regions, and what those have taken so far.
struct Selection {
  bool excludes(uint32_t number) const;
  bool is_out_of_time() const;

  uint32_t fewest_ops = 0;  // zero leaves the choice to the back end
  Ref excluded;             // a container of regions' numbers
  bool takes_all = false;   // no region is too small, and no executable gains too little
  bool races = false;       // large products are measured against the framework's
  uint32_t numbered = 0;    // the latest region's number
  double seconds = 0;       // of compiling
};

inline constexpr const char* kTooSmall = "its region is too small to pay, or has not been compiled yet";

// Each gives null if it is worth taking. The reason for an extent without ops is empty.
const char* reason_to_replay(const graph::Graph& graph, const Extent& extent, const Selection& selection);
const char* reason_to_replay(const Estimate& estimate, const Subgraph& subgraph, const Selection& selection);

// An estimate of what it would cost to call the extent's ops one by one, beyond what it costs to enter a region.
int64_t nanoseconds_to_call(const graph::Graph& graph, const Extent& extent);

// Rations the compiles of one subgraph for a back end that compiles quickly, so that signatures that never come back do
// not make it slower than replay. A compile that one run does not pay for costs credit, and every call earns some.
class Budget {
 public:
  // A call has found an executable or a refusal without compiling.
  void note_hit() { credit_ = std::min(kMostCredit, credit_ + kHitIncome); }
  // A call needs a compile. This gives null if it may have one.
  const char* note_miss(const Selection& selection);
  // `executable` is null after a refusal.
  void note_compile(const Executable* executable, const Subgraph& subgraph);

  // Runs that keep giving up are followed by longer and longer rests, in which replay runs the calls.
  bool rests() {
    if (rest_ == 0) return false;
    --rest_;
    return true;
  }
  void note_success() { failures_ = 0; }
  void note_failure(const Selection& selection);

 private:
  static constexpr int kPrice = 128;
  static constexpr int kMostCredit = 48 * kPrice;
  static constexpr int kHitIncome = 16;
  static constexpr int kMissIncome = 1;

  int credit_ = kMostCredit;
  int failures_ = 0;  // the runs in a row that gave up
  int rest_ = 0;      // the calls that are still to be left to replay
};

// Rations the compiles of one region for a back end that compiles slowly.
class Quota {
 public:
  // Whether to ask the back end about a signature that no compilation could be bound to.
  bool is_worth_asking(const Signature& signature, const Traits& traits, const Selection& selection);
  bool is_used_up() const { return compilations.size() >= limits.region_compilations; }
  // Why the region may have no further compilation, or nothing.
  std::string prohibition() const;

  std::vector<std::shared_ptr<Compilation>> compilations;  // those that the region has used

 private:
  std::vector<uint64_t> sightings_;  // the hashes of the latest signatures
};

}  // namespace legato::region
