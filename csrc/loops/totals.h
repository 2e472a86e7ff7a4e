// Sums, means, extremes and searches of arrays. Each gives null for what it leaves to the C API.
#pragma once

#include <string_view>

#include "loops/call.h"

namespace legato::loops {

// `sum`, `mean`, `max`, `min`, `any`, `all`, `argmax`, `argmin`, `var`, `std`, `norm` and `searchsorted`, by those
// names.
const Value* call_total(Emitter& emitter, std::string_view name, const Call& call);

// Whether the code should add up so many elements itself, along the axes that have a bit in `axes`.
bool can_sum(Emitter& emitter, Element element, std::span<const Reg> sizes, unsigned axes);

}  // namespace legato::loops
