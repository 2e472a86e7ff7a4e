// The elementwise primitives. One row gives an op's enumerator, its name in Python and in listings, and its arity.
// Which types an op takes is decided by its kernels: see kernels/elementwise.cpp.
#pragma once

#include <cstdint>

// clang-format off
#define LEGATO_OPS(OP)                                                                     \
  OP(Copy,      "copy",      1) /* converts to the result's type */                       \
  OP(Bounded,   "bounded",   1) /* a itself; gives up on an infinity */                    \
  OP(Neg,       "neg",       1)                                                            \
  OP(Abs,       "abs",       1)                                                            \
  OP(Not,       "invert",    1) /* of each bit; of the truth for bool */                   \
  OP(Sqrt,      "sqrt",      1)                                                            \
  OP(Floor,     "floor",     1)                                                            \
  OP(Ceil,      "ceil",      1)                                                            \
  OP(Trunc,     "trunc",     1)                                                            \
  OP(Rint,      "rint",      1) /* ties to even */                                         \
  OP(Exp,       "exp",       1)                                                            \
  OP(Expm1,     "expm1",     1)                                                            \
  OP(Log,       "log",       1)                                                            \
  OP(Log2,      "log2",      1)                                                            \
  OP(Log10,     "log10",     1)                                                            \
  OP(Log1p,     "log1p",     1)                                                            \
  OP(Sin,       "sin",       1)                                                            \
  OP(Cos,       "cos",       1)                                                            \
  OP(Tan,       "tan",       1)                                                            \
  OP(Asin,      "asin",      1)                                                            \
  OP(Acos,      "acos",      1)                                                            \
  OP(Atan,      "atan",      1)                                                            \
  OP(Tanh,      "tanh",      1)                                                            \
  OP(Erf,       "erf",       1)                                                            \
  OP(Sigmoid,   "sigmoid",   1)                                                            \
  OP(Gelu,      "gelu",      1) /* gives up above half the largest number */               \
  OP(GeluTanh,  "gelu_tanh", 1)                                                            \
  OP(Silu,      "silu",      1)                                                            \
  OP(Rectify,   "rectify",   1) /* a > 0 ? a : 0, so NaN gives 0 */                        \
  OP(Hardswish, "hardswish", 1)                                                            \
  OP(Add,       "add",       2)                                                            \
  OP(Sub,       "sub",       2)                                                            \
  OP(Mul,       "mul",       2)                                                            \
  OP(Div,       "div",       2)                                                            \
  OP(FloorDiv,  "floor_div", 2) /* as Python's; gives up on a divisor of 0 or -1 */        \
  OP(Mod,       "mod",       2) /* likewise */                                             \
  OP(Index,     "index",     2) /* a itself; gives up unless 0 <= a < b */                 \
  OP(Left,      "lshift",    2) /* gives up unless b is from 0 to below the width */       \
  OP(Right,     "rshift",    2) /* likewise */                                             \
  OP(Pow,       "pow",       2)                                                            \
  OP(Max,       "max",       2) /* NaN if either is NaN; b if they are equal */            \
  OP(Min,       "min",       2) /* likewise */                                             \
  OP(And,       "bit_and",   2)                                                            \
  OP(Or,        "bit_or",    2)                                                            \
  OP(Xor,       "bit_xor",   2)                                                            \
  OP(Less,      "lt",        2)                                                            \
  OP(LessEqual, "le",        2)                                                            \
  OP(Equal,     "eq",        2)                                                            \
  OP(NotEqual,  "ne",        2)                                                            \
  OP(Where,     "where",     3) /* a ? b : c */                                            \
  OP(Clamp,     "clamp",     3) /* a within [b, c]; a itself if it is NaN or on a bound */ \
  OP(Affine,    "affine",    3) /* a * b + c, rounded twice */                             \
  OP(Fma,       "fma",       3) /* a * b + c, rounded once */
// clang-format on

namespace legato::native {

enum class Op : uint8_t {
#define LEGATO_ENUMERATOR(id, name, arity) k##id,
  LEGATO_OPS(LEGATO_ENUMERATOR)
#undef LEGATO_ENUMERATOR
};

struct OpInfo {
  Op op;
  const char* name;
  int arity;
};

inline constexpr OpInfo kOps[] = {
#define LEGATO_INFO(id, name, arity) {Op::k##id, name, arity},
    LEGATO_OPS(LEGATO_INFO)
#undef LEGATO_INFO
};

constexpr const OpInfo& info(Op op) { return kOps[static_cast<int>(op)]; }
constexpr bool is_transcendental(Op op) { return op >= Op::kExp && op <= Op::kSilu; }
constexpr bool may_give_up(Op op) {
  return op == Op::kBounded || op == Op::kGelu || (op >= Op::kFloorDiv && op <= Op::kRight);
}
constexpr bool is_multiply_add(Op op) { return op == Op::kAffine || op == Op::kFma; }
constexpr bool is_comparison(Op op) { return op >= Op::kLess && op <= Op::kNotEqual; }

}  // namespace legato::native
