// Products of float16 or bfloat16 matrices. They are added up in float32, with the bias, and rounded once.
#include "cpu/kernels/words.h"

namespace legato::cpu::LEGATO_ISA {
namespace {

using Halves = Matrix<const uint16_t>;

template <class Format>
LEGATO_INLINE void finish_row(const HalfProduct& p, const float* sums, int64_t row, Range columns) {
  uint16_t* const c = p.c.at(row, columns.first);
  const uint16_t* const bias = p.bias;
  for_vectors<float>(columns.count, [&](auto step) {
    const Vector<float> sum = step.get(sums);
    Format::put(step, c, bias != nullptr ? sum + Format::get(step, bias + columns.first) : sum);
  });
}

template <class Format>
bool multiply_few_rows(const HalfProduct& p) {
  auto* const a = static_cast<float*>(scratch(ScratchLevel::kProduct, p.rows * (p.depth + p.columns) * sizeof(float)));
  float* const sums = a + p.rows * p.depth;
  const Product<float> wide{p.rows, p.columns, p.depth, Single<Format>::rows(p.a, p.rows, p.depth, a), sums, p.columns};
  multiply_few_rows(wide, p.b_dtype, p.b, {});
  for (int64_t row = 0; row < p.rows; ++row) finish_row<Format>(p, sums + row * p.columns, row, {0, p.columns});
  return true;
}

// `left` is read where it lies, and `right` is packed. In the transposed product, b is on the left.
template <class Words>
class HalfPanels final : public Panels<float> {
 public:
  HalfPanels(const HalfProduct& p, Halves b)
      : p_(p),
        is_transposed_(b.row_stride == 1 && pays_to_transpose(p.rows, p.columns, p.depth)),
        left_(is_transposed_ ? b.transposed() : p.a),
        right_(is_transposed_ ? p.a.transposed() : b) {}

  bool run() const {
    const Matrix<const float> a =
        kInAWord == 2 ? Words::rows(left_, 0, 0, nullptr) : Matrix<const float>{nullptr, 0, 1};
    const auto [rows, columns] = is_transposed_ ? std::pair(p_.columns, p_.rows) : std::pair(p_.rows, p_.columns);
    return multiply<float>({rows, columns, p_.depth / kInAWord, a, nullptr, 0, kInAWord == 2}, *this);
  }

  void pack(float* panel, int64_t width, Range rows, Range columns) const override {
    Words::pack(panel, width, right_.from(rows.first * kInAWord, columns.first), rows.count * kInAWord, columns.count);
  }
  Area source(Range rows, Range columns) const override {
    return right_.from(rows.first * kInAWord, columns.first).area(rows.count * kInAWord, columns.count);
  }

  Matrix<const float> left(Range rows, Range depth, float* room) const override {
    const Halves strip = left_.from(rows.first, depth.first);
    for (int64_t row = rows.count; row < 2 * rows.count; ++row) {
      for (int64_t at = 0; at < depth.count; at += kCacheLine / 2) __builtin_prefetch(strip.at(row, at), 0, 2);
    }
    return Words::rows(strip, rows.count, depth.count, room);
  }

  void finish(Matrix<float> sums, Range rows, Range columns) const override {
    using Format = Words::Format;
    if (!is_transposed_) {
      for (int64_t i = 0; i < rows.count; ++i) finish_row<Format>(p_, sums.at(i, 0), rows.first + i, columns);
      return;
    }
    for_turned_rows(sums, rows.count, columns.count, [&](float* turned, Range part) {
      for (int64_t i = 0; i < part.count; ++i)
        finish_row<Format>(p_, turned + i * kBand, columns.first + part.first + i, rows);
    });
  }
  std::array<Area, 2> targets(Range rows, Range columns) const override {
    const Matrix<uint16_t> c = is_transposed_ ? p_.c.transposed() : p_.c;
    return {c.from(rows.first, columns.first).area(rows.count, columns.count)};
  }

 private:
  static constexpr int64_t kInAWord = Words::kInAWord;

  const HalfProduct& p_;
  bool is_transposed_;
  Halves left_;
  Halves right_;
};

}  // namespace

bool multiply(const HalfProduct& p) {
  const Halves b{reinterpret_cast<const uint16_t*>(p.b.data), p.b.row_stride, p.b.column_stride};
  const bool is_paired =
      p.dtype == DType::kBFloat16 && multiplies_pairs() && p.depth % 2 == 0 && Paired::takes(p.a) && Paired::takes(b);
  if (p.b_dtype != p.dtype || p.rows <= (is_paired || b.row_stride != 1 ? kFewRows / 2 : kFewRows))
    return for_half(p.dtype, [&]<class Format>(Format) { return multiply_few_rows<Format>(p); });
  if (is_paired) return HalfPanels<Paired>(p, b).run();
  return for_half(p.dtype, [&]<class Format>(Format) { return HalfPanels<Single<Format>>(p, b).run(); });
}

}  // namespace legato::cpu::LEGATO_ISA
