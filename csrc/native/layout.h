// Sizes and strides, held inline so that validating a call allocates nothing.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>

#include "ir/tensor_type.h"

namespace legato::native {

using ir::DType;

inline constexpr int kMaxRank = 8;

// At most kMaxRank numbers, one for each axis.
class Dims {
 public:
  Dims() = default;
  Dims(int rank, int64_t value) : rank_(rank) { std::fill_n(items_.begin(), rank, value); }
  Dims(std::initializer_list<int64_t> items) : rank_(static_cast<int>(items.size())) {
    std::ranges::copy(items, items_.begin());
  }

  int rank() const { return rank_; }
  bool full() const { return rank_ == kMaxRank; }
  int64_t& operator[](int64_t axis) { return items_[axis]; }
  int64_t operator[](int64_t axis) const { return items_[axis]; }
  int64_t back() const { return items_[rank_ - 1]; }
  const int64_t* begin() const { return items_.data(); }
  const int64_t* end() const { return items_.data() + rank_; }

  void clear() { rank_ = 0; }
  void push_back(int64_t value) { items_[rank_++] = value; }
  void insert(int axis, int64_t value) {
    for (int i = rank_++; i > axis; --i) items_[i] = items_[i - 1];
    items_[axis] = value;
  }
  void erase(int axis) {
    --rank_;
    for (int i = axis; i < rank_; ++i) items_[i] = items_[i + 1];
  }

  int64_t product() const {
    int64_t result = 1;
    for (const int64_t item : *this) result *= item;
    return result;
  }
  bool operator==(const Dims& other) const {
    if (rank_ != other.rank_) return false;
    for (int i = 0; i < rank_; ++i) {
      if (items_[i] != other.items_[i]) return false;
    }
    return true;
  }

 private:
  int rank_ = 0;
  std::array<int64_t, kMaxRank> items_{};
};

constexpr int64_t size_of(DType dtype) { return info(dtype).bytes; }
constexpr bool is_float(DType dtype) { return info(dtype).kind == ir::DTypeKind::kFloat; }
constexpr bool is_half(DType dtype) { return info(dtype).kind == ir::DTypeKind::kHalf; }
constexpr bool is_unsigned(DType dtype) { return info(dtype).kind == ir::DTypeKind::kUnsigned; }
constexpr bool is_integer(DType dtype) { return is_unsigned(dtype) || info(dtype).kind == ir::DTypeKind::kSigned; }

// How a tensor lies in memory. Strides count elements, and may be zero or negative.
struct Layout {
  DType dtype = DType::kOther;
  Dims sizes;
  Dims strides;

  int rank() const { return sizes.rank(); }
  int64_t count() const { return sizes.product(); }
  bool operator==(const Layout&) const = default;
};

// How a new tensor's axes are ordered in memory, given the operands that it is computed from.
enum class Order : uint8_t {
  kRowMajor,      // always row-major
  kFirstOperand,  // by the operands' strides; the first operand that tells two axes apart decides
  kUnanimous,     // by the operands' strides; two axes change places only if no operand objects
};

// The lowest and the highest element that a layout reaches, counted from its first one.
struct Span {
  int64_t low = 0;
  int64_t high = 0;
};

Layout row_major(DType dtype, const Dims& sizes);
Span span_of(const Layout& layout);

// These four ignore the strides of axes of size one.
bool same_strides(const Layout& a, const Layout& b);  // and the same sizes
bool is_row_major(const Layout& layout);
bool is_dense(const Layout& layout);  // every element of its span is reached exactly once
bool may_overlap_itself(const Layout& layout);

// Whether a new tensor can have these very strides, those of its unit axes too.
bool can_be_allocated(const Layout& layout);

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

std::string print(const Dims& dims);

}  // namespace legato::native
