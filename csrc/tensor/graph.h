// The tensor IR: a region's arithmetic in functional SSA form, as flat data.
//
// A value is a block of elements that never changes. Each node defines one. An operand is a view of a value, so a chain
// of slices, transposes and reshapes is no node at all. A write is a node with a `base`: its value is the base's, but
// for the elements in its output view. The graph lists the values that the caller gets, and those that inputs end with.
#pragma once

#include "tensor/layout.h"
#include "tensor/primitives.h"

namespace legato::tensor {

using ValueId = int32_t;
inline constexpr ValueId kNoValue = -1;

struct Value {
  enum class Origin : uint8_t {
    kNode,
    kInput,
    kConstant,
    kSize,       // one element, which holds a size
    kUndefined,  // a new tensor that nothing has written to
  };

  Origin origin = Origin::kNode;
  int32_t index = 0;        // among the arguments of a run, the words of the constants, or the graph's `sizes`
  Layout layout;            // of the tensor that it was made for. Views count their offsets from its first element
  bool is_tracked = false;  // it needs a gradient
};

struct View : Layout {
  ValueId value = kNoValue;
  bool is_detached = false;  // no gradient flows back through it
  Size offset;               // in elements

  explicit operator bool() const { return value != kNoValue; }
  // The value comes first, so that views of two values are told apart without a question about their sizes.
  bool operator==(const View& other) const {
    return value == other.value && offset == other.offset && is_detached == other.is_detached &&
           static_cast<const Layout&>(*this) == other;
  }
};

// A window that slides over the last two axes. Each pair is (vertical, horizontal).
struct Window {
  using Pair = std::array<int64_t, 2>;

  Pair size{1, 1};
  Pair stride{1, 1};
  Pair dilation{1, 1};
  Pair before{};  // padding
  Pair after{};

  bool operator==(const Window&) const = default;
};

// A convolution whose result has its channels last reads up to so many channels however they lie.
inline constexpr int64_t kMostPlanesInPlace = 4;

// Which of the candidates for a maximum, a minimum or a clamp get the gradient where they are equal. For a clamp, x is
// the first and the bound is the last.
enum class Ties : uint8_t { kShared, kFirst, kLast };
inline constexpr const char* kTiesNames[] = {"shared", "first", "last"};

// How a sort finds its first entries, which decides the order of equal ones. All but the first are libstdc++'s
// algorithms, as the frameworks use them: `sort`, `partial_sort`, and `nth_element` with or without a `sort` after it.
enum class Selection : uint8_t { kStable, kUnstable, kByHeap, kByPartition, kUnsorted };
inline constexpr const char* kSelectionNames[] = {"stable", "unstable", "heap", "partition", "unsorted"};

// One row gives an attribute's type, its name and its default, which the printer leaves out.
// clang-format off
#define LEGATO_ATTRIBUTES(ROW)                                                                                         \
  ROW(Window,  window,       Window())                                                                                 \
  ROW(bool,    channels_last, false)        /* of a window's result; see `turn_channels_last` */                       \
  ROW(Op,      combiner,     Op::kCopy)     /* of a reduction, scan or pool; how a convolution's scale rounds */       \
  ROW(Op,      activation,   Op::kCopy)     /* of an epilogue: an activation, or a clamp between `low` and `high` */   \
  ROW(double,  low,          0)             /* softmax, attention: no input counts for less, relative to the largest */\
  ROW(double,  high,         0)                                                                                        \
  ROW(double,  epsilon,      0)             /* of normalize */                                                         \
  ROW(double,  scale,        1)             /* attention multiplies its scores by it, and a pool divides by it */      \
  ROW(double,  fill,         0)             /* attention: the scaled score where the condition is `fills_where` */     \
  ROW(bool,    fills_where,  true)                                                                                     \
  ROW(bool,    zeros_masked, false)         /* attention: a query whose keys are all masked gets zeros */              \
  ROW(bool,    causal,       false)         /* of attention */                                                         \
  ROW(bool,    logarithm,    false)         /* of softmax */                                                           \
  ROW(bool,    from_end,     false)         /* gather: a negative index counts from the end */                         \
  ROW(Ties,    ties,         Ties::kShared)                                                                            \
  ROW(Selection, selection,  Selection::kStable)                                                                       \
  ROW(int64_t, frozen_row,   -1)            /* gather: the row that gets no gradient; scatter: that stays 0 */
// clang-format on

struct Attributes {
#define LEGATO_FIELD(type, name, otherwise) type name = otherwise;
  LEGATO_ATTRIBUTES(LEGATO_FIELD)
#undef LEGATO_FIELD

  bool operator==(const Attributes&) const = default;
};

struct Node {
  Op op = Op::kCopy;
  View output;  // of the value that it defines
  std::vector<View> inputs;
  Attributes attributes;
  ValueId base = kNoValue;  // the value that it is a write to. Without one, the output covers its whole value
};

struct Graph {
  // The value that an argument of a run must hold at the end.
  struct Result {
    ValueId value;
    int32_t argument;
  };

  ValueId add_value(const Value& value) {
    values.push_back(value);
    return static_cast<ValueId>(values.size() - 1);
  }

  std::vector<Value> values;
  std::vector<Node> nodes;          // in eager's order
  std::vector<Result> results;      // new tensors, and the inputs that are written
  std::vector<uint64_t> constants;  // the elements of each constant start at one of these words
  std::vector<Size> sizes;
  int32_t arguments = 0;  // inputs, and then new tensors
};

// Sums of floats are kept in double precision, so that long ones do not drift.
constexpr DType accumulator_type(Op combiner, DType dtype) {
  return combiner == Op::kAdd && dtype == DType::kFloat32 ? DType::kFloat64 : dtype;
}

template <class AnyNode>
bool is_plain_copy(const AnyNode& node) {
  return node.op == Op::kCopy && node.inputs[0].dtype == node.output.dtype;
}

// Whether a gradient of the node's value would flow on to this operand of it.
inline bool carries_gradient(const Graph& graph, const View& operand) {
  return operand && !operand.is_detached && graph.values[operand.value].is_tracked;
}

// The same graph with constants in place of all symbols.
Graph with_fixed_sizes(Graph graph, const Bindings& bindings);

// Whether its kernel may refuse the data that it meets. A softmax does so only if it has a floor.
bool may_give_up(const Node& node);

// The number in a floating-point constant of one element.
std::optional<double> constant_value(const Graph& graph, const View& view);

std::string print(const Dims& dims);
std::string print(const Graph& graph, const Node& node);
std::string print(const Graph& graph);

// What is wrong with the graph, or nothing. It goes by the hints, and adds no condition.
std::string find_defect(const Graph& graph);

}  // namespace legato::tensor
