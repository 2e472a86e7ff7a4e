// What the translation of a loop knows of a Python object: its form, and the registers that hold the rest.
#pragma once

#include <vector>

#include "adapter/elements.h"
#include "codegen/builder.h"
#include "guard/step.h"

namespace legato::loops {

using adapter::Element;
using codegen::kNoReg;
using codegen::Reg;
using codegen::Word;

inline constexpr Element kBool{Element::kBool, 1};
inline constexpr Element kInt64{Element::kSigned, 8};
inline constexpr Element kUInt64{Element::kUnsigned, 8};
inline constexpr Element kFloat32{Element::kFloat, 4};
inline constexpr Element kFloat64{Element::kFloat, 8};
inline constexpr Element kComplex{Element::kComplex, 16};

inline constexpr int kMostAxes = 6;
// No size, and no bound of a range, is larger. So the sum of a few needs no check for overflow.
inline constexpr Word kLargestSize = Word{1} << 48U;
inline constexpr Word kLargestCount = Word{1} << 56U;
inline constexpr codegen::Bounds kSizeBounds{0, kLargestSize};

// The registers of a value are its *leaves*.
enum class Kind : uint8_t {
  kNull,        // an empty slot
  kUnread,      // what `slot` of the loop's own frame held at the entry
  kConstant,    // `object`
  kOutside,     // what the guards load as `source`
  kNumber,      // one leaf, or two for a complex one
  kArray,       // the `Buffer` that owns its memory, its address, its sizes and its strides in bytes
  kSequence,    // a list or a long tuple that exists: the `Buffer` that holds it, and its address
  kExpression,  // an array that has yet to be computed, by `formula` from the parts; its sizes
  kTuple,       //
  kDisplay,     // a list, on its way to the function that reads it
  kSlice,       // three parts
  kRange,       // start, stop and step
  kMethod,      // the parts are the function and its first argument
  kCounter,     // an iterator over a range: what comes next, stop and step
  kCursor,      // an iterator over its part: the next index
  kEnumerate,   // the next count
  kZip,         //
};

enum class Formula : uint8_t;

struct Form {
  bool operator==(const Form&) const = default;
  bool is_iterator() const { return kind >= Kind::kCounter; }
  bool has_axes() const { return kind == Kind::kArray || kind == Kind::kExpression; }
  bool is_list() const { return kind == Kind::kSequence && is_writable; }
  bool is_numeric() const { return kind == Kind::kNumber || has_axes(); }
  // A number that can be an index.
  bool is_index() const { return kind == Kind::kNumber && element.is_integer() && element != kUInt64; }

  Kind kind = Kind::kNull;
  Element element;
  bool is_python = false;    // a number of Python's own, whose element is the widest of its kind
  bool is_whole = false;     // an array that is its buffer's very object, and no view of that
  bool is_writable = false;  // of a sequence: it is a list
  bool is_ordered = false;   // the strides of an array do not grow from axis to axis
  bool is_strict = false;    // of a `zip`
};

struct Value;
using Values = std::span<const Value* const>;
using Regs = std::vector<Reg>;

inline Regs to_regs(std::span<const Reg> regs) { return {regs.begin(), regs.end()}; }

// It never changes once it is made.
struct Value : Form {
  bool is(PyObject* constant) const { return kind == Kind::kConstant && object == constant; }
  bool has_owner() const { return kind == Kind::kArray || kind == Kind::kSequence; }

  int rank() const { return static_cast<int>(sizes().size()); }
  Reg owner() const { return leaves[0]; }
  Reg address() const { return leaves[1]; }
  std::span<const Reg> sizes() const {
    if (kind == Kind::kArray) return std::span(leaves).subspan(2, leaves.size() / 2 - 1);
    return kind == Kind::kExpression ? std::span(leaves) : std::span<const Reg>();
  }
  std::span<const Reg> strides() const { return std::span(leaves).last(leaves.size() / 2 - 1); }

  Regs leaves;
  std::vector<const Value*> parts;
  PyObject* object = nullptr;               // for `kOutside`, an example that lives only as long as the translation
  guard::Source source = guard::kNoSource;  // a tuple or a method from outside has one too
  int32_t slot = 0;
  Formula formula{};
};

// Visits a value and then its parts, but not the parts of one that the guards load whole.
template <class Visit>
void for_each_built(const Value& value, Visit&& visit) {
  if (value.source != guard::kNoSource) return;
  visit(value);
  for (const Value* part : value.parts) for_each_built(*part, visit);
}

inline codegen::Lane lane_of(Element element) {
  using enum codegen::Lane;
  if (element.is_inexact()) return element.bytes == 4 ? kF32 : kF64;
  const bool is_signed = element.kind == Element::kSigned;
  if (element.bytes == 1) return is_signed ? kI8 : kU8;
  if (element.bytes == 2) return is_signed ? kI16 : kU16;
  return element.bytes == 8 ? kI64 : is_signed ? kI32 : kU32;
}

}  // namespace legato::loops
