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
  int32_t index = 0;  // among the program's constants, or the arguments of a run (inputs and outputs alike)
  int64_t bytes = 0;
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
  kArgReduce,    // x. The first index of the largest (`op` is kMax) or smallest along the last axis; gives up on NaN
  kIota,         // none. 0, 1, 2...
  kGather,       // table, indices. Rows of the table; gives up on an index that is out of range
  kSoftmax,      // x. Along the last axis
  kNormalize,    // x, [scale], [shift]. To mean 0 and variance 1 along the last axis
  kMatmul,       // a, b, [bias]. The leading axes are a batch, and agree
  kAttention,    // query, key, value, [mask to add]. All are [batch, head, position, feature]. Gives up as kPool
  kConvolution,  // x, weight, [bias], [scale], [shift], [residual]. x is [batch, channel, height, width]
  kPool,         // x. The largest (`op` is kMax) or the mean of each window; gives up where that is not finite
};

// A window that slides over the last two axes. Each pair is (vertical, horizontal).
struct Window {
  using Pair = std::array<int64_t, 2>;

  Pair size{1, 1};
  Pair stride{1, 1};
  Pair dilation{1, 1};
  Pair before{};  // padding
  Pair after{};
};

struct Attributes {
  Window window;
  Op activation = Op::kCopy;  // of kConvolution: kCopy, kRectify, kHardswish, or kClamp with `low` and `high`
  double low = 0;             // for kSoftmax: the least that an input counts for, relative to its row's largest
  double high = 0;
  double epsilon = 0;      // of kNormalize
  double scale = 1;        // of kAttention's scores
  bool causal = false;     // of kAttention
  bool logarithm = false;  // of kSoftmax
  bool from_end = false;   // of kGather: a negative index counts from the end
};

struct Node {
  Kind kind = Kind::kMap;
  Op op = Op::kCopy;
  View output;
  std::vector<View> inputs;
  Attributes attributes;
};

// Part of an input, and the temporary that a node copies it to before the program overwrites it.
struct Backup {
  View original;
  View copy;
};

struct Program {
  std::vector<Buffer> buffers;
  std::vector<uint64_t> constants;  // each holds one element, in its first bytes
  std::vector<Node> nodes;
  std::vector<Backup> backups;  // in the order in which they are made
  int32_t arguments = 0;
};

// Whether the node's kernel may refuse the data that it meets.
bool may_give_up(const Node& node);

// The value of a view of a floating-point constant.
std::optional<double> constant_value(const Program& program, const View& view);

std::string print(const Program& program, const Node& node);

}  // namespace legato::native
