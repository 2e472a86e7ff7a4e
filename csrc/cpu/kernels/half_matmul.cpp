// Products of float16 or bfloat16 matrices. They are added up in float32, with the bias, and rounded once.
//
// a's rows are adjacent elements, and so are either b's rows or its columns. A weight is read where it lies.
#include "cpu/kernels/halves.h"
#include "cpu/kernels/register_tile.h"

namespace legato::cpu::LEGATO_ISA {
namespace {

using V = Vector<float>;
using Halves = Matrix<const uint16_t>;

constexpr int64_t kFewRows = 4;  // up to so many, the time goes into reading b

struct HalfProduct {
  int64_t rows;
  int64_t columns;
  int64_t depth;
  Halves a;
  Halves b;
  const uint16_t* bias;
  Matrix<uint16_t> c;
  MapKernel narrow;

  int64_t work() const { return std::max(rows, kFewRows) * columns * depth / 4; }
};

// It overwrites the sums.
template <DType kHalf>
LEGATO_INLINE void finish_row(const HalfProduct& p, float* sums, int64_t row, Range columns) {
  if (p.bias != nullptr) {
    for_vectors<float>(columns.count, [&](auto step) {
      step.put(sums, step.get(sums) + get_widened<kHalf>(step, p.bias + columns.first));
    });
  }
  p.narrow(p.c.at(row, columns.first), sums, nullptr, nullptr, columns.count);
}

// With few rows, each task computes this many columns from a widened copy of a.
template <DType kHalf, class Sum>
bool multiply_few_rows(const HalfProduct& p, int64_t width, const Sum& sum) {
  return parallel_for(divide_up(p.columns, width), p.work(), [&](int64_t begin, int64_t end) {
    auto* const sums = static_cast<float*>(scratch(ScratchLevel::kProduct, p.rows * (width + p.depth) * sizeof(float)));
    float* const a = sums + p.rows * width;
    for (int64_t row = 0; row < p.rows; ++row) widen<kHalf>(a + row * p.depth, p.a.at(row, 0), p.depth);
    for (int64_t part = begin; part < end; ++part) {
      const Range columns{part * width, std::min(width, p.columns - part * width)};
      sum(a, columns, sums);
      for (int64_t row = 0; row < p.rows; ++row) finish_row<kHalf>(p, sums + row * width, row, columns);
    }
    return true;
  });
}

// b's columns are adjacent elements. Past the last one, it repeats that.
template <DType kHalf, int kRows>
[[gnu::flatten]] bool multiply_by_dots(const HalfProduct& p) {
  static constexpr int64_t kWidth = 48;
  static constexpr int kColumns = kRows > 2 && kRegisters == 16 ? 3 : 4;
  return multiply_few_rows<kHalf>(p, kWidth, [&](const float* a, Range columns, float* out) {
    const int64_t depth = p.depth;
    for (int64_t done = 0; done < columns.count; done += kColumns) {
      const uint16_t* b[kColumns];
      V sums[kRows][kColumns];
      LEGATO_UNROLL
      for (int j = 0; j < kColumns; ++j) b[j] = p.b.at(0, columns.first + std::min(done + j, columns.count - 1));
      LEGATO_UNROLL
      for (int i = 0; i < kRows * kColumns; ++i) sums[i / kColumns][i % kColumns] = V(0.0F);
      const uint16_t* const ahead = b[0] + 4 * kColumns * p.b.column_stride;
      for_vectors<float>(depth, [&](auto step) {
        LEGATO_UNROLL
        for (int64_t at = 0; at < kColumns * kLanes<float>; at += kCacheLine / sizeof(uint16_t))
          __builtin_prefetch(ahead + step.at * kColumns + at, 0, 2);
        LEGATO_UNROLL
        for (int j = 0; j < kColumns; ++j) {
          const V column = get_widened<kHalf>(step, b[j]);
          LEGATO_UNROLL
          for (int r = 0; r < kRows; ++r) sums[r][j] = xsimd::fma(step.get(a + r * depth, 0), column, sums[r][j]);
        }
      });
      LEGATO_UNROLL
      for (int i = 0; i < kRows * kColumns; ++i)
        out[i / kColumns * kWidth + done + i % kColumns] = xsimd::reduce_add(sums[i / kColumns][i % kColumns]);
    }
  });
}

// b's rows are adjacent elements, and a few of them are read side by side.
template <DType kHalf>
[[gnu::flatten]] bool add_up_rows(const HalfProduct& p) {
  static constexpr int kTogether = 8;
  const int64_t parts = round_up(divide_up(p.columns, 4096), threads_for(p.work()));
  const int64_t width = round_up(divide_up(p.columns, parts), 2 * kLanes<float>);
  return multiply_few_rows<kHalf>(p, width, [&](const float* a, Range columns, float* out) {
    std::memset(out, 0, p.rows * width * sizeof(float));
    const int64_t stride = p.b.row_stride;
    for (int64_t k = 0; k < p.depth; k += kTogether) {
      const int64_t count = std::min<int64_t>(kTogether, p.depth - k);
      const uint16_t* const b = p.b.at(k, columns.first);
      for (int64_t row = 0; row < p.rows; ++row) {
        V factors[kTogether];
        LEGATO_UNROLL
        for (int64_t i = 0; i < kTogether; ++i) factors[i] = V(a[row * p.depth + k + std::min(i, count - 1)]);
        float* const sums = out + row * width;
        for_vectors<float>(columns.count, [&](auto step) {
          V sum = step.get(sums, 0);
          LEGATO_UNROLL
          for (int i = 0; i < kTogether; ++i) {
            __builtin_prefetch(b + (kTogether + i) * stride + step.at, 0, 2);
            if (i < count) sum = xsimd::fma(factors[i], get_widened<kHalf>(step, b + i * stride), sum);
          }
          step.put(sums, sum);
        });
      }
    }
  });
}

// The two ways to turn halves into the words of a register tile. This one makes a float32 of each.
template <DType kHalf>
struct Widened {
  static constexpr int64_t kHalvesInAWord = 1;
  using Arithmetic = FusedMultiplyAdd;

  // Rows of adjacent elements. It may copy them to `room`.
  static Matrix<const float> rows(Halves from, int64_t count, int64_t depth, float* room) {
    for (int64_t row = 0; row < count; ++row) widen<kHalf>(room + row * depth, from.at(row, 0), depth);
    return {room, depth, 1};
  }
  // Row `word` of a panel, where the rows of `from` are adjacent elements.
  static void pack_row(float* to, Halves from, int64_t word, int64_t count) {
    widen<kHalf>(to, from.at(word, 0), count);
  }
};

#ifdef __AVX512F__
// Two bfloat16 that follow each other in the sum are one word. As in oneDNN, subnormal numbers count as zeros.
struct Paired {
  static constexpr int64_t kHalvesInAWord = 2;

  // The instruction is spelt out, since the rest of this set must run on processors without it.
  struct Arithmetic {
    LEGATO_INLINE static V multiply_add(V a, V b, V sum) {
      __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum.data) : "v"(a.data), "v"(b.data));
      return sum;
    }
  };

  static bool takes(const HalfProduct& p) {
    const auto is_even = [](Halves x) { return (x.column_stride == 1 ? x.row_stride : x.column_stride) % 2 == 0; };
    return __builtin_cpu_supports("avx512bf16") && p.depth % 2 == 0 && is_even(p.a) && is_even(p.b);
  }
  static Matrix<const float> rows(Halves from, int64_t /*count*/, int64_t /*depth*/, float* /*room*/) {
    return {reinterpret_cast<const float*>(from.data), from.row_stride / 2, 1};
  }
  static void pack_row(float* to, Halves from, int64_t word, int64_t count) {
    for_vectors<float>(count, [&](auto step) {
      const __m512i low = _mm512_castps_si512(get_widened<DType::kBFloat16>(step, from.at(2 * word, 0)));
      const __m512i high = _mm512_castps_si512(get_widened<DType::kBFloat16>(step, from.at(2 * word + 1, 0)));
      step.put(to, V(_mm512_castsi512_ps(_mm512_or_si512(high, _mm512_srli_epi32(low, 16)))));
    });
  }
};
#endif

// `left` is read where it lies, and `right` is packed. If b's columns are adjacent elements it is likely a weight, and
// the transposed product is computed, with b on the left.
template <DType kHalf, class Words>
class TiledProduct {
 public:
  explicit TiledProduct(const HalfProduct& p)
      : p_(p),
        is_transposed_(p.b.row_stride == 1 && p.columns >= p.rows),
        left_(is_transposed_ ? p.b.transposed() : p.a),
        right_(is_transposed_ ? p.a.transposed() : p.b),
        rows_(is_transposed_ ? p.columns : p.rows),
        columns_(is_transposed_ ? p.rows : p.columns),
        words_(p.depth / Words::kHalvesInAWord) {}

  bool run() const {
    constexpr int64_t kPacked = (512 << 10) / sizeof(float);
    const int64_t most_columns = std::clamp<int64_t>(kPacked / words_ / kPanel, 1, 8) * kPanel;
    const int64_t width = round_up(divide_up(columns_, divide_up(columns_, most_columns)), kLanes<float>);
    const int64_t blocks = divide_up(columns_, width);
    const int64_t height = round_up(rows_per_task(rows_, blocks, p_.work()), kBand);
    const int64_t bands = divide_up(rows_, height);
    return parallel_for(blocks * bands, p_.work(), [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) {
        const int64_t row = task % bands * height;
        const int64_t column = task / bands * width;
        multiply({row, std::min(height, rows_ - row)}, {column, std::min(width, columns_ - column)});
      }
      return true;
    });
  }

 private:
  static constexpr int64_t kPanel = kMaxVectors * kLanes<float>;
  static constexpr int64_t kBand = 48;  // rows that are finished together

  void pack(float* panel, int64_t width, Range columns, float* room) const {
    const Halves from = right_.from(0, columns.first);
    if (from.row_stride == 1)
      return pack_matrix(panel, width, Words::rows(from.transposed(), columns.count, words_, room).transposed(), words_,
                         columns.count);
    for (int64_t word = 0; word < words_; ++word, panel += width) {
      store(panel + width - kLanes<float>, V(0.0F));
      Words::pack_row(panel, from, word, columns.count);
    }
  }

  void multiply(Range rows, Range columns) const {
    const PanelCuts<float> cuts(columns.count);
    const int64_t most_rows = rows_for(cuts.widest);
    const int64_t stride = cuts.vectors * kLanes<float>;
    const int64_t copied = Words::kHalvesInAWord == 1 ? kPanel * words_ : 0;
    auto* const packed =
        static_cast<float*>(scratch(ScratchLevel::kPanels, ((words_ + 2 * kBand) * stride + copied) * sizeof(float)));
    float* const sums = packed + words_ * stride;
    float* const turned = sums + kBand * stride;
    float* const room = turned + kBand * stride;
    for (int64_t panel = 0, at = 0; panel < cuts.count; at += cuts.width(panel++))
      pack(packed + at * words_, cuts.width(panel),
           {columns.first + at, std::min(cuts.width(panel), columns.count - at)}, room);

    BlockAhead<uint16_t> ahead(most_rows, p_.depth, left_.row_stride, cuts.count, words_);
    for (int64_t first = rows.first, end = first + rows.count; first < end; first += kBand) {
      const Range band{first, std::min(kBand, end - first)};
      for (int64_t done = 0; done < band.count; done += most_rows) {
        const int64_t height = std::min(most_rows, band.count - done);
        const Matrix<const float> left = Words::rows(left_.from(first + done, 0), height, words_, room);
        ahead.aim(left_.at(first + done + height, 0));
        for (int64_t panel = 0, at = 0; panel < cuts.count; at += cuts.width(panel++)) {
          const int64_t width = cuts.width(panel);
          outer_tile_for<float, typename Words::Arithmetic>(
              height, width / kLanes<float>)({left, packed + at * words_, width, words_, sums + done * stride + at,
                                              stride, kLanes<float>, false, ahead.next()});
        }
      }
      if (is_transposed_) {
        copy_matrix<float>(turned, kBand, {sums, 1, stride}, stride, kBand);
        for (int64_t i = 0; i < columns.count; ++i) finish_row<kHalf>(p_, turned + i * kBand, columns.first + i, band);
      } else {
        for (int64_t i = 0; i < band.count; ++i) finish_row<kHalf>(p_, sums + i * stride, first + i, columns);
      }
    }
  }

  const HalfProduct& p_;
  bool is_transposed_;
  Halves left_;
  Halves right_;
  int64_t rows_;
  int64_t columns_;
  int64_t words_;
};

template <DType kHalf>
bool multiply(const HalfProduct& p) {
  if (p.rows <= kFewRows) {
    constexpr decltype(&add_up_rows<kHalf>) kDots[] = {multiply_by_dots<kHalf, 1>, multiply_by_dots<kHalf, 2>,
                                                       multiply_by_dots<kHalf, 3>, multiply_by_dots<kHalf, 4>};
    return p.b.row_stride == 1 ? kDots[p.rows - 1](p) : add_up_rows<kHalf>(p);
  }
#ifdef __AVX512F__
  if (kHalf == DType::kBFloat16 && Paired::takes(p)) return TiledProduct<DType::kBFloat16, Paired>(p).run();
#endif
  return TiledProduct<kHalf, Widened<kHalf>>(p).run();
}

template <DType kHalf>
bool half_matmul(const FixedNode& node, char* const* bases) {
  const FixedView& c = node.output;
  const int axes = c.rank() - 2;
  const MapKernel narrow = convert_kernel(DType::kFloat32, kHalf);
  const auto product = [&](int64_t index) -> HalfProduct {
    const auto matrix = [&](const FixedView& view) -> Halves {
      const auto stride = [&](int axis) { return view.sizes[axis] == 1 ? 1 : view.strides[axis]; };
      return {address<uint16_t>(view, bases) + offset_of(view, axes, index), stride(axes), stride(axes + 1)};
    };
    return {c.sizes[axes],
            c.sizes[axes + 1],
            node.inputs[0].sizes.back(),
            matrix(node.inputs[0]),
            matrix(node.inputs[1]),
            address<uint16_t>(node.inputs[2], bases),
            {address<uint16_t>(c, bases) + offset_of(c, axes, index), c.strides[axes], 1},
            narrow};
  };
  const auto run = [&](int64_t begin, int64_t end) {
    bool done = true;
    for (int64_t index = begin; index < end; ++index) done &= multiply<kHalf>(product(index));
    return done;
  };
  const int64_t batch = c.count() / (c.sizes[axes] * c.sizes[axes + 1]);
  const int64_t work = batch * product(0).work();
  return batch < threads_for(work) ? run(0, batch) : parallel_for(batch, work, run);
}

}  // namespace

NodeKernel half_matmul_kernel(DType dtype) {
  return dtype == DType::kBFloat16 ? half_matmul<DType::kBFloat16> : half_matmul<DType::kFloat16>;
}

}  // namespace legato::cpu::LEGATO_ISA
