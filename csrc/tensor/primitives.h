// The primitives. A row gives the enumerator, the name in Python and in printed graphs, the number of operands, the
// size rule and the traits. Elementwise operands are called a, b and c. Any others are listed
// above their row, and those in brackets may be absent.
//
// A kernel *gives up* on data that the framework would report or treat in its own way. The framework then runs the
// region. Which dtypes a primitive takes is up to its kernels.
#pragma once

#include <cstdint>

// clang-format off
#define LEGATO_PRIMITIVES(ROW) \
  ROW(Copy,        "copy",        1, kElementwise,   0) /* converts to the result's type */ \
  ROW(Bounded,     "bounded",     1, kElementwise,   kMayGiveUp) /* a itself; gives up on an infinity */ \
  ROW(Neg,         "neg",         1, kElementwise,   0) \
  ROW(Abs,         "abs",         1, kElementwise,   0) \
  ROW(Not,         "invert",      1, kElementwise,   0) /* of each bit; of the truth for bool */ \
  ROW(Sqrt,        "sqrt",        1, kElementwise,   0) \
  ROW(Floor,       "floor",       1, kElementwise,   0) \
  ROW(Ceil,        "ceil",        1, kElementwise,   0) \
  ROW(Trunc,       "trunc",       1, kElementwise,   0) \
  ROW(Rint,        "rint",        1, kElementwise,   0) /* ties to even */ \
  ROW(Exp,         "exp",         1, kElementwise,   kCostly) \
  ROW(Expm1,       "expm1",       1, kElementwise,   kCostly) \
  ROW(Log,         "log",         1, kElementwise,   kCostly) \
  ROW(Log2,        "log2",        1, kElementwise,   kCostly) \
  ROW(Log10,       "log10",       1, kElementwise,   kCostly) \
  ROW(Log1p,       "log1p",       1, kElementwise,   kCostly) \
  ROW(Sin,         "sin",         1, kElementwise,   kCostly) \
  ROW(Cos,         "cos",         1, kElementwise,   kCostly) \
  ROW(Tan,         "tan",         1, kElementwise,   kCostly) \
  ROW(Asin,        "asin",        1, kElementwise,   kCostly) \
  ROW(Acos,        "acos",        1, kElementwise,   kCostly) \
  ROW(Atan,        "atan",        1, kElementwise,   kCostly) \
  ROW(Tanh,        "tanh",        1, kElementwise,   kCostly | kActivation) \
  ROW(Erf,         "erf",         1, kElementwise,   kCostly | kActivation) \
  ROW(Sigmoid,     "sigmoid",     1, kElementwise,   kCostly | kActivation) \
  ROW(Gelu,        "gelu",        1, kElementwise,   kCostly | kActivation | kMayGiveUp) /* gives up on huge ones */ \
  ROW(GeluTanh,    "gelu_tanh",   1, kElementwise,   kCostly | kActivation) \
  ROW(Silu,        "silu",        1, kElementwise,   kCostly | kActivation) \
  ROW(Rectify,     "rectify",     1, kElementwise,   kActivation) /* a > 0 ? a : 0, so NaN gives 0 */ \
  ROW(Hardswish,   "hardswish",   1, kElementwise,   kActivation) \
  ROW(Add,         "add",         2, kElementwise,   0) \
  ROW(Sub,         "sub",         2, kElementwise,   0) \
  ROW(Mul,         "mul",         2, kElementwise,   0) \
  ROW(Div,         "div",         2, kElementwise,   0) \
  ROW(FloorDiv,    "floor_div",   2, kElementwise,   kMayGiveUp) /* as Python's; gives up on a divisor of 0 or -1 */ \
  ROW(Mod,         "mod",         2, kElementwise,   kMayGiveUp) /* likewise */ \
  ROW(Index,       "index",       2, kElementwise,   kMayGiveUp) /* a itself; gives up unless 0 <= a < b */ \
  ROW(Left,        "lshift",      2, kElementwise,   kMayGiveUp) /* gives up unless b is from 0 to below the width */ \
  ROW(Right,       "rshift",      2, kElementwise,   kMayGiveUp) /* likewise */ \
  ROW(Pow,         "pow",         2, kElementwise,   kCostly) \
  ROW(Max,         "max",         2, kElementwise,   0) /* NaN if either is NaN; b if they are equal */ \
  ROW(Min,         "min",         2, kElementwise,   0) /* likewise */ \
  ROW(And,         "bit_and",     2, kElementwise,   0) \
  ROW(Or,          "bit_or",      2, kElementwise,   0) \
  ROW(Xor,         "bit_xor",     2, kElementwise,   0) \
  ROW(Less,        "lt",          2, kElementwise,   kComparison) \
  ROW(LessEqual,   "le",          2, kElementwise,   kComparison) \
  ROW(Equal,       "eq",          2, kElementwise,   kComparison) \
  ROW(NotEqual,    "ne",          2, kElementwise,   kComparison) \
  ROW(Where,       "where",       3, kElementwise,   0) /* a ? b : c */ \
  ROW(Clamp,       "clamp",       3, kElementwise,   0) /* a within [b, c]; a itself if it is NaN or on a bound */ \
  ROW(Affine,      "affine",      3, kElementwise,   kMultiplyAdd) /* a * b + c, rounded twice */ \
  ROW(Fma,         "fma",         3, kElementwise,   kMultiplyAdd) /* a * b + c, rounded once */ \
  /* x */ \
  ROW(Reduce,      "reduce",      1, kReduced,       0) \
  /* x, of three axes. The first index of the extreme along the middle one; gives up on NaN */ \
  ROW(ArgReduce,   "arg_reduce",  1, kMiddleDropped, kMayGiveUp) \
  /* x, of three axes. Running totals along the middle one */ \
  ROW(Scan,        "scan",        1, kLikeFirst,     0) \
  /* 0, 1, 2... */ \
  ROW(Iota,        "iota",        0, kVector,        0) \
  /* tables [batch, row, column], indices [batch, index]. Those rows; gives up on an index out of range */ \
  ROW(Gather,      "gather",      2, kGathered,      kMayGiveUp) \
  /* x. Along the last axis */ \
  ROW(Softmax,     "softmax",     1, kLikeFirst,     0) \
  /* x, [scale], [shift]. To mean 0 and variance 1 along the last axis */ \
  ROW(Normalize,   "normalize",   3, kLikeFirst,     0) \
  /* a, b, [bias], [residual]. The leading axes are a batch, and agree */ \
  ROW(Matmul,      "matmul",      4, kProduct,       kTakesEpilogue) \
  /* query, key, value, [mask to add], [condition for `fill`]. Gives up where a result is not finite */ \
  ROW(Attention,   "attention",   5, kAttended,      kMayGiveUp) \
  /* x, weight, [bias], [scale], [shift], [residual]. Gives up where an infinite weight may have met the padding */ \
  ROW(Convolution, "convolution", 6, kFiltered,      kTakesEpilogue | kSlidesWindow) \
  /* x. The largest or the sum of each window; gives up where that is not finite */ \
  ROW(Pool,        "pool",        1, kPooled,        kMayGiveUp | kSlidesWindow)
// clang-format on

namespace legato::tensor {

// How the sizes of a node's output follow from its operands'. The verifier spells each out.
enum class SizeRule : uint8_t {
  kElementwise,  // all operands have the output's sizes
  kReduced,      // the output has x's sizes, and a stride of zero along each reduced axis
  kLikeFirst,
  kMiddleDropped,
  kVector,
  kGathered,  // [batch, index, column]
  kProduct,
  kAttended,  // every operand is [batch, head, position, feature]
  kFiltered,  // x is [batch, channel, height, width]
  kPooled,    // likewise
};

enum Trait : uint8_t {
  kCostly = 1,      // it takes many times as long as an addition
  kActivation = 2,  // it can be part of an epilogue
  kMayGiveUp = 4,
  kComparison = 8,      // its result is a bool
  kMultiplyAdd = 16,    // a convolution can apply it as a scale and a shift
  kTakesEpilogue = 32,  // its kernel can add a bias and a residual, and apply an activation
  kSlidesWindow = 64,
};

enum class Op : uint8_t {
#define LEGATO_ENUMERATOR(id, name, arity, size_rule, traits) k##id,
  LEGATO_PRIMITIVES(LEGATO_ENUMERATOR)
#undef LEGATO_ENUMERATOR
};

struct Primitive {
  Op op;
  const char* name;
  int arity;
  SizeRule size_rule;
  unsigned traits;
};

inline constexpr Primitive kPrimitives[] = {
#define LEGATO_ROW(id, name, arity, size_rule, traits) {Op::k##id, name, arity, SizeRule::size_rule, traits},
    LEGATO_PRIMITIVES(LEGATO_ROW)
#undef LEGATO_ROW
};

constexpr const Primitive& info(Op op) { return kPrimitives[static_cast<int>(op)]; }
constexpr bool has_trait(Op op, Trait trait) { return (info(op).traits & trait) != 0; }
constexpr bool is_elementwise(Op op) { return info(op).size_rule == SizeRule::kElementwise; }

}  // namespace legato::tensor
