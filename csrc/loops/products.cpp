#include "loops/products.h"

#include <algorithm>

#include "cpu/float_flags.h"
#include "loops/elementwise.h"
#include "loops/indexing.h"
#include "loops/library.h"
#include "loops/sweeps.h"
#include "loops/totals.h"

namespace legato::loops {
namespace {

using enum Formula;

// The library's BLAS is the faster for long vectors that have no gaps.
bool is_short_enough(Emitter& emitter, const Value& a, const Value& b) {
  constexpr Word kLongest = 512;
  const auto is_dense = [&](const Value& one) {
    return one.kind == Kind::kArray && emitter.code.known(one.strides()[0]) == one.element.bytes;
  };
  if (a.element != kFloat64 || !is_dense(a) || !is_dense(b)) return true;
  if (emitter.is_general()) return false;
  emitter.exit_if(less(emitter.code.integer(kLongest), a.sizes()[0]), Why::kTooSpecial);
  return true;
}

// Whatever raises a flag in a sum of products leaves it not finite, and that is cheaper to see.
const Value* inner_product(Emitter& emitter, const Value* a, const Value* b) {
  const Regs unchecked = emitter.path.unchecked;
  const Value* const sum = reduce(emitter, kAdd, *expression(emitter, kMultiply, a->element, {{a, b}}), 1, false);
  if (a->kind == Kind::kArray && b->kind == Kind::kArray && a->element.is_inexact()) {
    emitter.path.unchecked = unchecked;
    emitter.watch(sum->leaves[0]);
  }
  return sum;
}

const Value* multiply_by_library(Emitter& emitter, const Value& a, const Value& b) {
  constexpr Word kMostProducts = Word{1} << 27U;  // some milliseconds
  codegen::Builder& code = emitter.code;
  const Element element = a.element;
  const auto loop = adapter::elements.find_loop(function_for(kMatmul), {{element, element, element}});
  if (!loop) return nullptr;
  const Reg zero = code.integer(0);
  const Value& left = *padded(emitter, a, 2 - a.rank(), 0);
  const Value& right = *padded(emitter, b, 0, 2 - b.rank());
  const Regs sizes{code.integer(1), left.sizes()[0], left.sizes()[1], right.sizes()[1]};
  const Reg products =
      emitter.compute_or_exit(Op::kMultiply, count_elements(emitter, {{sizes[1], sizes[3]}}), sizes[2]);
  emitter.exit_if(less(code.integer(kMostProducts), products), Why::kTooLarge);
  Regs kept;
  if (a.rank() == 2) kept.push_back(sizes[1]);
  if (b.rank() == 2) kept.push_back(sizes[3]);
  const Value* const result = allocate(emitter, element, kept.empty() ? Regs{sizes[0]} : kept);
  const Regs strides{zero,
                     zero,
                     zero,
                     left.strides()[0],
                     left.strides()[1],
                     right.strides()[0],
                     right.strides()[1],
                     a.rank() == 2 ? result->strides().front() : zero,
                     b.rank() == 2 ? result->strides().back() : zero};
  call_inner_loop(emitter, *loop, sizes, strides, 0, {{&left, &right, result}});
  if (!kept.empty()) return result;
  const Item item = load_item(emitter, *result, result->address());
  return emitter.number(element, false, item.real, item.imaginary);
}

const Value* outer(Emitter& emitter, PyObject* function, Values operands) {
  if (operands[0]->rank() != 1 || operands[1]->rank() != 1 || adapter::elements.arity_of(function) != 2) return nullptr;
  const Value* const column = padded(emitter, *materialize(emitter, operands[0]), 0, 1);
  return apply_function(emitter, function, {{column, operands[1]}});
}

const Value* cross(Emitter& emitter, Values operands) {
  codegen::Builder& code = emitter.code;
  const Element element = operands[0]->element;
  const auto fits = [&](const Value* vector) { return vector->rank() == 1 && vector->element == element; };
  if (element.kind != Element::kFloat || !std::ranges::all_of(operands, fits)) return nullptr;
  const Value& a = *materialize(emitter, operands[0]);
  const Value& b = *materialize(emitter, operands[1]);
  const Reg three = code.integer(3);
  for (const Value* vector : {&a, &b}) emitter.exit_if(!equal(vector->sizes()[0], three));
  const Value* const result = allocate(emitter, element, {&three, 1});
  const auto product = [&](Word i, Word j) {
    const auto at = [&](const Value& vector, Word index) {
      return item_of(*item_at(emitter, vector, code.integer(index % 3)));
    };
    return compute(emitter, kMultiply, element, {{at(a, i), at(b, j)}}, Rules::kArrays);
  };
  for (Word i = 0; i < 3; ++i) {
    const Item item =
        compute(emitter, kSubtract, element, {{product(i + 1, i + 2), product(i + 2, i + 1)}}, Rules::kArrays);
    code.store({lane_of(element)}, code.add(result->address(), code.integer(i * element.bytes)), item.real);
  }
  return result;
}

// The inverse, or with a second operand the solution. The inner loop tells a singular matrix by a flag.
const Value* solve(Emitter& emitter, Values operands) {
  constexpr Word kLargest = 256;  // some milliseconds
  codegen::Builder& code = emitter.code;
  const auto fits = [](const Value* one) { return one->element == kFloat64 && (one->rank() == 1 || one->rank() == 2); };
  if (operands[0]->rank() != 2 || !std::ranges::all_of(operands, fits)) return nullptr;
  const char* const name = operands.size() == 1       ? "invert_loop"
                           : operands[1]->rank() == 1 ? "solve_one_loop"
                                                      : "solve_loop";
  const auto loop = adapter::elements.find_loop(library::function(name), std::vector(operands.size() + 1, kFloat64));
  if (!loop) return nullptr;
  std::vector<const Value*> arrays;
  for (const Value* operand : operands) arrays.push_back(materialize(emitter, operand));
  const Reg size = arrays[0]->sizes()[0];
  for (const Reg other : {arrays[0]->sizes()[1], arrays.back()->sizes()[0]}) emitter.exit_if(!equal(size, other));
  emitter.exit_if(equal(count_elements(emitter, arrays.back()->sizes()), code.integer(0)));
  emitter.exit_if(less(code.integer(kLargest), size), Why::kTooLarge);
  Regs sizes{code.integer(1), size};
  if (operands.size() == 2 && operands[1]->rank() == 2) sizes.push_back(arrays[1]->sizes()[1]);
  const Value* const result = arrays.emplace_back(allocate(emitter, kFloat64, arrays.back()->sizes()));
  Regs strides(arrays.size(), code.integer(0));
  for (const Value* array : arrays) strides.insert(strides.end(), array->strides().begin(), array->strides().end());
  call_inner_loop(emitter, *loop, sizes, strides, cpu::kInvalid, arrays);
  return result;
}

}  // namespace

const Value* multiply_matrices(Emitter& emitter, Values operands) {
  const auto is_matrix = [](const Value* operand) { return operand->rank() == 1 || operand->rank() == 2; };
  if (operands.size() != 2 || !std::ranges::all_of(operands, is_matrix)) return nullptr;
  const std::optional<std::vector<Element>> elements = library::resolve(function_for(kMatmul), operands);
  if (!elements || elements->back() == kBool) return nullptr;
  const Element element = elements->back();
  const Value* a = cast(emitter, operands[0], element);
  const Value* b = cast(emitter, operands[1], element);
  emitter.exit_if(!equal(a->sizes().back(), b->sizes().front()));
  if (a->rank() + b->rank() == 2 && is_short_enough(emitter, *a, *b) && can_sum(emitter, element, a->sizes(), 1))
    return inner_product(emitter, a, b);
  a = materialize(emitter, a);
  b = materialize(emitter, b);
  const auto is_small = [&](Reg size) { return emitter.code.known(size).value_or(kLargestSize) <= 4; };
  if (element == kComplex || !std::ranges::all_of(a->sizes(), is_small) || !std::ranges::all_of(b->sizes(), is_small))
    return multiply_by_library(emitter, *a, *b);
  const Value* const products = expression(emitter, kMultiply, element, {{padded(emitter, *a, 0, b->rank() - 1), b}});
  return reduce(emitter, kAdd, *products, 1U << (a->rank() - 1), false);
}

const Value* call_product(Emitter& emitter, std::string_view name, Values operands) {
  if (name == "dot" || name == "matmul") return multiply_matrices(emitter, operands);
  if (operands.size() == 3 && name == "outer_of" && operands[0]->kind == Kind::kConstant)
    return outer(emitter, operands[0]->object, operands.last(2));
  if (operands.size() == 1 && name == "inv") return solve(emitter, operands);
  if (operands.size() != 2) return nullptr;
  if (name == "outer") return outer(emitter, function_for(kMultiply), operands);
  return name == "cross" ? cross(emitter, operands) : name == "solve" ? solve(emitter, operands) : nullptr;
}

}  // namespace legato::loops
