// Limits on the memory that kernels work in. What would need more is left to the framework.
#pragma once

#include <cstdint>

namespace legato::cpu {

// The temporaries of one plan.
inline constexpr int64_t kMostArenaBytes = int64_t{4} << 30;

// What one kernel copies or packs its operands to, on one thread.
inline constexpr int64_t kMostScratchBytes = int64_t{1} << 30;

// The arenas and the scratch memory that the whole process keeps between runs.
inline constexpr int64_t kMostIdleBytes = int64_t{128} << 20;

// How much more memory than eager a region may hold, for the sake of being one unit.
inline constexpr int64_t kMostExtraBytes = int64_t{64} << 20;

// A pointwise convolution of up to so many channels, which lie last, writes each result only once.
inline constexpr int64_t kMostChannelsAtOnce = 512;

}  // namespace legato::cpu
