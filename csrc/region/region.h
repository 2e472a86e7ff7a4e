// The seam between replay and the back ends: a run of a graph's statements that something else can compute.
#pragma once

#include "region/cache.h"
#include "region/race.h"

namespace legato::region {

struct CompileCounts {
  uint64_t compiles = 0;
  uint64_t compile_hits = 0;
};

// Stands for the statements [first, last) of a graph's body. Several threads may be in `run` at once, since a kernel
// may release the GIL.
class Region {
 public:
  // The graph and the selection outlive the region, and the graph never changes.
  Region(const graph::Graph& graph, Extent extent, Selection& selection, CompileCounts& counts);

  const Site& site() const { return site_; }
  const Subgraph& subgraph() const { return entry_->subgraph; }

  enum class Mode : uint8_t {
    kPlain,
    kAtomic,       // no other thread may run unless one of eager's ops would let it, and compiling would
    kCompileOnly,  // it makes up for a compile that an atomic run has put off
  };
  enum class Outcome : uint8_t {
    kDone,      // as if replay had run the statements and their checks had passed; the outputs are in their slots
    kDeclined,  // nothing has changed, no error is set, and replay must run the statements
    kPutOff,    // likewise, and the region wants to compile for these inputs where other threads may run
  };
  // `arguments` holds the inputs.
  Outcome run(Arguments& arguments, Mode mode) noexcept;

  // Gives the region its function's next number, unless it has one, and excludes it if the options name that.
  void take_number();
  // The region's number, what its back end made of it, and why it ends. This may run Python.
  std::string listing() const;

  const uint32_t first;
  const uint32_t last;
  uint32_t number = 0;                   // zero until its back end is known to take it whole
  bool is_excluded = false;              // by the option `replay_regions`
  std::string refusal;                   // the latest reason for leaving a call to replay
  std::map<uint32_t, std::string> left;  // once it is split: the statements that were cut out, with the reasons

  // What `run` has compiled or found out since its segment last looked.
  struct News {
    CompileCounts counts;
    double seconds = 0;
    bool is_split = false;
    std::vector<std::unique_ptr<Region>> parts;  // they take this region's place if it is split
  };
  std::unique_ptr<News> news;

 private:
  const Traits& traits() const { return entry_->backend->traits; }
  News& own_news() { return *(news ? news : news = std::make_unique<News>()); }
  bool declines(const char* reason);

  Outcome try_to_run(Arguments& arguments, Mode mode);
  Executable::Outcome run_and_race(const Executable& executable, Arguments& arguments);
  bool may_compile(const Arguments& arguments);
  std::shared_ptr<Executable> compile(Arguments& arguments);
  std::shared_ptr<Executable> keep(const Signature& signature, CacheEntry::Answer answer);
  bool adopt(const std::shared_ptr<Compilation>& compilation, uint64_t CompileCounts::* count);
  void split(Cuts cuts);

  Site site_;
  Selection& selection_;
  std::shared_ptr<CacheEntry> entry_;
  Quota quota_;
  Race race_;
  Ref notes_;  // the back end's own
  uint32_t splits_ = 0;
};

}  // namespace legato::region
