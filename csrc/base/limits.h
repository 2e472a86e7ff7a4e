// How much one compiled function may take. `docs/limits.md` says what happens past each, and a test compares the two.
#pragma once

#include <cstdint>

namespace legato {

struct Limits {
  // Of one recording. Past the first three a loop rolls.
  uint64_t unrolled_turns = 256;  // of a loop over a range or over rows
  uint64_t unrolled_statements = 20'000;
  uint64_t unrolled_operations = 5'000'000;  // of Python, such as a look-up or a call
  uint64_t statements = 250'000;
  uint64_t guards = 1'000'000;
  uint64_t inline_depth = 400;
  uint64_t container_items = 50'000;
  // Of one position.
  uint64_t variants = 32;
  // Of one function.
  uint64_t recording_seconds = 60;
  uint64_t compile_seconds = 1'800;
  uint64_t cache_megabytes = 512;
  // Of one compiled loop.
  uint64_t loop_compilations = 24;
  uint64_t loop_registers = 100'000;
  uint64_t loop_elements = 131'072;  // of one op
  // Of one region, for a back end that compiles slowly.
  uint64_t region_compilations = 16;
  // Of the tensors that one plan copies as they grow.
  uint64_t growing_bytes = 262'144;
  // Of the compile cache.
  uint64_t cached_regions = 256;
};

// Only tests change them.
inline Limits limits;

template <class Visit>
void for_each_limit(Visit visit) {
  visit("unrolled_turns", limits.unrolled_turns);
  visit("unrolled_statements", limits.unrolled_statements);
  visit("unrolled_operations", limits.unrolled_operations);
  visit("statements", limits.statements);
  visit("guards", limits.guards);
  visit("inline_depth", limits.inline_depth);
  visit("container_items", limits.container_items);
  visit("variants", limits.variants);
  visit("recording_seconds", limits.recording_seconds);
  visit("compile_seconds", limits.compile_seconds);
  visit("cache_megabytes", limits.cache_megabytes);
  visit("loop_compilations", limits.loop_compilations);
  visit("loop_registers", limits.loop_registers);
  visit("loop_elements", limits.loop_elements);
  visit("region_compilations", limits.region_compilations);
  visit("growing_bytes", limits.growing_bytes);
  visit("cached_regions", limits.cached_regions);
}

}  // namespace legato
