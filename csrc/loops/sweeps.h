// Arrays in memory, and the loops over their elements that compute an expression: to keep it, store it or total it.
#pragma once

#include "loops/formulas.h"

namespace legato::loops {

bool is_unit(const Emitter& emitter, Reg size);

// Another view of the same buffer.
const Value* view_of(Emitter& emitter, const Value& array, Reg address, const Regs& sizes, const Regs& strides,
                     bool is_ordered);
// With new axes of size one before and after its own.
const Value* padded(Emitter& emitter, const Value& array, size_t before, size_t after);
Item load_item(Emitter& emitter, const Value& array, Reg address);
// It is an effect.
void store_item(Emitter& emitter, const Value& array, Reg address, Item item);

// Takes an exit if the array would be too large for a loop.
Reg count_elements(Emitter& emitter, std::span<const Reg> sizes);
// The same, sooner, for booleans and complex numbers: the library has vectors for those, and loops have none.
void limit_without_vectors(Emitter& emitter, Element element, std::span<const Reg> sizes);
Regs row_strides(Emitter& emitter, Element element, std::span<const Reg> sizes);
// An uninitialised array in row order.
const Value* allocate(Emitter& emitter, Element element, std::span<const Reg> sizes);
// A new array of these sizes, filled from a number, an array or an expression.
const Value* fill_new(Emitter& emitter, const Value& source, std::span<const Reg> sizes);
// Into memory that nothing else can see yet.
void copy(Emitter& emitter, const Value& target, const Value& source);
// Computes an expression, once, and those among the parts of a method. Any other value is given back.
const Value* materialize(Emitter& emitter, const Value* value);
// Does that with all on the stack, but for `spared`.
void materialize_stack(Emitter& emitter, const Value* spared = nullptr);

// The source has the target's element, and sizes that fit it. It is an effect.
void assign(Emitter& emitter, const Value& target, const Value& source);

// The index of a vector's first largest or least element, or else of its first NaN.
Reg find_extreme(Emitter& emitter, Formula extreme, const Value& vector);
// Combines the elements along the axes that have a bit in `axes`. It gives a number if no axis is left.
const Value* reduce(Emitter& emitter, Formula formula, const Value& source, unsigned axes, bool keeps_axes);

}  // namespace legato::loops
