// The array library's elementwise functions, on numbers and on arrays. Each gives null for what it leaves to the C API.
#pragma once

#include "loops/formulas.h"

namespace legato::loops {

// The result is an expression where there is a formula. Otherwise the library's own inner loop computes it at once.
const Value* apply_function(Emitter& emitter, PyObject* function, Values operands);
const Value* apply_operator(Emitter& emitter, Formula formula, Values operands);
// `target += operand` and the like, for an array.
const Value* apply_in_place(Emitter& emitter, Formula formula, const Value& target, const Value* operand);
const Value* where(Emitter& emitter, Values operands);

// A number is converted now, and an array when it is read.
const Value* cast(Emitter& emitter, const Value* value, Element element);
// With the sizes that its parts broadcast to. It takes an exit where they do not.
const Value* expression(Emitter& emitter, Formula formula, Element element, Values parts);
// Whether a result that is made from these would be in row order.
bool are_ordered(Values operands);
// `target[...] = source`.
bool store_all(Emitter& emitter, const Value& target, const Value* source);

// Calls an inner loop. An operand is an address, or a number that is passed in place. It gives the slot of the last.
// It takes an exit on the flags that the error state minds, and on those of `errors`.
int32_t call_inner_loop(Emitter& emitter, adapter::InnerLoop loop, const Regs& sizes, const Regs& strides,
                        unsigned errors, Values operands);

}  // namespace legato::loops
