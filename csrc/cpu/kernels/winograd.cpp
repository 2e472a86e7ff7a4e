// Winograd's way for images with their channels first: a vector holds neighbouring tiles.
#include "cpu/kernels/winograd.h"

#include "cpu/kernels/convolution.h"
#include "cpu/kernels/odd_columns.h"

namespace legato::cpu::LEGATO_ISA {
namespace {

using namespace winograd;

constexpr int64_t kWidth = kLanes<T>;
constexpr int64_t kMostTiles = kRegisters == 32 ? 128 : 72;  // in a block, for which the weights are transformed once
constexpr int64_t kSampledChannels = 32;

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

// Gives their evenness if `kJudges`.
template <bool kJudges>
LEGATO_INLINE V transform_filters(T* to, int64_t stride, const T* filters, int64_t count) {
  V p[kPoints];
  load_taps(p, filters, count);
  const V verdict = kJudges ? evenness(p) : V(T(0));
  store_transformed_taps(to, stride, p);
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
        store_transformed_inputs(to, stride, [&](int y, int x) { return load(from + rows[y] + x % 2 * odd + x / 2); });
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
      unusual = transform_sums(sums + at, stride, unusual, [&](int i, V left, V right) {
        store(outputs[i] + 2 * at, interleaved<0>(left, right));
        store(outputs[i] + 2 * at + kWidth, interleaved<1>(left, right));
      });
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
  const int64_t tiles = divide_up(c.height, 2) * divide_up(c.width, 2);
  if (!fits(c.window)) return false;
  if (std::min(c.channels, c.filters) < 32 || 3 * c.height * c.width < 8 * tiles || tiles < 16) return false;
  // A mask usually covers every filter, and is then found before any work is wasted.
  if (has_uneven_taps(c.weights, std::min(c.channels, kSampledChannels))) return false;

  const PaddedImage<T> image(
      c, Planes<T>(window_of_tiles(c.window), c.input, divide_up(c.height, 2), divide_up(c.width, 2)));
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
