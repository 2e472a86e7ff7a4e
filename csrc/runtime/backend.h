// A program's back end, and the options that choose among its regions.
#pragma once

#include "base/limits.h"
#include "runtime/region.h"

namespace legato::runtime {

// With neither `native` nor a compiler, replay runs everything.
struct Backend {
  // In order and disjoint. They may point into `graph` and to this back end.
  std::vector<std::unique_ptr<Region>> regions_of(const ir::Graph& graph, CompileCounts& counts);

  // Gives the region the next number, and excludes it if the options name that.
  void admit(Region& region);

  bool is_out_of_time() const { return seconds >= static_cast<double>(limits.compile_seconds); }
  bool may_not_suit() const { return compiler && !suits; }
  // Raises if a call's arguments, or the graphs recorded so far, show that the compiler is for another framework.
  void check_framework(Args args, std::span<const ir::Graph* const> graphs);

  bool native = false;
  Ref compiler;  // a `legato.backends.compiler.Compiler`, or null
  uint32_t fewest_ops = 0;
  Ref excluded;  // a container of regions' numbers
  uint32_t admitted = 0;
  double seconds = 0;  // of compiling
  bool suits = false;
};

// What an op costs apart from its data. NumPy's cost a tenth of a microsecond on a scalar or for a view, and under one
// on an array. The other frameworks' cost several.
enum class Weight : uint8_t { kScalar, kView, kLight, kHeavy };
Weight weight_of(const ir::Graph& graph, const ir::Statement& op);

// An estimate of what it would cost to call the ops of a region one by one, beyond what it costs to enter it.
int64_t nanoseconds_to_call(const ir::Graph& graph, const Region& region);

// With its number.
std::string listing_of(const Region& region);

// The regions of `graph` for `backend.compiler`. Each is compiled when it first runs.
std::vector<std::unique_ptr<Region>> compiler_regions(const ir::Graph& graph, Backend& backend);

}  // namespace legato::runtime
