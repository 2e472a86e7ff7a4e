// The seam between replay and the back ends: a run of a graph's statements that something else can compute.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "ir/graph.h"
#include "runtime/registers.h"

namespace legato::runtime {

struct CompileCounts {
  uint64_t compiles = 0;
  uint64_t compile_hits = 0;
};

// Stands for the statements [first, last) of a graph's body. Several threads may be in `run` at once, since a kernel
// may release the GIL.
class Region {
 public:
  Region(uint32_t first, uint32_t last) : first(first), last(last) {}
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;
  virtual ~Region() = default;

  // True: as if replay had run the statements and all their checks had passed. Each value defined here that is
  // released after `last - 1`, or never, is in its register. Replay releases the earlier values that end here.
  // False: nothing has changed, no error is set, and replay runs the statements itself.
  virtual bool run(Registers& registers) noexcept = 0;

  // The region as its back end got it.
  virtual std::string print() const = 0;

  const uint32_t first;
  const uint32_t last;
  uint32_t number = 0;       // among its program's; 0 until its back end is known to take it
  bool is_excluded = false;  // by the option `replay_regions`

  // What `run` has compiled or found out since its segment last looked.
  struct News {
    CompileCounts counts;
    double seconds = 0;
    bool is_split = false;
    std::vector<std::unique_ptr<Region>> parts;  // to take this one's place, if it is split
  };
  std::unique_ptr<News> news;
};

// The regions of `graph` that Legato's own kernels take, in order and disjoint. They may point into `graph`, which
// outlives them and never changes. With `take_all`, also those that are too small to gain anything.
std::vector<std::unique_ptr<Region>> native_regions(const ir::Graph& graph, bool take_all, CompileCounts& counts);

// Empties the compile cache. Regions that exist keep working.
void clear_compile_cache();

}  // namespace legato::runtime
