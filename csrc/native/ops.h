// The elementwise primitives. One row gives an op's enumerator, its name in Python and in listings, its arity and
// its traits.
// Which types an op takes is decided by its kernels: see kernels/elementwise.cpp.
#pragma once

#include <cstdint>

// clang-format off
#define LEGATO_OPS(OP)                                                                                                   \
  OP(Copy,      "copy",      1, 0) /* converts to the result's type */                                                   \
  OP(Bounded,   "bounded",   1, kMayGiveUp) /* a itself; gives up on an infinity */                                      \
  OP(Neg,       "neg",       1, 0)                                                                                       \
  OP(Abs,       "abs",       1, 0)                                                                                       \
  OP(Not,       "invert",    1, 0) /* of each bit; of the truth for bool */                                              \
  OP(Sqrt,      "sqrt",      1, 0)                                                                                       \
  OP(Floor,     "floor",     1, 0)                                                                                       \
  OP(Ceil,      "ceil",      1, 0)                                                                                       \
  OP(Trunc,     "trunc",     1, 0)                                                                                       \
  OP(Rint,      "rint",      1, 0) /* ties to even */                                                                    \
  OP(Exp,       "exp",       1, kTranscendental)                                                                         \
  OP(Expm1,     "expm1",     1, kTranscendental)                                                                         \
  OP(Log,       "log",       1, kTranscendental)                                                                         \
  OP(Log2,      "log2",      1, kTranscendental)                                                                         \
  OP(Log10,     "log10",     1, kTranscendental)                                                                         \
  OP(Log1p,     "log1p",     1, kTranscendental)                                                                         \
  OP(Sin,       "sin",       1, kTranscendental)                                                                         \
  OP(Cos,       "cos",       1, kTranscendental)                                                                         \
  OP(Tan,       "tan",       1, kTranscendental)                                                                         \
  OP(Asin,      "asin",      1, kTranscendental)                                                                         \
  OP(Acos,      "acos",      1, kTranscendental)                                                                         \
  OP(Atan,      "atan",      1, kTranscendental)                                                                         \
  OP(Tanh,      "tanh",      1, kTranscendental | kActivation)                                                           \
  OP(Erf,       "erf",       1, kTranscendental | kActivation)                                                           \
  OP(Sigmoid,   "sigmoid",   1, kTranscendental | kActivation)                                                           \
  OP(Gelu,      "gelu",      1, kTranscendental | kActivation | kMayGiveUp) /* gives up above half the largest number */ \
  OP(GeluTanh,  "gelu_tanh", 1, kTranscendental | kActivation)                                                           \
  OP(Silu,      "silu",      1, kTranscendental | kActivation)                                                           \
  OP(Rectify,   "rectify",   1, kActivation) /* a > 0 ? a : 0, so NaN gives 0 */                                         \
  OP(Hardswish, "hardswish", 1, kActivation)                                                                             \
  OP(Add,       "add",       2, 0)                                                                                       \
  OP(Sub,       "sub",       2, 0)                                                                                       \
  OP(Mul,       "mul",       2, 0)                                                                                       \
  OP(Div,       "div",       2, 0)                                                                                       \
  OP(FloorDiv,  "floor_div", 2, kMayGiveUp) /* as Python's; gives up on a divisor of 0 or -1 */                          \
  OP(Mod,       "mod",       2, kMayGiveUp) /* likewise */                                                               \
  OP(Index,     "index",     2, kMayGiveUp) /* a itself; gives up unless 0 <= a < b */                                   \
  OP(Left,      "lshift",    2, kMayGiveUp) /* gives up unless b is from 0 to below the width */                         \
  OP(Right,     "rshift",    2, kMayGiveUp) /* likewise */                                                               \
  OP(Pow,       "pow",       2, 0)                                                                                       \
  OP(Max,       "max",       2, 0) /* NaN if either is NaN; b if they are equal */                                       \
  OP(Min,       "min",       2, 0) /* likewise */                                                                        \
  OP(And,       "bit_and",   2, 0)                                                                                       \
  OP(Or,        "bit_or",    2, 0)                                                                                       \
  OP(Xor,       "bit_xor",   2, 0)                                                                                       \
  OP(Less,      "lt",        2, kComparison)                                                                             \
  OP(LessEqual, "le",        2, kComparison)                                                                             \
  OP(Equal,     "eq",        2, kComparison)                                                                             \
  OP(NotEqual,  "ne",        2, kComparison)                                                                             \
  OP(Where,     "where",     3, 0) /* a ? b : c */                                                                       \
  OP(Clamp,     "clamp",     3, 0) /* a within [b, c]; a itself if it is NaN or on a bound */                            \
  OP(Affine,    "affine",    3, kMultiplyAdd) /* a * b + c, rounded twice */                                             \
  OP(Fma,       "fma",       3, kMultiplyAdd) /* a * b + c, rounded once */
// clang-format on

namespace legato::native {

enum OpTrait : uint8_t {
  kTranscendental = 1,  // it costs many times what an addition does
  kActivation = 2,      // a product or a convolution can apply it to its results
  kMayGiveUp = 4,       // its kernel refuses some data
  kComparison = 8,      // its result is a bool
  kMultiplyAdd = 16,    // a convolution can apply it as a scale and a shift
};

enum class Op : uint8_t {
#define LEGATO_ENUMERATOR(id, name, arity, traits) k##id,
  LEGATO_OPS(LEGATO_ENUMERATOR)
#undef LEGATO_ENUMERATOR
};

struct OpInfo {
  Op op;
  const char* name;
  int arity;
  unsigned traits;
};

inline constexpr OpInfo kOps[] = {
#define LEGATO_INFO(id, name, arity, traits) {Op::k##id, name, arity, traits},
    LEGATO_OPS(LEGATO_INFO)
#undef LEGATO_INFO
};

constexpr const OpInfo& info(Op op) { return kOps[static_cast<int>(op)]; }
constexpr bool has_trait(Op op, OpTrait trait) { return (info(op).traits & trait) != 0; }
constexpr bool is_transcendental(Op op) { return has_trait(op, kTranscendental); }
constexpr bool may_give_up(Op op) { return has_trait(op, kMayGiveUp); }
constexpr bool is_multiply_add(Op op) { return has_trait(op, kMultiplyAdd); }
constexpr bool is_comparison(Op op) { return has_trait(op, kComparison); }

}  // namespace legato::native
