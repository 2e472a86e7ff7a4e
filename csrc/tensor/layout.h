// Sizes and strides. They are held inline, so that validating a call allocates nothing.
//
// The IR's are `Size`s. The types whose names start with `Fixed` hold the plain numbers of one call.
#pragma once

#include <algorithm>
#include <array>
#include <initializer_list>

#include "tensor/dtype.h"
#include "tensor/size.h"

namespace legato::tensor {

inline constexpr int kMaxRank = 8;

// At most kMaxRank numbers, one for each axis.
template <class Int>
class BasicDims {
 public:
  BasicDims() = default;
  BasicDims(int rank, Int value) : rank_(rank) { std::fill_n(items_.begin(), rank, value); }
  BasicDims(std::initializer_list<Int> items) : rank_(static_cast<int>(items.size())) {
    std::ranges::copy(items, items_.begin());
  }

  int rank() const { return rank_; }
  bool full() const { return rank_ == kMaxRank; }
  Int& operator[](int64_t axis) { return items_[axis]; }
  Int operator[](int64_t axis) const { return items_[axis]; }
  Int back() const { return items_[rank_ - 1]; }
  const Int* begin() const { return items_.data(); }
  const Int* end() const { return items_.data() + rank_; }

  void clear() { rank_ = 0; }
  void push_back(Int value) { items_[rank_++] = value; }
  void insert(int axis, Int value) {
    for (int i = rank_++; i > axis; --i) items_[i] = items_[i - 1];
    items_[axis] = value;
  }
  void erase(int axis) {
    --rank_;
    for (int i = axis; i < rank_; ++i) items_[i] = items_[i + 1];
  }

  Int product() const {
    Int result = 1;
    for (const Int item : *this) result *= item;
    return result;
  }
  bool operator==(const BasicDims& other) const {
    if (rank_ != other.rank_) return false;
    for (int i = 0; i < rank_; ++i) {
      if (items_[i] != other.items_[i]) return false;
    }
    return true;
  }

 private:
  int rank_ = 0;
  std::array<Int, kMaxRank> items_{};
};

using Dims = BasicDims<Size>;
using FixedDims = BasicDims<int64_t>;

// How a tensor lies in memory. Strides count elements, and may be zero or negative.
template <class Int>
struct BasicLayout {
  DType dtype = DType::kOther;
  BasicDims<Int> sizes;
  BasicDims<Int> strides;

  int rank() const { return sizes.rank(); }
  Int count() const { return sizes.product(); }
  Int bytes() const { return count() * size_of(dtype); }
  bool operator==(const BasicLayout&) const = default;
};

using Layout = BasicLayout<Size>;
using FixedLayout = BasicLayout<int64_t>;

FixedLayout fix(const Layout& layout, const Bindings& bindings);
// As in the call that the region is lowered for. It adds no condition.
FixedLayout hints_of(const Layout& layout);
Layout constant_layout(const FixedLayout& layout);
bool is_constant(const Layout& layout);

// The lowest and the highest element that a layout reaches, counted from its first one.
template <class Int>
struct BasicSpan {
  Int low = 0;
  Int high = 0;

  Int count() const { return high - low + 1; }
};

using Span = BasicSpan<Size>;

template <class Int>
BasicSpan<Int> span_of(const BasicLayout<Int>& layout) {
  BasicSpan<Int> span;
  for (int axis = 0; axis < layout.rank(); ++axis) {
    const Int reach = (layout.sizes[axis] - 1) * layout.strides[axis];
    (layout.strides[axis] < 0 ? span.low : span.high) += reach;
  }
  return span;
}

template <class Int = Size>
BasicLayout<Int> row_major(DType dtype, const BasicDims<Int>& sizes) {
  BasicLayout<Int> layout{dtype, sizes, sizes};
  Int stride = 1;
  for (int axis = sizes.rank(); axis-- > 0;) {
    layout.strides[axis] = stride;
    stride *= sizes[axis];
  }
  return layout;
}

// Whether the sizes agree, and the strides of all axes that are longer than one.
template <class Int>
bool same_strides(const BasicLayout<Int>& a, const BasicLayout<Int>& b) {
  if (a.sizes != b.sizes) return false;
  for (int axis = 0; axis < a.rank(); ++axis) {
    if (a.sizes[axis] != 1 && a.strides[axis] != b.strides[axis]) return false;
  }
  return true;
}

// These three also ignore the strides of axes of size one.
bool is_row_major(const Layout& layout);
bool is_dense(const Layout& layout);  // every element of its span is reached exactly once
bool may_overlap_itself(const Layout& layout);

// Whether a new tensor can have these very strides, those of its unit axes too.
bool can_be_allocated(const Layout& layout);

// How a new tensor's axes are ordered in memory, given the operands that it is computed from.
enum class Order : uint8_t {
  kRowMajor,      // always row-major
  kFirstOperand,  // by the operands' strides; the first operand that tells two axes apart decides
  kUnanimous,     // by the operands' strides; two axes change places only if no operand objects
};

// The strides of a new dense tensor. The operands are already broadcast to `sizes`.
Dims result_strides(Order order, const Dims& sizes, std::span<const Layout> operands);

// Likewise for an elementwise result. It can differ along axes of size one, which tell later ops its memory format.
// `broadcasts` says that an operand had other sizes, if only by lacking such axes.
Dims map_strides(Order order, const Dims& sizes, std::span<const Layout> operands, bool broadcasts);

std::optional<Dims> broadcast_sizes(const Dims& left, const Dims& right);
std::optional<Layout> broadcast_to(const Layout& layout, const Dims& sizes);

// The same elements in row-major order under other sizes, if strides can express that.
std::optional<Layout> reshaped(const Layout& layout, const Dims& sizes);

// Leaves out the last `count` numbers.
Dims without_last(Dims dims, int count);

}  // namespace legato::tensor
