// The array library's functions, methods and attributes. Each gives null for what it leaves to the C API.
#pragma once

#include <string_view>

#include "loops/call.h"

namespace legato::loops {

// By the names of `Adapter.loop_functions`.
const Value* call_array_function(Emitter& emitter, std::string_view name, const Call& call);
// Of a number, an array or an expression.
const Value* numeric_attribute(Emitter& emitter, const Value* value, PyObject* name);

}  // namespace legato::loops
