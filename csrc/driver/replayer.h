// Finds a cached segment whose guards pass, and replays it. If that fails halfway, it has the recorder catch up.
#pragma once

#include "driver/stitcher.h"

namespace legato::driver {

class Replayer {
 public:
  Replayer(CallState& call, Stitcher& stitcher) : call_(call), stitcher_(stitcher) {}

  // False if no segment's guards pass at the position. The machine has not moved then, and `miss` says why.
  bool replay(Position& position, guard::Miss& miss);
  // Compiles what had to wait for a place where eager could let another thread run.
  void do_deferred_work() {
    if (!deferred_.empty()) run_deferred();
  }

 private:
  // `kRepeat` means that the variants or what they read have changed, so the guards must run again.
  enum class Outcome : uint8_t { kReplayed, kMissed, kRepeat };
  struct Lookup;

  bool replay_stitched(Position& position);
  Outcome replay_variant(Position& position, guard::Miss& miss);
  Outcome run(Lookup& lookup, Segment& segment, std::span<const guard::Source> places);
  // Whether others would see its writes too late, and could tell.
  bool breaks_order(const Segment& segment) const;
  bool is_safe_beside_threads(Lookup& lookup, const Segment& segment, const runtime::Registers& registers);
  void recover(Position& position, Segment& segment, runtime::Failure& failure);
  void compile(Segment& segment);
  void run_deferred();

  CallState& call_;
  Stitcher& stitcher_;
  runtime::DeferredWork deferred_;
};

}  // namespace legato::driver
