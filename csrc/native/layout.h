// Sizes and strides, held inline so that validating a call allocates nothing.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>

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

constexpr int64_t size_of(DType dtype) {
  constexpr int64_t kSizes[] = {0, 1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 2, 4, 8};
  return kSizes[static_cast<int>(dtype)];
}

// How a tensor lies in memory. Strides count elements, and may be zero or negative.
struct Layout {
  DType dtype = DType::kOther;
  Dims sizes;
  Dims strides;

  int rank() const { return sizes.rank(); }
  bool operator==(const Layout&) const = default;
};

}  // namespace legato::native
