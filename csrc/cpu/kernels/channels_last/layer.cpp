#include "cpu/kernels/channels_last/layer.h"

#include "cpu/kernels/channels_last/windows.h"

namespace legato::cpu::LEGATO_ISA::channels_last {
namespace {

// Makes `count` pointers, each `step` further than the one before.
template <class T>
LEGATO_INLINE void point(const T** pointers, int64_t count, const T* first, int64_t step) {
  using Addresses = Vector<int64_t>;
  const int64_t bytes = step * int64_t{sizeof(T)};
  constexpr int64_t kLane[] = {0, 1, 2, 3, 4, 5, 6, 7};
  Addresses next = load(kLane) * bytes + reinterpret_cast<int64_t>(first);
  int64_t at = 0;
  for (; at + kLanes<int64_t> <= count; at += kLanes<int64_t>, next += bytes * kLanes<int64_t>)
    store(reinterpret_cast<int64_t*>(pointers + at), next);
  for (; at < count; ++at) pointers[at] = first + at * step;
}

}  // namespace

Layer::Layer(const FixedNode& node, char* const* bases, const Outcome& outcome)
    : window(node.attributes.window),
      input(node.inputs[0]),
      image(address<float>(input, bases)),
      output(address<float>(node.output, bases)),
      filters(node.output.sizes[1]),
      height(node.output.sizes[2]),
      width(node.output.sizes[3]),
      lines(node.output.sizes[0] * height),
      pixels(lines * width),
      step(node.output.strides[3]),
      is_padded(window.before[0] + window.before[1] + window.after[0] + window.after[1] > 0),
      groups(input.sizes[1]),
      outcome(outcome) {
  if (node.op != Op::kConvolution) return;
  const Attributes& attributes = node.attributes;
  const auto operand = [&](int index) { return address<float>(node.inputs[index], bases); };
  const bool ends_whole = Ending<float>::takes(attributes.activation);
  weights = operand(1);
  channels = node.inputs[1].sizes[1];
  groups /= channels;
  ending = {.bias = operand(2),
            .scale = operand(3),
            .shift = operand(4),
            .residual = operand(5),
            .activation = ends_whole ? attributes.activation : Op::kCopy,
            .low = static_cast<float>(attributes.low),
            .high = static_cast<float>(attributes.high),
            .rounds_once = attributes.combiner == Op::kFma};
  activation = ends_whole ? nullptr : activation_kernel<float>(attributes.activation);
}

Layer Layer::group(int64_t index) const {
  Layer part = *this;
  part.groups = 1;
  part.filters /= groups;
  const int64_t first = index * part.filters;
  part.image += index * channels * input.strides[1];
  part.output += first;
  part.weights += first * channels * window.size[0] * window.size[1];
  part.ending = ending.from(0, first, 0);
  return part;
}

Grid::Grid(const Layer& layer, const Window& window, int64_t height, int64_t width, float padding, bool stacks)
    : layer_(layer),
      window_(window),
      height_(height),
      width_(width),
      padding_(padding),
      stacks_(stacks),
      reach_((window.size[0] - 1) * window.dilation[0] + 1),
      rows_((height - 1) * window.stride[0] + reach_),
      pitch_((width - 1) * window.stride[1] + (window.size[1] - 1) * window.dilation[1] + 1) {}

void Grid::cover(Range lines) {
  if (lines.first == lines_.first && lines.count == lines_.count) return;
  lines_ = lines;
  first_row_ = row_of(lines.first);
  const int64_t rows = row_of(lines.first + lines.count - 1) + reach_ - first_row_;
  const int64_t channels = layer_.channels * layer_.groups;
  const int64_t channel_step = layer_.input.strides[1];
  const int64_t room = round_up(stacks_ ? rows * channels * pitch_ : (channels - 1) * channel_step + 1, kCacheLine);
  // The pixel of padding, or the copy.
  auto* const own = static_cast<float*>(
      scratch(ScratchLevel::kKernel, room * sizeof(float) + (rows * pitch_ + lines.count * width_) * sizeof(Cell)));
  for (int64_t channel = 0; channel < channels && !stacks_; channel += channel_step == 1 ? kWidth : 1)
    store(own + channel * channel_step, V(padding_));
  cells_ = reinterpret_cast<Cell*>(own + room);
  corners_ = reinterpret_cast<const Cell**>(cells_ + rows * pitch_);
  for (int64_t row = 0, image = first_row_ / rows_, y = first_row_ % rows_; row < rows; ++row) {
    if (stacks_) {
      stack(cells_ + row * pitch_, image, y - window_.before[0], own + row * channels * pitch_);
    } else {
      fill(cells_ + row * pitch_, image, y - window_.before[0], own);
    }
    if (++y == rows_) y = 0, ++image;
  }
}

// The cells of a row that are not padding.
Range Grid::columns_within(int64_t y) const {
  const FixedDims& sizes = layer_.input.sizes;
  const int64_t first = y >= 0 && y < sizes[2] ? std::min(window_.before[1], pitch_) : pitch_;
  return {first, std::min(sizes[3], pitch_ - first)};
}

void Grid::fill(Cell* cells, int64_t image, int64_t y, const float* padding) const {
  const FixedDims& strides = layer_.input.strides;
  const auto [first, count] = columns_within(y);
  std::fill_n(cells, first, padding);
  point(cells + first, count, layer_.image + image * strides[0] + y * strides[2], strides[3]);
  std::fill_n(cells + first + count, pitch_ - first - count, padding);
}

void Grid::stack(Cell* cells, int64_t image, int64_t y, float* copy) const {
  const FixedView& x = layer_.input;
  const auto [first, count] = columns_within(y);
  const int64_t step = x.strides[3];
  point(cells, pitch_, copy, 1);
  for (int64_t channel = 0; channel < layer_.channels; ++channel, copy += pitch_) {
    const float* const from = layer_.image + image * x.strides[0] + channel * x.strides[1] + y * x.strides[2];
    std::fill_n(copy, first, padding_);
    if (step == 1) std::copy_n(from, count, copy + first);
    for (int64_t at = 0; at < count && step != 1; ++at) copy[first + at] = from[at * step];
    std::fill_n(copy + first + count, pitch_ - first - count, padding_);
  }
}

const Grid::Cell* const* Grid::corners(Range places) {
  const int64_t first = places.first / width_;
  cover({first, divide_up(places.first + places.count, width_) - first});
  const int64_t stride = window_.stride[1];
  for (int64_t done = 0, line = first, x = places.first % width_; done < places.count; ++line, x = 0) {
    const int64_t count = std::min(places.count - done, width_ - x);
    point(corners_ + done, count, corner(line) + x * stride, stride);
    done += count;
  }
  return corners_;
}

[[gnu::flatten]] void pack_filters(float* panel, const int32_t* places, const float* weights, int64_t stride,
                                   int64_t filters, int64_t depth) {
  for (int64_t first = 0; first < filters; first += kWidth) {
    const int64_t count = std::min(kWidth, filters - first);
    const auto turn = [&](auto step, auto rows, int64_t used) {
      V square[kWidth];
      const float* from = weights + first * stride;
      LEGATO_UNROLL
      for (int i = 0; i < kWidth; ++i) {
        square[i] = step.get(from, 0);
        if (i + 1 < rows) from += stride;
        __asm__("" : "+r"(from));
      }
      transpose<float>(square);
      LEGATO_UNROLL
      for (int i = 0; i < kWidth; ++i) {
        if (i < used) store(panel + first + places[step.at + i], square[i]);
      }
    };
    int64_t at = 0;
    for (; count == kWidth && at + kWidth <= depth; at += kWidth) turn(Whole<float>{at}, kWidth, kWidth);
    for (; at < depth; at += kWidth) {
      const int64_t used = std::min(kWidth, depth - at);
      turn(Remainder<float>{at, used}, count, used);
    }
  }
}

bool convolve(const FixedNode& node, char* const* bases) {
  const Outcome outcome;
  const Layer layer(node, bases, outcome);
  if (layer.channels == 1 && layer.filters == layer.groups) return convolve_depthwise(layer) && !outcome.gave_up();
  const auto convolve_groups = [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      const Layer group = layer.group(index);
      if (!(winograd_pays(group) && convolve_by_winograd(group)) && !convolve_directly(group, {0, group.filters}))
        return false;
    }
    return true;
  };
  const int64_t work = layer.pixels * layer.filters * layer.channels * layer.window.size[0] * layer.window.size[1] / 2;
  const int threads = threads_for(work);
  const bool shares_groups = layer.groups % threads == 0 || layer.groups >= 4 * threads;
  return parallel_for(layer.groups, shares_groups ? work : 0, convolve_groups) && !outcome.gave_up();
}

}  // namespace legato::cpu::LEGATO_ISA::channels_last
