// A convolution of one group, cut into bands of pixels, blocks of filters and chunks of channels. The weights of one
// block and chunk are packed, and stay in the second-level cache while the band passes by.
#include "cpu/kernels/channels_last/pixel_tile.h"
#include "cpu/limits.h"

namespace legato::cpu::LEGATO_ISA::channels_last {
namespace {

constexpr int64_t kMostPanels = 16;   // in a block
constexpr int64_t kMostPixels = 512;  // in a band
constexpr int64_t kWidest = 16;       // of vectors, in channels

// What is the same for all tasks. Only `chunk` has a bearing on the sums' order.
struct Cuts {
  Cuts(const Layer& layer, Range wanted, int64_t threads)
      : filters(wanted), panels(wanted.count), taps(layer.window.size[0] * layer.window.size[1]) {
    // Planes that are read in place are always one chunk.
    const int64_t most_channels =
        std::max(kMostChannelsAtOnce / taps / kWidest * kWidest, taps > 64 ? kMostPlanesInPlace : kWidest);
    chunk = std::min(layer.channels, round_up(divide_up(layer.channels, divide_up(layer.channels, most_channels)),
                                              std::min(most_channels, kWidest)));
    const int64_t panel_bytes = panels.width(0) * chunk * taps * int64_t{sizeof(float)};
    const int64_t fitting = layer.pixels <= 64 ? 1 : packed_bytes() / 4 / panel_bytes;
    blocks = divide_up(panels.count, std::clamp<int64_t>(fitting, 1, kMostPanels));
    bands = divide_up(layer.pixels, kMostPixels);
    if (bands * blocks < 4 * threads) {
      if (bands < threads && panels.count >= threads && layer.shares_filters()) {
        blocks = std::min(panels.count, round_up(blocks, threads));
      } else {
        bands = std::min(round_up(bands, threads), divide_up(layer.pixels, 24));
      }
    }
    band = round_up(divide_up(layer.pixels, bands), rows_for(panels.widest));
    bands = divide_up(layer.pixels, band);
    most_filters = divide_up(panels.count, blocks) * panels.width(0);
  }

  Range block(int64_t index) const {
    const auto start = [&](int64_t part) {
      return std::min(filters.count, panels.start(panels.count * part / blocks));
    };
    return {filters.first + start(index), start(index + 1) - start(index)};
  }

  Range filters;
  PanelCuts<float> panels;
  int64_t taps;
  int64_t chunk;
  int64_t blocks;
  int64_t most_filters;  // in a block
  int64_t band;
  int64_t bands;
};

// One thread's tasks.
class Convolver {
 public:
  Convolver(const Layer& layer, const Cuts& cuts)
      : layer_(layer),
        cuts_(cuts),
        stacked_(layer.channels <= kMostPlanesInPlace && layer.window.dilation[0] == 1 ? layer.window.size[0] : 1),
        grid_(layer, layer.window, layer.height, layer.width, 0, stacked_ > 1) {
    const int64_t depth = cuts.chunk * cuts.taps;
    packed_ = static_cast<float*>(scratch(
        ScratchLevel::kPanels, (cuts.most_filters + 1) * depth * sizeof(float) + (cuts.taps + 1) * sizeof(int64_t)));
    taps_ = reinterpret_cast<int64_t*>(packed_ + cuts.most_filters * depth);
    places_ = reinterpret_cast<int32_t*>(taps_ + cuts.taps);
    const Window& window = layer.window;
    for (int64_t y = 0, tap = 0; y < window.size[0]; ++y) {
      for (int64_t x = 0; x < window.size[1]; ++x)
        taps_[tap++] = y * window.dilation[0] * grid_.pitch() + x * window.dilation[1];
    }
  }

  bool run(int64_t band, int64_t block) {
    const Range pixels{band * cuts_.band, std::min(cuts_.band, layer_.pixels - band * cuts_.band)};
    if (std::exchange(band_, band) != band) corners_ = grid_.corners(pixels);
    const Range filters = cuts_.block(block);
    const bool is_packed = std::exchange(block_, block) == block && cuts_.chunk == layer_.channels;
    for (int64_t first = 0; first < layer_.channels; first += cuts_.chunk) {
      if (!is_packed && !pack(filters, chunk_at(first))) return false;
      const bool is_last = first + cuts_.chunk >= layer_.channels;
      sweep(pixels, filters,
            !is_last           ? source(filters, chunk_at(first + cuts_.chunk))
            : cuts_.blocks > 1 ? source(cuts_.block((block + 1) % cuts_.blocks), chunk_at(0))
                               : Area{});
    }
    return true;
  }

 private:
  Range chunk_at(int64_t first) const { return {first, std::min(cuts_.chunk, layer_.channels - first)}; }

  Matrix<const float> weights(int64_t filter, int64_t channel) const {
    return Matrix<const float>{layer_.weights, layer_.channels * cuts_.taps, 1}.from(filter, channel * cuts_.taps);
  }
  Area source(Range filters, Range channels) const {
    return weights(filters.first, channels.first).area(filters.count, channels.count * cuts_.taps);
  }

  void place(int64_t channels, int64_t width) {
    if (std::exchange(placed_, {channels, width}) == std::pair(channels, width)) return;
    for (int64_t channel = 0, at = 0; channel < channels; ++channel) {
      for (int64_t row = 0; row < stacked_; ++row) {
        for (int64_t tap = 0, across = cuts_.taps / stacked_; tap < across; ++tap)
          places_[at++] = static_cast<int32_t>(((tap * stacked_ + row) * channels + channel) * width);
      }
    }
  }

  // False if an infinite weight would meet the padding.
  bool pack(Range filters, Range channels) {
    const int64_t depth = channels.count * cuts_.taps;
    // The stride of a single channel may be anything, but a tile counts its steps by it.
    const int64_t channel_step = stacked_ > 1 ? grid_.pitch() : layer_.channels == 1 ? 1 : layer_.input.strides[1];
    panel_cuts_ = PanelCuts<float>(filters.count);
    for (int64_t i = 0, at = 0; i < panel_cuts_.count; at += panel_cuts_.width(i++)) {
      const int64_t count = std::min(panel_cuts_.width(i), filters.count - at);
      const Matrix<const float> own = weights(filters.first + at, channels.first);
      place(channels.count, panel_cuts_.width(i));
      pack_filters(packed_ + at * depth, places_, own.data, own.row_stride, count, depth);
      if (layer_.is_padded && !is_finite(packed_ + at * depth, panel_cuts_.width(i) * depth)) return false;
      panels_[i] = {.weights = packed_ + at * depth,
                    .taps = taps_,
                    .tap_count = cuts_.taps / stacked_,
                    .channels = {channels.first, channels.count * stacked_},
                    .channel_step = channel_step,
                    .output = layer_.output + filters.first + at,
                    .step = layer_.step,
                    .last_lanes = count - (panel_cuts_.width(i) - kWidth),
                    .accumulates = channels.first > 0,
                    .is_last = channels.first + channels.count == layer_.channels,
                    .ending = layer_.ending.from(0, filters.first + at, 0)};
    }
    return true;
  }

  // Of the windows of some pixels in the band. The other taps have mostly been read for earlier ones.
  Area last_taps(int64_t first, int64_t count) const {
    const Range channels = panels_[0].channels;
    const int64_t stride = layer_.input.strides[3] * layer_.window.stride[1];
    return Matrix<const float>{corners_[first][taps_[cuts_.taps - 1]] + channels.first, stride, 1}.area(count,
                                                                                                        channels.count);
  }

  // `next` are the weights that will be packed next. They are asked for late, so that they stay in the cache.
  // Until then, each tile asks for the next one's input.
  void sweep(Range pixels, Range filters, const Area& next) {
    const int64_t most = rows_for(panel_cuts_.widest);
    const int64_t last_pixels = std::min<int64_t>(pixels.count, 2 * kBand);
    const int64_t depth = panels_[0].tap_count * panels_[0].channels.count;
    const int64_t advances = panel_cuts_.count * std::max<int64_t>(1, depth - 2 * most);
    Trickle ahead(packed_);
    bool has_asked = false;
    for (int64_t done = 0, count = 0; done < pixels.count; done += count) {
      const int64_t left = pixels.count - done;
      count = next_rows(left, most);
      if (left > last_pixels) {
        if (stacked_ == 1 && panels_[0].channel_step == 1) ahead = {last_taps(done + count, most), advances};
      } else if (!std::exchange(has_asked, true)) {
        ahead = next.runs > 0 ? Trickle(next, divide_up(left, most) * advances) : Trickle(packed_);
      }
      for (int64_t i = 0; i < panel_cuts_.count; ++i)
        pixel_tile_for(count, panel_cuts_.width(i) / kWidth)(panels_[i], corners_ + done, pixels.first + done, ahead);
      if (panels_[0].is_last)
        layer_.activate(panels_[0].output + (pixels.first + done) * layer_.step, count, filters.count);
    }
  }

  const Layer& layer_;
  const Cuts& cuts_;
  int64_t stacked_;  // the rows of a window that count as further channels, where those are few
  Grid grid_;
  float* packed_;
  int64_t* taps_;
  int32_t* places_;  // of a chunk's weights in a panel

  // What the last task left.
  int64_t band_ = -1;
  const Grid::Cell* const* corners_ = nullptr;
  std::pair<int64_t, int64_t> placed_;  // what `places_` is for
  int64_t block_ = -1;
  PanelCuts<float> panel_cuts_{1};
  FilterPanel panels_[kMostPanels];
};

}  // namespace

bool convolve_directly(const Layer& layer, Range filters) {
  const int64_t work =
      layer.pixels * filters.count * (layer.channels * layer.window.size[0] * layer.window.size[1] + 4) / 2;
  const Cuts cuts(layer, filters, threads_for(work));
  return parallel_for(cuts.bands * cuts.blocks, work, [&](int64_t begin, int64_t end) {
    Convolver convolver(layer, cuts);
    for (int64_t task = begin; task < end; ++task) {
      if (!convolver.run(task / cuts.blocks, task % cuts.blocks)) return false;
    }
    return true;
  });
}

}  // namespace legato::cpu::LEGATO_ISA::channels_last
