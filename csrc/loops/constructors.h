// The array library's functions that make new arrays. Each gives null for what it leaves to the C API.
#pragma once

#include <string_view>

#include "loops/call.h"

namespace legato::loops {

// By the names of `Adapter.loop_functions`.
const Value* call_constructor(Emitter& emitter, std::string_view name, const Call& call);

}  // namespace legato::loops
