// The segment cache of one entry code object, for one class of module and one set of options.
#pragma once

#include <deque>
#include <memory>
#include <unordered_map>

#include "guard/tree.h"
#include "loops/cache.h"
#include "record/recorder.h"
#include "runtime/payoff.h"
#include "runtime/segment.h"

namespace legato::runtime {

// What of a function is compiled.
enum class Scope : uint8_t {
  kAll,
  kLoops,             // only those that get machine code; nothing is recorded
  kLoopsUnlessLarge,  // the same, until a loop's arrays prove large enough for regions; from then on, all
};

struct Options {
  BackendChoice backend;
  bool fullgraph = false;
  record::Dynamic dynamic = record::Dynamic::kWhenChanged;
  Scope scope = Scope::kAll;
};

// A guard or a check that failed, and so led to another recording.
struct Miss {
  std::string guard;
  std::string old_value;
  std::string new_value;
  Line place;            // that needed it
  uint64_t segment = 0;  // the number of the one that was recorded instead, if any was kept
};

struct Position {
  bool has_variant(const guard::Steps& steps) const;
  void add(std::shared_ptr<Segment> segment);
  void remove(const Segment* segment);
  void clear();

  std::vector<std::pair<Ref, int32_t>> stack;  // code object and instruction
  std::vector<std::shared_ptr<Segment>> variants;
  std::shared_ptr<const guard::Tree<Segment>> tree;
  std::shared_ptr<Segment> last;  // the one that was hit most recently
  record::History history;

  std::unordered_map<uint64_t, uint32_t> misses;    // by the site that needed the failed guard
  std::unordered_map<uint64_t, uint32_t> failures;  // by the site of the failed statement
  uint32_t recordings = 0;
  uint32_t refunded = 0;          // recordings that no longer count, since what they were for has died
  uint32_t limit_extensions = 0;  // times that a site was given up so that the rest could be recorded
  uint32_t wasted = 0;            // recordings that left nothing, and misses that were not recorded because of those
  bool walks_through_layers = false;  // its latest recording has, whether or not that was kept
  uint32_t set_ups = 0;               // recordings that ended at something done only once, such as an import
  uint32_t raises = 0;                // recordings that ended at an op that raised

  bool has_private_writes = false;  // some variant has

  // The rest of a frame that does not pay is left to CPython from here.
  struct HandOver {
    size_t depth = 0;         // of that frame, counting from one
    uint32_t losses = 0;      // in the calls that kept a ledger
    uint64_t until_call = 0;  // of the program, after which it is tried again
    uint64_t next_pause = 256;
    // In nanoseconds. The verdict goes by the shortest rest, since a recording or the scheduler may lengthen any.
    int64_t judged = 0;
    int64_t outgrown = 0;  // a rest that took much longer than that
  } hand_over;
  uint64_t last_call = 0;  // that kept a ledger and came by
  int64_t visits = 0;      // in that call

  std::unique_ptr<Position> stitched;  // has the stitched segments that start here as its variants
  uint64_t stitched_in_vain = 0;       // stitching last failed when the cache had kept this many recordings
};

class SegmentCache : NonCopyable {
 public:
  explicit SegmentCache(const Options& options);

  // Null if it is new.
  Position* find_position(interp::Machine& machine);
  Position& position_of(interp::Machine& machine);
  // Counts the segment's memory for as long as it lives.
  void charge(Segment& segment);
  size_t bytes() const { return *bytes_; }
  // The same object for the same reason at the same line.
  std::shared_ptr<const Boundary> intern(Boundary boundary);
  void note(Miss miss);
  // Takes away each variant that ends with this fork.
  void forget(const Fork& fork);
  // Takes away each variant that has a part of a call of this module.
  void forget_calls_of(const void* module);
  // In the order of their recording, and then those of its units. A stitched one stands for its parts.
  std::vector<std::shared_ptr<Segment>> segments() const;
  // The same by position.
  struct Recorded {
    uint32_t recordings;  // those too that have been replaced since
    std::vector<std::shared_ptr<Segment>> variants;
  };
  std::vector<Recorded> positions() const;

  const Options options;
  BackendChoice backend;
  record::Marks marks;
  loops::Cache loops;
  std::vector<std::shared_ptr<SegmentCache>> units;  // that its calls have run; see `driver/units.h`
  std::deque<Miss> misses;
  uint64_t recorded = 0;  // the number of the latest segment
  uint64_t kept = 0;      // recordings, as against stitched segments

  record::Recorder::Clock::duration recording_time{};
  std::shared_ptr<const Boundary> limit;  // the one that it has reached, after which it records no more

  bool has_tensor_work = false;
  Payoff payoff;

 private:
  std::vector<std::shared_ptr<Segment>> shown_at(const Position& position) const;

  std::unordered_multimap<uint64_t, Position> positions_;
  Position* recent_ = nullptr;
  std::shared_ptr<size_t> bytes_ = std::make_shared<size_t>();
  std::vector<std::shared_ptr<const Boundary>> boundaries_;
};

}  // namespace legato::runtime
