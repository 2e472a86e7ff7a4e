// A tile is 2x2 outputs, computed from 4x4 inputs. Inputs and weights are transformed to 16 points each, the sum over
// the channels is one matrix product for each point, and the 16 sums are transformed back. Larger tiles would save more
// multiplications, but have several times the error of a direct convolution.
//
// The transforms multiply every tap of a 3x3 kernel by every pixel under it, and most of those products cancel only up
// to rounding. That is harmless while the taps are of like size. But a pixel under a tap of zero would reach the
// result, so filters with uneven taps are found while their weights are transformed, and are computed directly.
#include "cpu/kernels/convolution.h"
#include "cpu/kernels/odd_columns.h"

namespace legato::cpu::LEGATO_ISA {
namespace {

using T = float;
using V = Vector<T>;

constexpr int kPoints = 16;
constexpr int kTaps = 9;
constexpr int64_t kWidth = kLanes<T>;
constexpr int64_t kMostTiles = kRegisters == 32 ? 128 : 72;  // in a block, for which the weights are transformed once
constexpr int64_t kSampledChannels = 32;

// Keeps the points' arrays from falling into the same sets of the cache, and leaves room for a vector to spill.
constexpr int64_t point_stride(int64_t elements) { return round_up(elements, 32) + 48; }

LEGATO_INLINE void transform_inputs(V& a, V& b, V& c, V& d) {
  const V sum = b + c;
  a = a - c;
  d = b - d;
  c = c - b;
  b = sum;
}

// From the three taps in a, b and c.
LEGATO_INLINE void transform_taps(V& a, V& b, V& c, V& d) {
  const V ends = (a + c) * T(0.5);
  d = c;
  c = minus_product(b, V(T(0.5)), ends);
  b = xsimd::fma(b, V(T(0.5)), ends);
}

// The filters of up to one vector of channels, one tap to a vector.
LEGATO_INLINE void load_taps(V (&points)[kPoints], const T* filters, int64_t count) {
  LEGATO_UNROLL
  for (int first = 0; first < kTaps; first += kWidth) {
    V square[kWidth];
    LEGATO_UNROLL
    for (int i = 0; i < kWidth; ++i) {
      const T* const from = filters + i * kTaps + first;
      const int64_t left = (count - i) * kTaps - first;
      square[i] = left >= kWidth ? load(from) : load_first(from, std::max<int64_t>(left, 0), V(T(0)));
    }
    transpose<T>(square);
    LEGATO_UNROLL
    for (int tap = first; tap < std::min<int>(kTaps, first + kWidth); ++tap)
      points[tap / 3 * 4 + tap % 3] = square[tap - first];
  }
}

LEGATO_INLINE V smaller_magnitude(V a, V b) {
#ifdef __AVX512DQ__
  return _mm512_range_ps(a, b, 0b1010);
#else
  return smaller(xsimd::abs(a), xsimd::abs(b));
#endif
}

LEGATO_INLINE V larger_magnitude(V a, V b) {
#ifdef __AVX512DQ__
  return _mm512_range_ps(a, b, 0b1011);
#else
  return larger(xsimd::abs(a), xsimd::abs(b));
#endif
}

// For each kernel, a number that is negative if its least tap is far below its largest. Some of any filter's kernels
// are like that, so it is their sum that counts. A tap that rounding would lose altogether gives minus infinity.
LEGATO_INLINE V evenness(const V (&taps)[kPoints]) {
  constexpr T kUneven = 0x1p10F;
  constexpr T kLost = 0x1p24F;
  V least = taps[0];
  V largest = taps[0];
  LEGATO_UNROLL
  for (int tap = 1; tap < kTaps; ++tap) {
    least = smaller_magnitude(least, taps[tap / 3 * 4 + tap % 3]);
    largest = larger_magnitude(largest, taps[tap / 3 * 4 + tap % 3]);
  }
  return xsimd::select(least * kLost < largest, V(-kInfinity<T>), least * kUneven - largest);
}

// Zero from lane `count` on.
LEGATO_INLINE V only_first(V values, int64_t count) {
  if (count >= kWidth) return values;
  T lanes[kWidth];
  store(lanes, values);
  return load_first(lanes, count, V(T(0)));
}

bool has_uneven_taps(const T* filter, int64_t channels) {
  V total(T(0));
  for (int64_t at = 0; at < channels; at += kWidth) {
    V taps[kPoints];
    load_taps(taps, filter + at * kTaps, std::min(channels - at, kWidth + 2));
    total += evenness(taps);
  }
  return xsimd::reduce_add(total) < 0;
}

// The filters to compute again directly, which any thread may add to. Large layers have one or two by chance.
class UnevenFilters {
 public:
  explicit UnevenFilters(int64_t filters) : most_(std::min(kRoom, filters / 32)) {}

  void add(int64_t filter) {
    if (const int64_t place = __atomic_fetch_add(&count_, 1, __ATOMIC_RELAXED); place < kRoom) filters_[place] = filter;
  }
  // Whether it is cheaper to compute all filters directly.
  bool are_many() const { return __atomic_load_n(&count_, __ATOMIC_RELAXED) > most_; }
  const int64_t* begin() const { return filters_; }
  const int64_t* end() const { return filters_ + count_; }

 private:
  static constexpr int64_t kRoom = 16;

  int64_t most_;
  int64_t count_ = 0;
  int64_t filters_[kRoom];
};

// Gives their evenness if `kJudges`.
template <bool kJudges>
LEGATO_INLINE V transform_filters(T* to, int64_t stride, const T* filters, int64_t count) {
  V p[kPoints];
  load_taps(p, filters, count);
  const V verdict = kJudges ? evenness(p) : V(T(0));
  LEGATO_UNROLL
  for (int i = 0; i < 3; ++i) transform_taps(p[4 * i], p[4 * i + 1], p[4 * i + 2], p[4 * i + 3]);
  LEGATO_UNROLL
  for (int j = 0; j < 4; ++j) {
    transform_taps(p[j], p[4 + j], p[8 + j], p[12 + j]);
    LEGATO_UNROLL
    for (int i = 0; i < 4; ++i) store(to + (4 * i + j) * stride, p[4 * i + j]);
  }
  return verdict;
}

// Some filters on a block of tiles.
class Task {
 public:
  Task(const Convolution<T>& convolution, const PaddedImage<T>& image, UnevenFilters& uneven, Range filters,
       Range tiles, int64_t chunk)
      : c_(convolution),
        image_(image),
        uneven_(uneven),
        filters_(filters),
        tiles_(tiles),
        has_odd_tile_(tiles.count > kWidth && tiles.count % kWidth == 1 && chunk >= 4 * kWidth),
        cuts_(tiles.count - (has_odd_tile_ ? 1 : 0)),
        chunk_(chunk),
        most_rows_(rows_for(cuts_.widest)),
        row_(round_up(tiles.count, kWidth)),
        input_stride_(point_stride(chunk * row_)),
        weight_stride_(point_stride(most_rows_ * round_up(chunk, kWidth))),
        sums_size_(kPoints * most_rows_ * row_) {
    const int64_t sums = (chunk < c_.channels ? divide_up(filters.count, most_rows_) : 1) * sums_size_;
    inputs_ = static_cast<T*>(
        scratch(ScratchLevel::kPanels, (kPoints * (input_stride_ + weight_stride_) + sums) * sizeof(T)));
    weights_ = inputs_ + kPoints * input_stride_;
    sums_ = weights_ + kPoints * weight_stride_;
  }

  bool run() {
    bool finite = true;
    for (int64_t channel = 0; channel < c_.channels; channel += chunk_) {
      const Range channels{channel, std::min(chunk_, c_.channels - channel)};
      for (int64_t panel = 0, at = 0; panel < cuts_.count; at += cuts_.width(panel++))
        pack_inputs(channels, at, cuts_.width(panel));
      if (has_odd_tile_) pack_odd_tile(channels);
      T* sums = sums_;
      for (int64_t row = 0; row < filters_.count; row += most_rows_) {
        const Range filters{filters_.first + row, std::min(most_rows_, filters_.count - row)};
        tiles_.first == 0 ? pack_weights<true>(filters, channels) : pack_weights<false>(filters, channels);
        if (uneven_.are_many()) return false;
        multiply_points(sums, filters, channels);
        for (int64_t i = 0; i < filters.count && channel + chunk_ >= c_.channels; ++i)
          finite &= finish(sums + i * row_, filters.first + i);
        if (chunk_ < c_.channels) sums += sums_size_;
      }
    }
    return finite;
  }

 private:
  const T* filter_at(int64_t filter, int64_t channel) const {
    return c_.weights + (filter * c_.channels + channel) * kTaps;
  }

  void pack_inputs(Range channels, int64_t at, int64_t width) const {
    const int64_t used = std::min(width, tiles_.count - at);
    const Moves<T> moves({tiles_.first + at, used}, divide_up(c_.width, 2), image_.pitch);
    const PaddedImage<T> image = image_;
    const int64_t stride = input_stride_;
    const int64_t rows[] = {0, image.offsets[4], image.offsets[8], image.offsets[12]};
    const int64_t odd = image.offsets[1];
    const T* channel = image.channels + channels.first * image.channel_size;
    T* panel = inputs_ + at * channels.count;
    for (int64_t left = channels.count; left > 0; --left, channel += image.channel_size, panel += width) {
      for (int64_t move = 0; move < moves.count; ++move) {
        const T* const from = channel + moves.from[move];
        T* const to = panel + moves.to[move];
        V p[kPoints];
        LEGATO_UNROLL
        for (int i = 0; i < 4; ++i) {
          LEGATO_UNROLL
          for (int j = 0; j < 4; ++j) p[4 * i + j] = load(from + rows[i] + j % 2 * odd + j / 2);
          transform_inputs(p[4 * i], p[4 * i + 1], p[4 * i + 2], p[4 * i + 3]);
        }
        LEGATO_UNROLL
        for (int j = 0; j < 4; ++j) {
          transform_inputs(p[j], p[4 + j], p[8 + j], p[12 + j]);
          LEGATO_UNROLL
          for (int i = 0; i < 4; ++i) store(to + (4 * i + j) * stride, p[4 * i + j]);
        }
      }
      for (int point = 0; point < kPoints && used < width; ++point) store(panel + point * stride + used, V(T(0)));
    }
  }

  T* odd_inputs(int point, Range channels) const {
    return inputs_ + point * input_stride_ + (tiles_.count - 1) * channels.count;
  }

  // As a panel, which is then closed up.
  void pack_odd_tile(Range channels) const {
    pack_inputs(channels, tiles_.count - 1, kWidth);
    for (int point = 0; point < kPoints; ++point) {
      T* const column = odd_inputs(point, channels);
      for (int64_t channel = 1; channel < channels.count; ++channel) column[channel] = column[channel * kWidth];
    }
  }

  template <bool kJudges>
  void pack_weights(Range filters, Range channels) const {
    const int64_t stride = weight_stride_;
    const T* const end = filter_at(c_.filters, 0);
    for (int64_t row = 0; row < filters.count; ++row) {
      const T* from = filter_at(filters.first + row, channels.first);
      T* const to = weights_ + row * round_up(chunk_, kWidth);
      V total(T(0));
      for (int64_t at = 0; at < channels.count; at += kWidth, from += kWidth * kTaps) {
        // Whole vectors reach into the filters that follow, where there are any.
        const V verdict = end - from >= (kWidth + 2) * kTaps
                              ? transform_filters<kJudges>(to + at, stride, from, kWidth + 2)
                              : transform_last_filters(to + at, stride, from, (end - from) / kTaps);
        if constexpr (kJudges) total += only_first(verdict, channels.count - at);
      }
      if (kJudges && xsimd::any(total < V(T(0))) && xsimd::reduce_add(total) < 0) uneven_.add(filters.first + row);
    }
  }

  [[gnu::noinline]] static V transform_last_filters(T* to, int64_t stride, const T* filters, int64_t count) {
    return transform_filters<true>(to, stride, filters, count);
  }

  void multiply_points(T* sums, Range filters, Range channels) const {
    BlockAhead<T> ahead(most_rows_, channels.count * kTaps, c_.channels * kTaps, kPoints * cuts_.count, channels.count);
    ahead.aim(filter_at(filters.first + filters.count, channels.first));
    for (int point = 0; point < kPoints; ++point) {
      const Matrix<const T> weights{weights_ + point * weight_stride_, round_up(chunk_, kWidth), 1};
      const Matrix<T> own{sums + point * most_rows_ * row_, row_, 1};
      for (int64_t panel = 0, at = 0; panel < cuts_.count; at += cuts_.width(panel++)) {
        const int64_t width = cuts_.width(panel);
        outer_tile_for<T>(filters.count, width / kWidth)(
            {weights, inputs_ + point * input_stride_ + at * channels.count, width, channels.count, own.at(0, at), row_,
             kWidth, channels.first > 0, ahead.next()});
      }
      if (!has_odd_tile_) continue;
      const Matrix<T> last = own.from(0, tiles_.count - 1);
      for (int64_t row = 0; row < filters.count && channels.first == 0; ++row) store(last.at(row, 0), V(T(0)));
      multiply(OddColumns<T>{weights, filters.count, odd_inputs(point, channels), 1, channels.count, last,
                             channels.first > 0, nullptr});
    }
  }

  // False if an output is not finite.
  bool finish(const T* sums, int64_t filter) const {
    T outputs[2][2 * kMostTiles];  // the tiles' upper rows, and their lower ones
    const int64_t stride = most_rows_ * row_;
    V unusual(T(0));
    for (int64_t at = 0; at < tiles_.count; at += kWidth) {
      V rows[2][4];
      LEGATO_UNROLL
      for (int j = 0; j < 4; ++j) {
        const auto point = [&](int i) { return load(sums + (4 * i + j) * stride + at); };
        rows[0][j] = point(0) + (point(1) + point(2));
        rows[1][j] = (point(1) - point(2)) - point(3);
      }
      LEGATO_UNROLL
      for (int i = 0; i < 2; ++i) {
        const V left = rows[i][0] + (rows[i][1] + rows[i][2]);
        const V right = (rows[i][1] - rows[i][2]) - rows[i][3];
        unusual = xsimd::fma(left + right, V(T(0)), unusual);
        store(outputs[i] + 2 * at, interleaved<0>(left, right));
        store(outputs[i] + 2 * at + kWidth, interleaved<1>(left, right));
      }
    }
    const int64_t across = divide_up(c_.width, 2);
    for (int64_t done = 0, y = tiles_.first / across * 2, x = tiles_.first % across * 2; done < 2 * tiles_.count;
         y += 2, x = 0) {
      const int64_t count = std::min(2 * across - x, 2 * tiles_.count - done);
      for (int i = 0; i < 2 && y + i < c_.height; ++i) {
        c_.epilogue.apply(c_.output + (filter * c_.height + y + i) * c_.width + x, outputs[i] + done,
                          std::min(count, c_.width - x), c_.first_filter + filter);
      }
      done += count;
    }
    return !xsimd::any(xsimd::isnan(unusual));
  }

  const Convolution<T>& c_;
  const PaddedImage<T>& image_;
  UnevenFilters& uneven_;
  Range filters_;
  Range tiles_;
  bool has_odd_tile_;  // a last one that is in no panel, as in an image of 14 by 14
  PanelCuts<T> cuts_;
  int64_t chunk_;  // channels at a time
  int64_t most_rows_;
  int64_t row_;  // the tiles, filled up to whole vectors
  int64_t input_stride_;
  int64_t weight_stride_;
  int64_t sums_size_;  // for one register tile's filters
  T* inputs_;
  T* weights_;
  T* sums_;
};

}  // namespace

bool convolve_by_winograd(const Convolution<T>& c) {
  constexpr Window::Pair kOnes{1, 1};
  const int64_t tiles = divide_up(c.height, 2) * divide_up(c.width, 2);
  if (c.window.size != Window::Pair{3, 3} || c.window.stride != kOnes || c.window.dilation != kOnes) return false;
  if (std::min(c.channels, c.filters) < 32 || 3 * c.height * c.width < 8 * tiles || tiles < 16) return false;
  // A mask usually covers every filter, and is then found before any work is wasted.
  if (has_uneven_taps(c.weights, std::min(c.channels, kSampledChannels))) return false;

  const Window of_tiles{{4, 4}, {2, 2}, kOnes, c.window.before, {}};
  const PaddedImage<T> image(c, Planes<T>(of_tiles, c.input, divide_up(c.height, 2), divide_up(c.width, 2)));
  const int64_t block = round_up(divide_up(tiles, divide_up(tiles, kMostTiles)), kWidth);
  // For one point. All sixteen stay in the second-level cache.
  const int64_t inputs = std::max<int64_t>(4608, packed_bytes() / 48);
  const int64_t chunk =
      round_up(divide_up(c.channels, divide_up(c.channels, std::min<int64_t>(128, inputs / block))), 8);
  const int64_t work = c.filters * c.channels * tiles * kPoints / 2;
  const int64_t blocks = divide_up(tiles, block);
  const int64_t rows = rows_per_task(c.filters, blocks, work);
  const int64_t bands = divide_up(c.filters, rows);
  UnevenFilters uneven(c.filters);
  bool done = parallel_for(blocks * bands, work, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t filter = task % bands * rows;
      const int64_t tile = task / bands * block;
      const Range filters{filter, std::min(rows, c.filters - filter)};
      if (!Task(c, image, uneven, filters, {tile, std::min(block, tiles - tile)}, chunk).run()) return false;
    }
    return true;
  });
  if (!done) return false;
  for (const int64_t filter : uneven) {
    Convolution<T> one = c;
    one.weights += filter * c.channels * kTaps;
    one.output += filter * c.height * c.width;
    one.first_filter += filter;
    one.filters = 1;
    done &= convolve_directly(one);
  }
  return done;
}

}  // namespace legato::cpu::LEGATO_ISA
