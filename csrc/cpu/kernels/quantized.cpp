// Products with weights that a framework has quantized and packed. They are read where they lie.
#include <cmath>

#include "cpu/kernels/formats.h"
#include "cpu/kernels/register_tile.h"

namespace legato::cpu::avx2 {
NodeKernel quantized_kernel(Op op, DType dtype);
}

namespace legato::cpu::LEGATO_ISA {
namespace {

using V = Vector<float>;

// Weights of four bits, as [block of columns, depth, byte]. A block's first half of the columns has the low bits.
// For each group of the depth and each column there is a scale, and then the value that 8 stands for.
class Nibbles final : public Panels<float> {
 public:
  Nibbles(const FixedNode& node, char* const* bases)
      : bytes_(address<uint8_t>(node.inputs[1], bases)),
        half_(node.inputs[1].sizes[2]),
        scales_(bases[node.inputs[2].buffer] + node.inputs[2].offset * size_of(node.inputs[2].dtype)),
        is_narrow_(is_half(node.inputs[2].dtype)),
        product_{node.output.sizes[0],
                 node.output.sizes[1],
                 node.inputs[0].sizes[1],
                 {address<float>(node.inputs[0], bases), node.inputs[0].strides[0], 1},
                 address<float>(node.output, bases),
                 node.output.sizes[1]},
        group_(product_.depth / node.inputs[2].sizes[0]) {}

  bool run() const {
    if (product_.rows > 3) return multiply(product_, *this);
    const int64_t work = product_.work() + product_.columns * product_.depth;
    return parallel_for(product_.columns / (2 * half_), work, [&](int64_t begin, int64_t end) {
      for (int64_t block = begin; block < end; ++block) {
        for (int64_t row = 0; row < product_.rows; ++row) {
          int64_t byte = 0;
          for (; byte + 2 * kLanes<float> <= half_; byte += 2 * kLanes<float>) multiply_row<2>(row, block, byte);
          if (byte < half_) multiply_row<1>(row, block, byte);
        }
      }
      return true;
    });
  }

  [[gnu::flatten]] void pack(float* panel, int64_t width, Range rows, Range columns) const override {
    for (int64_t at = 0; at < columns.count; at += kLanes<float>) {
      const int64_t column = columns.first + at;
      const int shift = column / half_ % 2 == 0 ? 0 : 4;
      const uint8_t* const bytes = bytes_ + column / (2 * half_) * product_.depth * half_ + column % half_;
      for (int64_t k = rows.first, end = k + rows.count; k < end;) {
        const Scale scale = scale_at(k / group_, column);
        for (const int64_t stop = std::min(end, (k / group_ + 1) * group_); k < stop; ++k)
          store(panel + (k - rows.first) * width + at, scale(load_extended(bytes + k * half_) >> shift));
      }
    }
  }
  void finish(Matrix<float> /*sums*/, Range /*rows*/, Range /*columns*/) const override {}

 private:
  struct Scale {
    // Only the four lowest bits count.
    LEGATO_INLINE V operator()(Bits bits) const {
#ifdef __AVX512F__
      const V steps =
          _mm512_permutexvar_ps(bits, _mm512_setr_ps(-8, -7, -6, -5, -4, -3, -2, -1, 0, 1, 2, 3, 4, 5, 6, 7));
#else
      const V steps = with_bits((bits & Bits(15)) | Bits(as_bits(0x1p23F))) - (0x1p23F + 8);
#endif
      return xsimd::fma(steps, factor, middle);
    }

    V factor;
    V middle;
  };

  LEGATO_INLINE Scale scale_at(int64_t group, int64_t column) const {
    const int64_t place = group * product_.columns + column;
    if (is_narrow_) {
      const Bits pairs = load(reinterpret_cast<const uint32_t*>(scales_) + place);
      return {with_bits(pairs << 16), with_bits(pairs & Bits(kUpperHalf))};
    }
    const float* const pairs = reinterpret_cast<const float*>(scales_) + 2 * place;
    const V low = load(pairs);
    const V high = load(pairs + kLanes<float>);
    return {alternate<0>(low, high), alternate<1>(low, high)};
  }

  // The columns of `kVectors` vectors of bytes.
  template <int kVectors>
  [[gnu::flatten]] void multiply_row(int64_t row, int64_t block, int64_t byte) const {
    constexpr int64_t kAhead = 4096;
    const auto column_of = [&](int i) { return (2 * block + i % 2) * half_ + byte + i / 2 * kLanes<float>; };
    const int64_t stride = half_;
    const uint8_t* bytes = bytes_ + block * product_.depth * stride + byte;
    const float* a = product_.a.at(row, 0);
    V totals[2 * kVectors];
    for (V& total : totals) total = V(0.0F);
    for (int64_t group = 0; group < product_.depth / group_; ++group) {
      Scale scales[2 * kVectors];
      V sums[2 * kVectors];
      LEGATO_UNROLL
      for (int i = 0; i < 2 * kVectors; ++i) {
        scales[i] = scale_at(group, column_of(i));
        sums[i] = V(0.0F);
        __builtin_prefetch(scales_ + (group * product_.columns + column_of(i) + 2 * stride) * (is_narrow_ ? 4 : 8));
      }
      for (int64_t left = group_; left > 0; --left, bytes += stride) {
        __builtin_prefetch(bytes + kAhead);
        const V factor(*a++);
        LEGATO_UNROLL
        for (int i = 0; i < 2 * kVectors; i += 2) {
          const Bits bits = load_extended(bytes + i / 2 * kLanes<float>);
          sums[i] = xsimd::fma(factor, scales[i](bits), sums[i]);
          sums[i + 1] = xsimd::fma(factor, scales[i + 1](bits >> 4), sums[i + 1]);
        }
      }
      LEGATO_UNROLL
      for (int i = 0; i < 2 * kVectors; ++i) totals[i] += sums[i];
    }
    LEGATO_UNROLL
    for (int i = 0; i < 2 * kVectors; ++i) store(product_.c + row * product_.c_stride + column_of(i), totals[i]);
  }

  const uint8_t* bytes_;
  int64_t half_;  // of a block's columns, which is a whole number of vectors
  const char* scales_;
  bool is_narrow_;  // the scales are bfloat16
  Product<float> product_;
  int64_t group_;
};

bool nibble_matmul(const FixedNode& node, char* const* bases) { return Nibbles(node, bases).run(); }

#ifdef __AVX2__
using Words = Vector<int32_t>;

// Adds four products of an unsigned byte and a signed one to each word. Without VNNI, two of them must fit 16 bits.
// That instruction is spelt out, since the rest of this set must run on processors without it. The sum goes by value:
// an array whose element is such an operand would be kept in memory.
template <bool kHasVnni>
LEGATO_INLINE Words add_quads(Words sum, Words unsigned_bytes, Words signed_bytes) {
#ifdef __AVX512F__
  if constexpr (kHasVnni) {
    __m512i total = sum;
    __asm__("vpdpbusd %2, %1, %0" : "+v"(total) : "v"(unsigned_bytes.data), "v"(signed_bytes.data));
    return total;
  }
  return sum + Words(_mm512_madd_epi16(_mm512_maddubs_epi16(unsigned_bytes, signed_bytes), _mm512_set1_epi16(1)));
#else
  return sum + Words(_mm256_madd_epi16(_mm256_maddubs_epi16(unsigned_bytes, signed_bytes), _mm256_set1_epi16(1)));
#endif
}

// The levels are from 0 to 255, and are rounded to even.
LEGATO_INLINE void store_bytes(uint8_t* to, V levels) {
#ifdef __AVX512F__
  _mm_storeu_si128(reinterpret_cast<__m128i*>(to), _mm512_cvtepi32_epi8(_mm512_cvtps_epi32(levels)));
#else
  const __m256i words = _mm256_cvtps_epi32(levels);
  const __m128i halves = _mm_packs_epi32(_mm256_castsi256_si128(words), _mm256_extracti128_si256(words, 1));
  _mm_storel_epi64(reinterpret_cast<__m128i*>(to), _mm_packus_epi16(halves, halves));
#endif
}

// x is quantized to bytes on each call, in FBGEMM's steps, so that the result has the bits of PyTorch's.
// The weights are [block of the depth, block of columns, four of the depth, column and the four].
template <bool kHasVnni>
class DynamicProduct {
 public:
  DynamicProduct(const FixedNode& node, char* const* bases)
      : x_{address<float>(node.inputs[0], bases), node.inputs[0].strides[0], 1},
        layout_(node.inputs[1]),
        weights_(address<int8_t>(layout_, bases)),
        column_sums_(address<int32_t>(node.inputs[3], bases)),
        scales_(address<float>(node.inputs[4], bases)),
        finish_(Finish<float>::of(node, bases)),
        bias_(std::exchange(finish_.bias, nullptr)),
        product_{
            node.output.sizes[0], node.output.sizes[1], node.inputs[0].sizes[1], x_, address<float>(node.output, bases),
            node.output.sizes[1]},
        levels_(node.attributes.scale),
        stride_(round_up(product_.depth, kCacheLine)),
        bytes_(static_cast<uint8_t*>(scratch(ScratchLevel::kKernel, product_.rows * (stride_ + 2 * sizeof(float))))) {}

  bool run() {
    if (!choose_scale()) return false;
    parallel_for(product_.rows, 2 * product_.rows * product_.depth, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) quantize(row);
      return true;
    });
    const int64_t work = std::max(product_.work() / 3, product_.columns * product_.depth / 2);
    const int64_t panels = divide_up(product_.columns, kTileColumns);
    const int64_t fitting = std::max<int64_t>(1, packed_bytes() / (product_.depth * kTileColumns));
    const int64_t width =
        product_.rows <= kTileRows ? kTileColumns : divide_up(panels, divide_up(panels, fitting)) * kTileColumns;
    const int64_t blocks = divide_up(product_.columns, width);
    const int64_t height = round_up(rows_per_task(product_.rows, blocks, work), kTileRows);
    const int64_t bands = divide_up(product_.rows, height);
    parallel_for(blocks * bands, work, [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) {
        const int64_t row = task % bands * height;
        const int64_t column = task / bands * width;
        multiply({row, std::min(height, product_.rows - row)}, {column, std::min(width, product_.columns - column)});
      }
      return true;
    });
    return !finish_.outcome.gave_up();
  }

 private:
  static constexpr int kVectors = kRegisters == 32 ? 3 : 2;
  static constexpr int kTileRows = kRegisters == 32 ? 8 : 5;
  static constexpr int64_t kTileColumns = kVectors * kLanes<float>;

  // False if x is not finite, or all but zero.
  bool choose_scale() {
    constexpr double kLeastScale = 6.2e-5;
    auto* const extremes = reinterpret_cast<float*>(bytes_ + product_.rows * stride_);
    const bool is_ordered =
        parallel_for(product_.rows, product_.rows * product_.depth, [&](int64_t begin, int64_t end) {
          V least(0.0F);
          V most(0.0F);
          V unusual(0.0F);
          for (int64_t row = begin; row < end; ++row) {
            for_vectors<float>(product_.depth, [&](auto step) {
              const V x = step.get(x_.at(row, 0), 0);
              least = smaller(x, least);
              most = larger(x, most);
              unusual |= x * 0.0F;
            });
          }
          std::fill(extremes + 2 * begin, extremes + 2 * end, 0.0F);
          extremes[2 * begin] = xsimd::reduce_min(least);
          extremes[2 * begin + 1] = xsimd::reduce_max(most);
          return !xsimd::any(xsimd::isnan(unusual));
        });
    float least = 0;
    float most = 0;
    for (int64_t row = 0; row < product_.rows; ++row) {
      least = std::min(least, extremes[2 * row]);
      most = std::max(most, extremes[2 * row + 1]);
    }
    const double scale = (double{most} - least) / levels_;
    if (!is_ordered || scale < kLeastScale) return false;
    const bool from_least = -std::abs(least / scale) < levels_ - std::abs(most / scale);
    zero_ = static_cast<int32_t>(
        std::nearbyint(std::clamp(from_least ? -least / scale : levels_ - most / scale, 0.0, levels_)));
    scale_ = static_cast<float>(scale);
    return true;
  }

  void quantize(int64_t row) const {
    const V inverse(1.0F / scale_);
    const V zero(static_cast<float>(zero_));
    uint8_t* const to = bytes_ + row * stride_;
    for_vectors<float>(product_.depth, [&](auto step) {
      const V level = smaller(larger(xsimd::fma(step.get(x_.at(row, 0)), inverse, zero), V(0.0F)), V(255.0F));
      store_bytes(to + step.at, step.only(level));
    });
  }

  void multiply(Range rows, Range columns) const {
    for (int64_t done = 0, height = 0; done < rows.count; done += height) {
      height = next_rows(rows.count - done, kTileRows);
      for (int64_t at = 0; at < columns.count; at += kTileColumns)
        tile_of<kTileRows>(height, rows.first + done, columns.first + at);
      finish_.apply(product_, {rows.first + done, height}, columns);
    }
  }

  template <int kRows>
  void tile_of(int64_t height, int64_t row, int64_t column) const {
    if constexpr (kRows > 1) {
      if (height < kRows) return tile_of<kRows - 1>(height, row, column);
    }
    tile<kRows>(row, column);
  }

  // Where the weights of a vector of columns begin. One past the last column repeats the last vector.
  int64_t start_of(int64_t column) const {
    const int64_t width = layout_.sizes[3] / 4;
    column = std::min(column, (product_.columns - 1) / kLanes<float> * kLanes<float>);
    return column / width * layout_.strides[1] + column % width * 4;
  }

  template <int kRows>
  [[gnu::noinline]] void tile(int64_t row, int64_t column) const {
    constexpr int64_t kAhead = 4096;
    Words sums[kRows][kVectors];
    int64_t starts[kVectors];
    LEGATO_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      starts[v] = start_of(column + v * kLanes<float>);
      LEGATO_UNROLL
      for (int r = 0; r < kRows; ++r) {
        sums[r][v] = Words(0);
        __builtin_prefetch(product_.c + (row + r) * product_.c_stride + column + v * kLanes<float>);
      }
    }
    const int64_t stride = stride_;
    const int64_t step = layout_.sizes[3];
    const uint8_t* a = bytes_ + row * stride;
    const int8_t* block = weights_;
    for (int64_t left = divide_up(product_.depth, 4); left > 0; left -= layout_.sizes[2], block += layout_.strides[0]) {
      const int8_t* b = block;
      for (int64_t count = std::min(left, layout_.sizes[2]); count > 0; --count, a += 4, b += step) {
        Words quads[kVectors];
        LEGATO_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          __builtin_prefetch(b + starts[v] + kAhead, 0, kRows < kTileRows ? 3 : 2);
          quads[v] = load(reinterpret_cast<const int32_t*>(b + starts[v]));
        }
        LEGATO_UNROLL
        for (int r = 0; r < kRows; ++r) {
          const Words own(*reinterpret_cast<const int32_t*>(a + r * stride));
          LEGATO_UNROLL
          for (int v = 0; v < kVectors; ++v) sums[r][v] = add_quads<kHasVnni>(sums[r][v], own, quads[v]);
        }
      }
    }
    LEGATO_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const int64_t first = column + v * kLanes<float>;
      const int64_t lanes = std::clamp<int64_t>(product_.columns - first, 0, kLanes<float>);
      const auto get = [&](const float* from) { return load_first(from + first, lanes, V(0.0F)); };
      const Words offsets = xsimd::bitwise_cast<int32_t>(get(reinterpret_cast<const float*>(column_sums_))) * zero_;
      const V factors = get(scales_) * scale_;
      const V added = bias_ != nullptr ? get(bias_) : V(-0.0F);
      LEGATO_UNROLL
      for (int r = 0; r < kRows; ++r) {
        store_first(product_.c + (row + r) * product_.c_stride + first, lanes,
                    xsimd::fma(xsimd::to_float(sums[r][v] - offsets), factors, added));
      }
    }
  }

  Matrix<const float> x_;
  const FixedView& layout_;  // of the weights
  const int8_t* weights_;
  const int32_t* column_sums_;
  const float* scales_;
  Finish<float> finish_;
  const float* bias_;  // it is rounded together with the scale
  Product<float> product_;
  double levels_;  // the largest byte that x becomes
  int64_t stride_;
  uint8_t* bytes_;  // x, quantized
  float scale_ = 0;
  int32_t zero_ = 0;
};

// The width of the blocks tells which instructions FBGEMM uses. Without VNNI its sums saturate above 127 levels.
bool quantized_matmul(const FixedNode& node, char* const* bases) {
#ifdef __AVX512F__
  constexpr int64_t kWidthForVnni = 48;
  const int64_t width = node.inputs[1].sizes[3] / 4;
  if (width == kWidthForVnni && __builtin_cpu_supports("avx512vnni")) return DynamicProduct<true>(node, bases).run();
  if (width % kLanes<float> != 0) return avx2::quantized_kernel(node.op, DType::kFloat32)(node, bases);
#endif
  return node.attributes.scale < 128 && DynamicProduct<false>(node, bases).run();
}
#endif

}  // namespace

NodeKernel quantized_kernel(Op op, DType dtype) {
  if (dtype != DType::kFloat32) return nullptr;
#ifdef __AVX2__
  if (op == Op::kQuantizedMatmul) return quantized_matmul;
#endif
  return op == Op::kNibbleMatmul ? nibble_matmul : nullptr;
}

}  // namespace legato::cpu::LEGATO_ISA
