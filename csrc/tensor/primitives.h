// The primitives. A row gives the enumerator, the name in Python and in printed graphs, the number of operands, the
// size rule, the traits and the derivative. Elementwise operands are called a, b and c. Any others are listed above
// their row, and those in brackets may be absent.
//
// The derivative is the gradient of one operand, given the result y and its gradient g. `first` and `second` say which
// operand that is. It is written in the terms of `derivatives.cpp`.
//
// A kernel *gives up* on data that the framework would report or treat in its own way. The framework then runs the
// region. Which dtypes a primitive takes is up to its kernels.
#pragma once

#include <cstdint>

// clang-format off
#define LEGATO_PRIMITIVES(ROW) \
  /* converts to the result's type */ \
  ROW(Copy,       "copy",      1, kElementwise, 0,                     converted(g, a)) \
  /* a itself; gives up on an infinity */ \
  ROW(Bounded,    "bounded",   1, kElementwise, kMayGiveUp,            g) \
  ROW(Neg,        "neg",       1, kElementwise, 0,                     -g) \
  ROW(Abs,        "abs",       1, kElementwise, 0,                     g * sign(a)) \
  /* of each bit; of the truth for bool */ \
  ROW(Not,        "invert",    1, kElementwise, 0,                     none()) \
  ROW(Sqrt,       "sqrt",      1, kElementwise, 0,                     g / (2 * y)) \
  ROW(Floor,      "floor",     1, kElementwise, 0,                     g * 0) \
  ROW(Ceil,       "ceil",      1, kElementwise, 0,                     g * 0) \
  ROW(Trunc,      "trunc",     1, kElementwise, 0,                     g * 0) \
  /* ties to even */ \
  ROW(Rint,       "rint",      1, kElementwise, 0,                     g * 0) \
  ROW(Exp,        "exp",       1, kElementwise, kCostly,               g * y) \
  ROW(Expm1,      "expm1",     1, kElementwise, kCostly,               g * (y + 1)) \
  ROW(Log,        "log",       1, kElementwise, kCostly,               g / a) \
  ROW(Log2,       "log2",      1, kElementwise, kCostly,               g / (a * M_LN2)) \
  ROW(Log10,      "log10",     1, kElementwise, kCostly,               g / (a * M_LN10)) \
  ROW(Log1p,      "log1p",     1, kElementwise, kCostly,               g / (a + 1)) \
  ROW(Sin,        "sin",       1, kElementwise, kCostly,               g * cos(a)) \
  ROW(Cos,        "cos",       1, kElementwise, kCostly,               g * -sin(a)) \
  ROW(Tan,        "tan",       1, kElementwise, kCostly,               g * (1 + y * y)) \
  ROW(Asin,       "asin",      1, kElementwise, kCostly,               g / sqrt(1 - a * a)) \
  ROW(Acos,       "acos",      1, kElementwise, kCostly,               -g / sqrt(1 - a * a)) \
  ROW(Atan,       "atan",      1, kElementwise, kCostly,               g / (1 + a * a)) \
  ROW(Tanh,       "tanh",      1, kElementwise, kCostly | kActivation, g * (1 - y * y)) \
  ROW(Erf,        "erf",       1, kElementwise, kCostly | kActivation, g * (M_2_SQRTPI * exp(-(a * a)))) \
  ROW(Sigmoid,    "sigmoid",   1, kElementwise, kCostly | kActivation, g * (1 - y) * y) \
  /* gives up on huge ones */ \
  ROW(Gelu,       "gelu",      1, kElementwise, kCostly | kActivation | kMayGiveUp, g * gelu_slope(a)) \
  ROW(GeluTanh,   "gelu_tanh", 1, kElementwise, kCostly | kActivation, g * gelu_tanh_slope(a)) \
  ROW(Silu,       "silu",      1, kElementwise, kCostly | kActivation, g * silu_slope(a)) \
  /* a > 0 ? a : 0, so NaN gives 0 */ \
  ROW(Rectify,    "rectify",   1, kElementwise, kActivation,           where(0 < y, g, 0)) \
  ROW(Hardswish,  "hardswish", 1, kElementwise, kActivation,           of_hardswish(g, a)) \
  ROW(Add,        "add",       2, kElementwise, 0,                     g) \
  ROW(Sub,        "sub",       2, kElementwise, 0,                     first ? g : -g) \
  ROW(Mul,        "mul",       2, kElementwise, 0,                     g * (first ? b : a)) \
  ROW(Div,        "div",       2, kElementwise, 0,                     first ? g / b : -g * (a / b / b)) \
  /* as Python's; gives up on a divisor of 0 or -1 */ \
  ROW(FloorDiv,   "floor_div", 2, kElementwise, kMayGiveUp,            none()) \
  /* likewise */ \
  ROW(Mod,        "mod",       2, kElementwise, kMayGiveUp,            none()) \
  /* a itself; gives up unless 0 <= a < b */ \
  ROW(Index,      "index",     2, kElementwise, kMayGiveUp,            none()) \
  /* gives up unless b is from 0 to below the width */ \
  ROW(Left,       "lshift",    2, kElementwise, kMayGiveUp,            none()) \
  /* likewise */ \
  ROW(Right,      "rshift",    2, kElementwise, kMayGiveUp,            none()) \
  ROW(Pow,        "pow",       2, kElementwise, kCostly,               of_power(site)) \
  /* NaN if either is NaN; b if they are equal */ \
  ROW(Max,        "max",       2, kElementwise, 0,                     of_extreme(site)) \
  /* likewise */ \
  ROW(Min,        "min",       2, kElementwise, 0,                     of_extreme(site)) \
  ROW(And,        "bit_and",   2, kElementwise, 0,                     none()) \
  ROW(Or,         "bit_or",    2, kElementwise, 0,                     none()) \
  ROW(Xor,        "bit_xor",   2, kElementwise, 0,                     none()) \
  ROW(Less,       "lt",        2, kElementwise, kComparison,           none()) \
  ROW(LessEqual,  "le",        2, kElementwise, kComparison,           none()) \
  ROW(Equal,      "eq",        2, kElementwise, kComparison,           none()) \
  ROW(NotEqual,   "ne",        2, kElementwise, kComparison,           none()) \
  /* a ? b : c */ \
  ROW(Where,      "where",     3, kElementwise, 0,                     second ? where(a, g, 0) : where(a, 0, g)) \
  /* a within [b, c]; a itself if it is NaN or on a bound */ \
  ROW(Clamp,      "clamp",     3, kElementwise, 0,                     of_clamp(site)) \
  /* a * b + c, rounded twice */ \
  ROW(Affine,     "affine",    3, kElementwise, kMultiplyAdd,          first ? g * b : second ? g * a : g) \
  /* a * b + c, rounded once */ \
  ROW(Fma,        "fma",       3, kElementwise, kMultiplyAdd,          first ? g * b : second ? g * a : g) \
  /* x */ \
  ROW(Reduce,     "reduce",    1, kReduced,     0,                     of_reduce(site)) \
  /* x, of three axes. The first index of the extreme along the middle one; gives up on NaN */ \
  ROW(ArgReduce,  "arg_reduce", 1, kMiddleDropped, kMayGiveUp,            none()) \
  /* x, of three axes. Running totals along the middle one */ \
  ROW(Scan,       "scan",      1, kLikeFirst,   0,                     of_scan(site)) \
  /* x, of two axes. For each row, the indices of its first entries in order, by the `combiner` and the `selection` */ \
  ROW(ArgSort,    "arg_sort",  1, kRowByRow,    0,                     none()) \
  /* a vector of bools. Where it is true; gives up unless that is as often as the result has elements */ \
  ROW(Positions,  "positions", 1, kVector,      kMayGiveUp,            none()) \
  /* 0, 1, 2... */ \
  ROW(Iota,       "iota",      0, kVector,      0,                     none()) \
  /* tables [batch, row, column], indices [batch, index]. Those rows; gives up on an index out of range */ \
  ROW(Gather,     "gather",    2, kGathered,    kMayGiveUp,            of_gather(site)) \
  /* rows [batch, index, column], indices [batch, index]. Tables in which each row is the sum of those sent to it */ \
  ROW(Scatter,    "scatter",   2, kScattered,   0,                     of_scatter(site)) \
  /* the same, as a write: each row in turn replaces the base's, or is added to it by the `combiner`. Others stay */ \
  ROW(Put,        "put",       2, kScattered,   0,                     g) \
  /* x. Along the last axis */ \
  ROW(Softmax,    "softmax",   1, kLikeFirst,   0,                     of_softmax(site)) \
  /* x, [scale], [shift]. To mean 0 and variance 1 along the last axis */ \
  ROW(Normalize,  "normalize", 3, kLikeFirst,   0,                     of_normalize(site)) \
  /* a, b, [bias], [residual]. The leading axes are a batch, and agree */ \
  ROW(Matmul,     "matmul",    4, kProduct,     kTakesEpilogue,        of_matmul(site)) \
  /* a, b [group, depth, column], the row of a at which each group ends. Gives up unless those cover a */ \
  ROW(GroupedMatmul, "grouped_matmul", 3, kRowByRow,    kMayGiveUp,            none()) \
  /* a, b as int8 in blocks of fours, [bias], b's sums and scales by column, [residual]. It quantizes a to `scale` */ \
  /* levels, and gives up if a is not finite or all but zero */ \
  ROW(QuantizedMatmul, "quantized_matmul", 6, kRowByRow,    kTakesEpilogue | kMayGiveUp, none()) \
  /* a, b as four bits in blocks of columns, b's scales and middles [group of the depth, column, 2] */ \
  ROW(NibbleMatmul, "nibble_matmul", 3, kRowByRow,    0,                     none()) \
  /* query, key, value, [mask to add], [condition for `fill`]. Gives up where a result is not finite */ \
  ROW(Attention,  "attention", 5, kAttended,    kMayGiveUp,            of_attention(site)) \
  /* query, key, value, [mask to add], the result's gradient. The gradients of the first three, one after another, */ \
  /* each laid out as [batch, position, head, feature] */ \
  ROW(AttentionGradient, "attention_gradient", 5, kVector,      0,                     none()) \
  /* x, weight, [bias], [scale], [shift], [residual]. Gives up where an infinite weight may have met the padding */ \
  ROW(Convolution, "convolution", 6, kFiltered,    kTakesEpilogue | kSlidesWindow, of_convolution(site)) \
  /* x, the gradient of a convolution of it. The weight's gradient */ \
  ROW(FilterGradient, "filter_gradient", 2, kFilters,     0,                     of_filter_gradient(site)) \
  /* x. The largest or the sum of each window; gives up where that is not finite */ \
  ROW(Pool,       "pool",      1, kPooled,      kMayGiveUp | kSlidesWindow, of_pool(site)) \
  /* x. Where in its channel the first largest element of each window lies */ \
  ROW(ArgPool,    "arg_pool",  1, kPooled,      0,                     none())
// clang-format on

namespace legato::tensor {

// Up to so many rows, a product's time goes into reading b. Its kernel then takes a b of any narrow type, and widens
// it.
inline constexpr int64_t kFewRows = 8;

// The columns in one block of a `quantized_matmul`'s b are a multiple of this.
inline constexpr int64_t kFewestQuads = 8;

// How the sizes of a node's output follow from its operands'. The verifier spells each out.
enum class SizeRule : uint8_t {
  kElementwise,  // all operands have the output's sizes
  kReduced,      // the output has x's sizes, and a stride of zero along each reduced axis
  kLikeFirst,
  kMiddleDropped,
  kRowByRow,  // it is a matrix with a row for each of its first operand's
  kVector,
  kGathered,   // [batch, index, column]
  kScattered,  // [batch, row, column]
  kProduct,
  kAttended,  // every operand is [batch, head, position, feature]
  kFiltered,  // x is [batch, channel, height, width]
  kFilters,   // [filter, channel, height, width]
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
#define LEGATO_ENUMERATOR(id, ...) k##id,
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
#define LEGATO_ROW(id, name, arity, size_rule, traits, derivative) \
  {Op::k##id, name, arity, SizeRule::size_rule, traits},
    LEGATO_PRIMITIVES(LEGATO_ROW)
#undef LEGATO_ROW
};

constexpr const Primitive& info(Op op) { return kPrimitives[static_cast<int>(op)]; }
constexpr bool has_trait(Op op, Trait trait) { return (info(op).traits & trait) != 0; }
constexpr bool is_elementwise(Op op) { return info(op).size_rule == SizeRule::kElementwise; }

// Whether it goes into a fused loop, which takes any strides, rather than to a kernel.
template <class AnyNode>
bool is_loop(const AnyNode& node) {
  return is_elementwise(node.op) || node.op == Op::kReduce;
}

}  // namespace legato::tensor
