// Python's own numbers, and the `math` module. Each function gives null for what it leaves to the C API.
#pragma once

#include "loops/formulas.h"

namespace legato::loops {

// Whether an operator on these goes by Python's rules, and not by the array library's.
bool are_pythons(Values operands);
const Value* apply_python_operator(Emitter& emitter, Formula formula, Values operands);

// For `int`, `float`, `bool` and `complex`.
std::optional<Element> element_of_python_type(PyObject* type);
// A call of one of those, on any numbers.
const Value* make_python_number(Emitter& emitter, Element element, Values operands);
const Value* round_to_int(Emitter& emitter, Formula rounding, const Value& number);
const Value* apply_math(Emitter& emitter, std::string_view name, Values operands);

// The C library's, for floats of this element. They may raise flags.
Reg float_power(Emitter& emitter, Element element, Reg base, Reg exponent, Rules rules);
Reg complex_magnitude(Emitter& emitter, Item number, Rules rules);
// For an exponent that is a small constant, by multiplying. Otherwise none.
Reg integer_power(Emitter& emitter, Element element, Reg base, Reg exponent, Rules rules);

}  // namespace legato::loops
