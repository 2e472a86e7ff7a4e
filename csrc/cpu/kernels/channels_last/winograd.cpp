// Winograd's way for images with their channels last. A band of tiles is transformed once, and then meets the filters
// panel by panel.
#include "cpu/kernels/winograd.h"

#include "cpu/kernels/channels_last/layer.h"
#include "cpu/kernels/register_tile.h"

namespace legato::cpu::LEGATO_ISA::channels_last {
namespace {

using winograd::kPoints;
using winograd::kTaps;
using winograd::point_stride;
using winograd::UnevenFilters;

// What is the same for all tasks. Only `chunk` has a bearing on the sums' order.
struct Cuts {
  Cuts(const Layer& layer, int64_t work)
      : down(divide_up(layer.height, 2)),
        across(divide_up(layer.width, 2)),
        tiles(layer.lines / layer.height * down * across),
        panel((layer.channels <= 64 ? kMaxVectors : 2) * kWidth),
        panels(divide_up(layer.filters, panel)),
        strip(rows_for(panel / kWidth)),
        chunk(round_up(divide_up(layer.channels, divide_up(layer.channels, 128)), kWidth)) {
    const int64_t threads = threads_for(work);
    const bool is_packed_once = panels == 1 && chunk >= layer.channels;
    bands = divide_up(tiles, is_packed_once ? strip : 100);
    parts = bands % threads == 0 || bands >= 4 * threads ? 1 : std::min(panels, threads);
    band = round_up(divide_up(tiles, bands), strip);
    bands = divide_up(tiles, band);
  }

  int64_t down;
  int64_t across;
  int64_t tiles;
  int64_t panel;  // its filters
  int64_t panels;
  int64_t strip;  // the tiles of one register tile
  int64_t chunk;  // channels at a time
  int64_t band;   // its tiles
  int64_t bands;
  int64_t parts;  // into which a band's panels are cut
};

// One thread's tasks.
class Convolver {
 public:
  Convolver(const Layer& layer, const Cuts& cuts, UnevenFilters& uneven)
      : layer_(layer),
        cuts_(cuts),
        uneven_(uneven),
        grid_(layer, winograd::window_of_tiles(layer.window), cuts.down, cuts.across, 0),
        chunks_(divide_up(layer.channels, cuts.chunk)),
        strips_(cuts.band / cuts.strip),
        input_stride_(cuts.strip * cuts.chunk + kWidth),
        weight_stride_(point_stride(cuts.chunk * cuts.panel)),
        sum_stride_(cuts.strip * cuts.panel + kWidth) {
    const int64_t inputs = kPoints * input_stride_ * strips_ * chunks_;
    const int64_t sums = kPoints * sum_stride_ * (chunks_ > 1 ? strips_ : 1);
    inputs_ =
        static_cast<float*>(scratch(ScratchLevel::kPanels, (inputs + kPoints * weight_stride_ + sums) * sizeof(float)));
    weights_ = inputs_ + inputs;
    sums_ = weights_ + kPoints * weight_stride_;
  }

  bool run(int64_t band, int64_t part) {
    tiles_ = {band * cuts_.band, std::min(cuts_.band, cuts_.tiles - band * cuts_.band)};
    if (std::exchange(band_, band) != band) transform_band();
    for (int64_t panel = cuts_.panels * part / cuts_.parts; panel < cuts_.panels * (part + 1) / cuts_.parts; ++panel) {
      const bool is_packed = std::exchange(panel_, panel) == panel && chunks_ == 1;
      for (int64_t chunk = 0; chunk < chunks_; ++chunk) {
        if (!is_packed) transform_weights(filters_of(panel), channels_of(chunk));
        if (uneven_.are_many() || !sweep(panel, chunk)) return false;
      }
    }
    return true;
  }

 private:
  Range filters_of(int64_t panel) const {
    return {panel * cuts_.panel, std::min(cuts_.panel, layer_.filters - panel * cuts_.panel)};
  }
  Range channels_of(int64_t chunk) const {
    return {chunk * cuts_.chunk, std::min(cuts_.chunk, layer_.channels - chunk * cuts_.chunk)};
  }
  Matrix<const float> taps_of(int64_t filter, int64_t channel) const {
    return Matrix<const float>{layer_.weights, layer_.channels * kTaps, 1}.from(filter, channel * kTaps);
  }
  float* inputs_of(int64_t chunk, int64_t strip) const {
    return inputs_ + (chunk * strips_ + strip) * kPoints * input_stride_;
  }

  // Calls `body(strip, tiles within the band)`.
  LEGATO_INLINE void for_strips(const auto& body) const {
    for (int64_t strip = 0, done = 0, count = 0; done < tiles_.count; ++strip, done += count) {
      count = divide_up(tiles_.count - done, divide_up(tiles_.count - done, cuts_.strip));
      body(strip, Range{done, count});
    }
  }

  [[gnu::flatten]] void transform_band() {
    const Grid::Cell* const* const corners = grid_.corners(tiles_);
    const int64_t pitch = grid_.pitch();
    const int64_t stride = input_stride_;
    for_strips([&](int64_t strip, Range tiles) {
      for (int64_t i = 0; i < tiles.count; ++i) {
        const Grid::Cell* const cells = corners[tiles.first + i];
        for (int64_t chunk = 0; chunk < chunks_; ++chunk) {
          const Range channels = channels_of(chunk);
          float* const to = inputs_of(chunk, strip) + i * cuts_.chunk;
          for_vectors<float>(channels.count, [&](auto step) {
            winograd::store_transformed_inputs(
                to + step.at, stride, [&](int y, int x) { return step.get(cells[y * pitch + x] + channels.first, 0); });
          });
        }
      }
    });
  }

  [[gnu::flatten]] void transform_weights(Range filters, Range channels) {
    constexpr auto kInOrder = [] {
      std::array<int32_t, kTaps * kWidth> places{};
      for (int32_t i = 0; i < kTaps * kWidth; ++i) places[i] = i * kWidth;
      return places;
    }();
    const int64_t width = round_up(filters.count, kWidth);
    const int64_t stride = weight_stride_;
    for (int64_t first = 0; first < filters.count; first += kWidth) {
      const int64_t used = std::min(kWidth, filters.count - first);
      V total(0.0F);
      for (int64_t done = 0; done < channels.count; done += kWidth) {
        alignas(kCacheLine) float taps[kWidth * kTaps * kWidth];
        const int64_t count = std::min(kWidth, channels.count - done);
        const Matrix<const float> own = taps_of(filters.first + first, channels.first + done);
        pack_filters(taps, kInOrder.data(), own.data, own.row_stride, used, count * kTaps);
        for (int64_t channel = 0; channel < count; ++channel) {
          V p[kPoints];
          LEGATO_UNROLL
          for (int tap = 0; tap < kTaps; ++tap)
            p[tap / 3 * 4 + tap % 3] = load(taps + (channel * kTaps + tap) * kWidth);
          if (band_ == 0) total += winograd::evenness(p);
          winograd::store_transformed_taps(weights_ + (done + channel) * width + first, stride, p);
        }
      }
      for (uint64_t lanes = (total < V(0.0F)).mask() & ((uint64_t{1} << used) - 1); lanes != 0; lanes &= lanes - 1)
        uneven_.add(filters.first + first + __builtin_ctzll(lanes));
    }
  }

  // False if an output is not finite.
  bool sweep(int64_t panel, int64_t chunk) {
    const Range filters = filters_of(panel);
    const int64_t width = round_up(filters.count, kWidth);
    const int64_t depth = channels_of(chunk).count;
    const bool is_last = chunk + 1 == chunks_;
    const Range next_filters = filters_of(is_last ? (panel + 1) % cuts_.panels : panel);
    const Range next_channels = channels_of(is_last ? 0 : chunk + 1);
    BlockAhead<float> ahead(next_filters.count, next_channels.count * kTaps, layer_.channels * kTaps,
                            divide_up(tiles_.count, cuts_.strip) * kPoints, depth);
    ahead.aim(taps_of(next_filters.first, next_channels.first).data);
    bool is_finite = true;
    for_strips([&](int64_t strip, Range tiles) {
      const OuterTile<float> multiply = outer_tile_for<float>(tiles.count, width / kWidth);
      const float* const inputs = inputs_of(chunk, strip);
      float* const sums = sums_ + (chunks_ > 1 ? strip * kPoints * sum_stride_ : 0);
      for (int point = 0; point < kPoints; ++point) {
        multiply({{inputs + point * input_stride_, cuts_.chunk, 1},
                  weights_ + point * weight_stride_,
                  width,
                  depth,
                  sums + point * sum_stride_,
                  width,
                  kWidth,
                  chunk > 0,
                  ahead.next()});
      }
      if (is_last) is_finite &= finish(sums, {tiles_.first + tiles.first, tiles.count}, filters);
    });
    return is_finite;
  }

  [[gnu::flatten]] bool finish(const float* sums, Range tiles, Range filters) const {
    const int64_t step = layer_.step;
    V unusual(0.0F);
    int64_t x = tiles.first % cuts_.across * 2;
    int64_t y = tiles.first / cuts_.across % cuts_.down * 2;
    int64_t image = tiles.first / cuts_.across / cuts_.down;
    for (int64_t tile = 0; tile < tiles.count; ++tile) {
      const int64_t pixel = (image * layer_.height + y) * layer_.width + x;
      const int64_t rows = std::min<int64_t>(2, layer_.height - y);
      const int64_t columns = std::min<int64_t>(2, layer_.width - x);
      for (int64_t at = 0; at < filters.count; at += kWidth, sums += kWidth) {
        const Ending<float> ending = layer_.ending.from(0, filters.first + at, 0);
        unusual = winograd::transform_sums(sums, sum_stride_, unusual, [&](int row, V left, V right) {
          if (row >= rows) return;
          // Past the last column, the left one is written again.
          Sums<float, 2, 1> pair((columns - 1) * step, std::min(kWidth, filters.count - at), left);
          if (columns == 2) pair.change([&](V own, int i, int) { return i == 0 ? own : right; });
          const int64_t offset = (pixel + row * layer_.width) * step;
          pair.end(ending, ending.residual != nullptr ? ending.residual + offset : nullptr);
          pair.write(layer_.output + offset + filters.first + at);
        });
      }
      for (int64_t row = 0; row < rows; ++row)
        layer_.activate(layer_.output + (pixel + row * layer_.width) * step + filters.first, columns, filters.count);
      if ((x += 2) < layer_.width) continue;
      x = 0;
      if ((y += 2) >= layer_.height) y = 0, ++image;
    }
    return !xsimd::any(xsimd::isnan(unusual));
  }

  const Layer& layer_;
  const Cuts& cuts_;
  UnevenFilters& uneven_;
  Grid grid_;
  int64_t chunks_;
  int64_t strips_;  // in a band
  // From one point to the next.
  int64_t input_stride_;
  int64_t weight_stride_;
  int64_t sum_stride_;
  float* inputs_;
  float* weights_;
  float* sums_;

  // What the last task left.
  int64_t band_ = -1;
  Range tiles_{};
  int64_t panel_ = -1;
};

}  // namespace

bool winograd_pays(const Layer& layer) {
  if (!winograd::fits(layer.window) || std::min(layer.channels, layer.filters) < 24) return false;
  const int64_t tiles = Cuts(layer, 0).tiles;
  return tiles >= 16 && 3 * layer.pixels >= 8 * tiles;
}

bool convolve_by_winograd(const Layer& layer) {
  const int64_t work = 2 * layer.pixels * layer.filters * layer.channels;
  const Cuts cuts(layer, work);
  UnevenFilters uneven(layer.filters);
  bool done = parallel_for(cuts.bands * cuts.parts, work, [&](int64_t begin, int64_t end) {
    Convolver convolver(layer, cuts, uneven);
    for (int64_t task = begin; task < end; ++task) {
      if (!convolver.run(task / cuts.parts, task % cuts.parts)) return false;
    }
    return true;
  });
  if (!done) return false;
  for (const int64_t filter : uneven) done &= convolve_directly(layer, {filter, 1});
  return done;
}

}  // namespace legato::cpu::LEGATO_ISA::channels_last
