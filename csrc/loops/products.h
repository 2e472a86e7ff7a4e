// Products of vectors and matrices, and linear systems. Each gives null for what it leaves to the C API.
#pragma once

#include <string_view>

#include "loops/call.h"

namespace legato::loops {

const Value* multiply_matrices(Emitter& emitter, Values operands);
// `dot`, `matmul`, `outer`, `outer_of`, `cross`, `inv` and `solve`, by those names.
const Value* call_product(Emitter& emitter, std::string_view name, Values operands);

}  // namespace legato::loops
