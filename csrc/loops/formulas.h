// The arithmetic on one element, or on a vector of them, as the array library does it.
#pragma once

#include <string_view>

#include "loops/emitter.h"

namespace legato::loops {

enum class Formula : uint8_t {
  kNone,
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kFloorDivide,
  kRemainder,
  kPower,
  kMatmul,
  kShiftLeft,
  kShiftRight,
  kAnd,
  kOr,
  kXor,
  kInvert,
  kNegative,
  kPositive,
  kAbsolute,
  kSquare,
  kRoot,
  kReciprocal,
  kMaximum,
  kMinimum,
  kFloor,
  kCeiling,
  kTruncate,
  kRound,
  kIsNan,
  kLogicalAnd,
  kLogicalOr,
  kLogicalNot,
  kLess,
  kLessEqual,
  kEqual,
  kNotEqual,
  kGreater,
  kGreaterEqual,
  // Only in expressions.
  kCast,
  kWhere,
  kTake,  // the first part at the indices in the second
};

inline bool is_comparison(Formula formula) { return formula >= Formula::kLess && formula <= Formula::kGreaterEqual; }
Formula formula_named(std::string_view name);
// The library's function for it.
PyObject* function_for(Formula formula);

struct Item {
  Reg real;
  Reg imaginary = kNoReg;
};
inline Item item_of(const Value& number) {
  return {number.leaves[0], number.leaves.size() > 1 ? number.leaves[1] : kNoReg};
}

// Whose rules hold where a result does not fit.
enum class Rules : uint8_t {
  kArrays,   // integers wrap, and floats raise flags
  kScalars,  // the library warns about integers too
  kPython,   // integers grow, and floats raise no flags
};

// For operands of this element.
bool can_compute(Formula formula, Element element);
bool can_compute_vectors(Formula formula, Element element);
// Whether its code has checks, apart from those of the flags.
bool may_exit(Formula formula, Element element);

Item compute(Emitter& emitter, Formula formula, Element element, std::span<const Item> operands, Rules rules);
Condition compare(Emitter& emitter, Formula comparison, Element element, Reg a, Reg b);
Condition truth_of(Emitter& emitter, Item item);

inline bool can_convert(Element from, Element to) { return from != kComplex || to == kComplex; }
// An integer that does not fit wraps under the rules of arrays, and otherwise takes an exit.
Item convert(Emitter& emitter, Item item, Element from, Element to, Rules rules);
// The same for a number, as an operand or as an item that is stored.
Item convert(Emitter& emitter, const Value& number, Element to);

}  // namespace legato::loops
