// The back end that a function's options choose, and how replay runs one of its regions.
#pragma once

#include "region/region.h"
#include "runtime/registers.h"

namespace legato::runtime {

using region::CompileCounts;
using region::Region;

// With neither `native` nor a compiler, replay runs everything.
struct BackendChoice {
  // In order and disjoint. They point into `graph` and to this object.
  std::vector<std::unique_ptr<Region>> regions_of(const graph::Graph& graph, CompileCounts& counts);
  // For each statement of the graph's body: why `native` leaves it to replay, or nothing if one of `regions` runs it.
  // A region that has left a call to replay gives its latest reason. This runs the rules again, so it is for reports.
  std::vector<std::string> replay_reasons(const graph::Graph& graph,
                                          std::span<const std::unique_ptr<Region>> regions) const;

  bool is_out_of_time() const { return selection.is_out_of_time(); }
  bool may_not_suit() const { return compiler && !suits; }
  // Raises if a call's arguments, or the graphs recorded so far, show that the compiler is for another framework.
  void check_framework(Args args, std::span<const graph::Graph* const> graphs);

  bool native = false;
  Ref compiler;  // a `legato.backends.compiler.Compiler`, or null
  region::Selection selection;
  bool suits = false;
};

// If it gives true, it is as if replay had run the region's statements and all their checks had passed. Each value that
// outlives the region is then in its register, and the caller releases the earlier values that end there.
// If it gives false, nothing has changed, no error is set, and the caller runs the statements itself.
bool run_on_registers(Region& region, Registers& registers) noexcept;

// Empties the compile cache. Regions that exist keep working.
void clear_compile_cache();

}  // namespace legato::runtime
