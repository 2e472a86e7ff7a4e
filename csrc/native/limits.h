// The most scratch memory that one thread may use. What would need more is left to the framework.
#pragma once

#include <cstdint>

namespace legato::native {

// The temporaries of one plan. A thread keeps its arena from run to run, unless that is larger than the second figure.
inline constexpr int64_t kMostArenaBytes = int64_t{4} << 30;
inline constexpr int64_t kKeptArenaBytes = int64_t{1} << 30;

// What one kernel copies or packs its operands to.
inline constexpr int64_t kMostScratchBytes = int64_t{1} << 30;

}  // namespace legato::native
