// A region for one input signature: primitives in order, which read and write strided views of buffers.
#pragma once

#include <stdexcept>
#include <string>
#include <vector>

#include "native/layout.h"
#include "native/ops.h"

namespace legato::native {

// The kernels cannot do this, or it is an error that the framework should report. The text says what.
class Unsupported : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

inline constexpr int32_t kNoBuffer = -1;

struct Buffer {
  enum class Home : uint8_t { kTemporary, kConstant, kArgument };

  Home home = Home::kTemporary;
  int32_t index = 0;  // among the graph's constants, or the arguments of a run (inputs and outputs alike)
  int64_t bytes = 0;
  bool is_input = false;  // an argument that the graph finds, so others may see what is written to it
};

struct View : Layout {
  int32_t buffer = kNoBuffer;
  int64_t offset = 0;  // in elements

  explicit operator bool() const { return buffer != kNoBuffer; }
  bool operator==(const View&) const = default;
};

// Each row lists a node's inputs; those in brackets may be absent. All but the first two write a whole new buffer.
enum class Kind : uint8_t {
  kMap,          // the operands of `op`, with the output's sizes
  kReduce,       // x. Combines with `op`; the output has x's sizes, and a stride of zero along each reduced axis
  kArgReduce,    // x, of three axes. The first index of the largest (`op` is kMax) or smallest along the middle one;
                 // gives up on NaN
  kScan,         // x, of three axes. Running sums (`op` is kAdd) or products along the middle one
  kIota,         // none. 0, 1, 2...
  kGather,       // tables [batch, row, column], indices [batch, index]. Those rows; gives up on an index out of range
  kSoftmax,      // x. Along the last axis
  kNormalize,    // x, [scale], [shift]. To mean 0 and variance 1 along the last axis
  kMatmul,       // a, b, [bias], [residual]. The leading axes are a batch, and agree
  kAttention,    // query, key, value, [mask to add], [condition for `fill`]. All are [batch, head, position, feature].
                 // Gives up as kPool
  kConvolution,  // x, weight, [bias], [scale], [shift], [residual]. x is [batch, channel, height, width].
                 // Gives up where a weight that is not finite may have met the padding
  kPool,         // x. The largest (`op` is kMax) or the sum of each window; gives up where that is not finite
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

struct Attributes {
  Window window;
  Op activation = Op::kCopy;  // of kConvolution and kMatmul: an op of one operand, or kClamp with `low` and `high`
  double low = 0;  // for kSoftmax and kAttention: the least that an input counts for, relative to its row's largest
  double high = 0;
  double epsilon = 0;  // of kNormalize
  double scale = 1;    // what kAttention multiplies its scores by, and kPool divides its results by
  double fill = 0;     // of kAttention: it replaces the scaled scores where the condition is `fills_where`
  bool fills_where = true;
  bool zeros_masked = false;  // of kAttention: a query whose keys are all masked gets zeros
  bool causal = false;        // of kAttention
  bool logarithm = false;     // of kSoftmax
  bool from_end = false;      // of kGather: a negative index counts from the end

  bool operator==(const Attributes&) const = default;
};

struct Node {
  Kind kind = Kind::kMap;
  Op op = Op::kCopy;
  View output;
  std::vector<View> inputs;
  Attributes attributes;
};

struct NodeGraph {
  std::vector<Buffer> buffers;
  std::vector<uint64_t> constants;  // the elements of each constant start at one of these words
  std::vector<Node> nodes;
  int32_t arguments = 0;
};

inline bool is_loop(const Node& node) { return node.kind == Kind::kMap || node.kind == Kind::kReduce; }
inline bool is_plain_copy(const Node& node) {
  return node.kind == Kind::kMap && node.op == Op::kCopy && node.inputs[0].dtype == node.output.dtype;
}
// `x = where(mask, value, x)` in place. It stores only the elements that the mask chooses.
inline bool is_masked_write(const Node& node) {
  return node.kind == Kind::kMap && node.op == Op::kWhere && node.inputs[2] == node.output;
}

// Whether the node's kernel may refuse the data that it meets.
bool may_give_up(const Node& node);

// The value of a view of a floating-point constant with one element.
std::optional<double> constant_value(const NodeGraph& graph, const View& view);

std::string print(const NodeGraph& graph, const Node& node);

}  // namespace legato::native
