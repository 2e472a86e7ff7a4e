// The derivatives of convolutions and pools, in terms of convolutions, look-ups and their own gradients.
#include <numeric>

#include "tensor/terms.h"

namespace legato::tensor {
namespace {

// Along one axis, the pixels of a convolution's input that have one remainder by the stride. The taps that reach them
// are evenly spaced, so their gradient is a convolution of the result's gradient, with a stride of one.
struct Phase {
  Phase(const Window& window, int axis, int64_t remainder, Size length, Size results)
      : first(remainder), count((length - remainder + window.stride[axis] - 1) / window.stride[axis]) {
    const int64_t stride = window.stride[axis];
    const int64_t shared = std::gcd(stride, window.dilation[axis]);
    const auto lead_of = [&](int64_t tap) { return tap * window.dilation[axis] - window.before[axis] - remainder; };
    for (last_tap = window.size[axis] - 1; last_tap >= 0 && lead_of(last_tap) % stride != 0;) --last_tap;
    if (last_tap < 0) return;
    tap_step = stride / shared;
    taps = last_tap / tap_step + 1;
    dilation = window.dilation[axis] / shared;
    before = lead_of(last_tap) / stride;
    after = (count - before + (taps - 1) * dilation - results).pin();
    used = results + std::min<int64_t>(before, 0) + std::min<int64_t>(after, 0);
  }

  bool is_reached() const { return used > 0 && count > 0; }

  int64_t first;
  Size count;
  int64_t last_tap = 0;
  int64_t tap_step = 1;
  int64_t taps = 0;
  int64_t dilation = 1;
  int64_t before = 0;  // padding, which cuts off where it is negative
  int64_t after = 0;
  Size used;  // of the results
};

// Within each group, the channels change places with the filters. The taps are those of the phases, the last first.
Tensor reversed_filters(Builder& builder, const Tensor& weight, Size groups, const std::array<Phase, 2>& phases) {
  const Layout& old = weight.layout;
  const Size filters = old.sizes[0] / groups;
  Tensor grouped = weight.with_layout(
      {old.dtype, {groups, old.sizes[1], filters}, {filters * old.strides[0], old.strides[1], old.strides[0]}});
  for (int axis = 0; axis < 2; ++axis) {
    grouped.layout.sizes.push_back(phases[axis].taps);
    grouped.layout.strides.push_back(-phases[axis].tap_step * old.strides[2 + axis]);
    grouped.offset += phases[axis].last_tap * old.strides[2 + axis];
  }
  return builder.in_row_major(grouped).with_layout(
      row_major(old.dtype, {groups * old.sizes[1], filters, phases[0].taps, phases[1].taps}));
}

Tensor gradient_of_phase(Builder& builder, Tensor gradient, const Tensor& weight, Size groups,
                         const std::array<Phase, 2>& phases) {
  Window window;
  for (int axis = 0; axis < 2; ++axis) {
    const Phase& phase = phases[axis];
    gradient.offset += -std::min<int64_t>(phase.before, 0) * gradient.layout.strides[2 + axis];
    gradient.layout.sizes[2 + axis] = phase.used;
    window.dilation[axis] = phase.dilation;
    window.before[axis] = std::max<int64_t>(phase.before, 0);
    window.after[axis] = std::max<int64_t>(phase.after, 0);
  }
  return builder.convolution(gradient, reversed_filters(builder, weight, groups, phases), {}, window);
}

// The gradient of a convolution's input, which has these sizes.
Tensor input_gradient(Builder& builder, const Tensor& given, const Tensor& weight, const Window& window,
                      const Dims& sizes) {
  constexpr int64_t kMostPhases = 256;
  const Tensor gradient = builder.in_row_major(given);
  const Size groups = sizes[1] / weight.layout.sizes[1];
  const int64_t count = window.stride[0] * window.stride[1];
  require(count <= kMostPhases, "a stride is too long for the native derivative");
  std::vector<std::array<Phase, 2>> reached;
  for (int64_t i = 0; i < count; ++i) {
    const std::array phases{Phase(window, 0, i / window.stride[1], sizes[2], gradient.layout.sizes[2]),
                            Phase(window, 1, i % window.stride[1], sizes[3], gradient.layout.sizes[3])};
    if (phases[0].is_reached() && phases[1].is_reached()) reached.push_back(phases);
  }
  if (count == 1 && !reached.empty()) return gradient_of_phase(builder, gradient, weight, groups, reached[0]);
  const Tensor result = builder.empty(row_major(gradient.layout.dtype, sizes));
  if (std::ssize(reached) < count) builder.assign(result, builder.constant(result.layout.dtype, 0.0));
  const Dims& strides = result.layout.strides;
  for (const std::array<Phase, 2>& phases : reached) {
    const Tensor place = builder.view(result, {sizes[0], sizes[1], phases[0].count, phases[1].count},
                                      {strides[0], strides[1], strides[2] * window.stride[0], window.stride[1]},
                                      phases[0].first * strides[2] + phases[1].first);
    builder.assign(place, gradient_of_phase(builder, gradient, weight, groups, phases));
  }
  return result;
}

}  // namespace

Term of_convolution(const Site& site) {
  Builder& builder = site.forward.builder();
  const Node& node = site.node;
  const Window& window = node.attributes.window;
  const Term g = site.gradient.with(builder.in_row_major(site.gradient.tensor()));
  if (site.operand == 0)
    return g.with(input_gradient(builder, g.tensor(), site.input(1).tensor(true), window, node.inputs[0].sizes));
  const Layout own = row_major(node.output.dtype, node.inputs[site.operand].sizes);
  if (site.operand == 1)
    return g.with(
        builder.apply(Op::kFilterGradient, own, {site.input(0).tensor(true), g.tensor()}, {.window = window}));
  constexpr unsigned kAllButChannels = 0b1101;
  return g.with(sum(g, kAllButChannels).tensor().with_layout(own));
}

Term of_filter_gradient(const Site& site) {
  Builder& builder = site.forward.builder();
  const Window& window = site.node.attributes.window;
  const Tensor other = site.input(1 - site.operand).tensor(true);
  const Tensor weight = site.gradient.tensor();
  return site.gradient.with(site.operand == 0
                                ? input_gradient(builder, other, weight, window, site.node.inputs[0].sizes)
                                : builder.convolution(other, weight, {}, window));
}

// A sum over windows is a depthwise convolution with equal weights.
Term of_pool(const Site& site) {
  Builder& builder = site.forward.builder();
  const Attributes& attributes = site.node.attributes;
  const Window& window = attributes.window;
  const View& x = site.node.inputs[0];
  const Dims& sizes = site.node.output.sizes;
  if (attributes.combiner == Op::kAdd) {
    const Layout filters{x.dtype, {sizes[1], 1, window.size[0], window.size[1]}, Dims(4, 0)};
    const Tensor weight = builder.constant(x.dtype, 1 / attributes.scale).with_layout(filters);
    return site.gradient.with(input_gradient(builder, site.gradient.tensor(), weight, window, x.sizes));
  }
  const Size planes = sizes[0] * sizes[1];
  const Tensor places =
      builder.apply(Op::kArgPool, row_major(DType::kInt64, sizes), {site.input(0).tensor(true)}, {.window = window});
  const Tensor rows = builder.in_row_major(site.gradient.tensor());
  const Tensor spread = builder.apply(Op::kScatter, row_major(x.dtype, {planes, x.sizes[2] * x.sizes[3], 1}),
                                      {rows.with_layout(row_major(x.dtype, {planes, sizes[2] * sizes[3], 1})),
                                       places.with_layout(row_major(DType::kInt64, {planes, sizes[2] * sizes[3]}))},
                                      {});
  return site.gradient.with(spread.with_layout(row_major(x.dtype, x.sizes)));
}

}  // namespace legato::tensor
