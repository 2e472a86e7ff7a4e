// The derivatives that the table of primitives names. Each is made of primitives that have derivatives too, but for
// attention's. They choose at kinks and ties as the frameworks do, and select where a product could turn 0 into NaN.
#include <cmath>
#include <utility>

#include "tensor/stacks.h"
#include "tensor/terms.h"

namespace legato::tensor {
namespace {

[[noreturn]] Term none() { throw Unsupported("the op has no native derivative"); }

Term converted(const Term& term, const Term& model) { return converted(term, model.layout().dtype); }
Term sign(const Term& a) { return converted(0 < a, a) - converted(a < 0, a); }

Term gelu_slope(const Term& a) {
  constexpr double kPeakDensity = M_2_SQRTPI * M_SQRT1_2 / 2;
  return (Term::map(Op::kErf, {a * M_SQRT1_2}) * 0.5 + 0.5) + a * (exp(a * a * -0.5) * kPeakDensity);
}

Term gelu_tanh_slope(const Term& a) {
  constexpr double kScale = M_2_SQRTPI * M_SQRT1_2;
  constexpr double kCubic = 0.044715;
  const Term square = a * a;
  const Term inner = Term::map(Op::kTanh, {a * (square * (kScale * kCubic) + kScale)});
  return (inner * 0.5 + 0.5) + a * (1 - inner * inner) * (square * (1.5 * kScale * kCubic) + kScale / 2);
}

Term silu_slope(const Term& a) {
  const Term gate = Term::map(Op::kSigmoid, {a});
  return gate * (a * (1 - gate) + 1);
}

Term of_hardswish(const Term& g, const Term& a) { return where(a <= -3, 0, where(a < 3, g * (a / 3 + 0.5), g)); }

Term of_power(const Site& site) {
  const Term base = site.input(0);
  const Term exponent = site.input(1);
  if (site.operand == 0)
    return where(equal(exponent, 0), 0, site.gradient * (exponent * Term::map(Op::kPow, {base, exponent - 1})));
  const Term is_flat = Term::map(Op::kAnd, {equal(base, 0), 0 <= exponent});
  return site.gradient * where(is_flat, 0, site.result() * Term::map(Op::kLog, {base}));
}

Term of_extreme(const Site& site) {
  require(site.node.attributes.ties == Ties::kShared, "the op has no native derivative");
  const Term own = site.input(site.operand);
  const Term other = site.input(1 - site.operand);
  const Term loses = site.node.op == Op::kMax ? own < other : other < own;
  return where(loses, 0, where(equal(own, other), site.gradient * 0.5, site.gradient));
}

// Where x gets nothing on a bound, the result tells as much as x does, and the next layer keeps that anyway.
Term of_clamp(const Site& site) {
  require(site.operand == 0, "a bound needs a gradient");
  Term gradient = site.gradient;
  for (const size_t side : {1, 2}) {
    const std::optional<double> number = constant_value(site.forward.graph(), site.node.inputs[side]);
    if (number && std::isinf(*number)) continue;
    const Term bound = site.input(side);
    if (site.node.attributes.ties == Ties::kFirst) {
      gradient = where(side == 1 ? bound <= site.input(0) : site.input(0) <= bound, gradient, 0);
    } else {
      gradient = where(side == 1 ? site.result() <= bound : bound <= site.result(), 0, gradient);
    }
  }
  return gradient;
}

Term of_reduce(const Site& site) {
  const Term x = site.input(0);
  if (site.node.attributes.combiner == Op::kAdd) return converted(site.gradient, x);
  require(site.node.attributes.ties == Ties::kShared, "the op has no native derivative");
  const Term wins = converted(equal(x, site.result()), x);
  return site.gradient / sum(wins, broadcast_axes(site.node.output)) * wins;
}

Term of_scan(const Site& site) {
  require(site.node.attributes.combiner == Op::kAdd, "the op has no native derivative");
  return site.gradient.with(flipped(site.forward.builder().scan(Op::kAdd, flipped(site.gradient.tensor(), 1)), 1));
}

Term of_gather(const Site& site) {
  Builder& builder = site.forward.builder();
  const View& tables = site.node.inputs[0];
  const Tensor rows = builder.with_adjacent_rows(widened(site.gradient).tensor());
  const Tensor sums = builder.apply(Op::kScatter, row_major(rows.layout.dtype, tables.sizes),
                                    {rows, site.input(1).tensor(true)}, site.node.attributes);
  return converted(site.gradient.with(sums), tables.dtype);
}

Term of_scatter(const Site& site) {
  const Attributes& attributes = site.node.attributes;
  Tensor indices = site.input(1).tensor(true);
  const Term rows =
      site.gradient.with(site.forward.builder().gather(site.gradient.tensor(), indices, attributes.from_end));
  if (attributes.frozen_row < 0) return rows;
  indices.layout.sizes.push_back(1);
  indices.layout.strides.push_back(0);
  return where(equal(rows.with(indices), static_cast<double>(attributes.frozen_row)), 0, rows);
}

unsigned last_axis(const Site& site) { return 1U << (site.node.output.rank() - 1); }

Term of_softmax(const Site& site) {
  const Term& g = site.gradient;
  const Term y = site.result();
  return site.node.attributes.logarithm ? g - exp(y) * sum(g, last_axis(site)) : y * (g - sum(g * y, last_axis(site)));
}

Term of_normalize(const Site& site) {
  const unsigned row = last_axis(site);
  const auto mean = [&](const Term& term) { return divided(sum(term, row), site.node.output.sizes.back()); };
  const auto over_rows = [&](const Term& term) {
    const Tensor total = sum(term, row - 1).tensor();
    return term.with(
        total.with_layout({total.layout.dtype, {total.layout.sizes.back()}, {total.layout.strides.back()}}));
  };
  if (site.operand == 2) return over_rows(site.gradient);
  const Term x = site.input(0);
  const Term centred = x - mean(x);
  const Term factor = 1 / sqrt(mean(centred * centred) + site.node.attributes.epsilon);
  const Term normal = centred * factor;
  if (site.operand == 1) return over_rows(site.gradient * normal);
  const Term scaled = site.node.inputs[1] ? site.gradient * site.input(1) : site.gradient;
  const Term along = mean(scaled * normal);
  return (scaled - mean(scaled) - normal * along) * factor;
}

Term of_matmul(const Site& site) {
  Builder& builder = site.forward.builder();
  const Term& g = site.gradient;
  if (site.operand == 2) {
    const Tensor total = sum(g, last_axis(site) - 1).tensor();
    return g.with(total.with_layout({total.layout.dtype, {total.layout.sizes.back()}, {total.layout.strides.back()}}));
  }
  const Tensor other = transposed(site.input(1 - site.operand).tensor(true));
  const Tensor given = broadcast_axes(g.layout()) != 0 ? builder.in_row_major(g.tensor()) : g.tensor();
  const Tensor& left = site.operand == 0 ? given : other;
  const Tensor& right = site.operand == 0 ? other : given;
  return g.with(product_like(builder, left, right, site.node.inputs[site.operand]));
}

// The three operands ask for the same node, which `merge_repeated_nodes` keeps once.
Term of_attention(const Site& site) {
  const std::vector<View>& inputs = site.node.inputs;
  require(site.operand < 3 && !inputs[4], "a mask needs a gradient");
  require(inputs[1].sizes[3] == inputs[2].sizes[3], "the op has no native derivative");
  std::vector<OptionalTensor> operands(5);
  for (size_t i = 0; i < 4; ++i) {
    if (inputs[i]) operands[i] = widened(site.gradient.with(site.input(i).tensor(true))).tensor();
  }
  operands[4] = site.forward.builder().with_adjacent_rows(widened(site.gradient).tensor());
  const std::array<Size, 4> starts{0, inputs[0].count(), inputs[0].count() + inputs[1].count(),
                                   inputs[0].count() + inputs[1].count() + inputs[2].count()};
  Builder& builder = site.forward.builder();
  const Tensor all = builder.apply(Op::kAttentionGradient, row_major(operands[0]->layout.dtype, {starts[3]}), operands,
                                   site.node.attributes);
  const Dims& sizes = inputs[site.operand].sizes;
  const Dims strides{sizes[1] * sizes[2] * sizes[3], sizes[3], sizes[1] * sizes[3], 1};
  return converted(site.gradient.with(builder.view(all, sizes, strides, starts[site.operand])), inputs[0].dtype);
}

}  // namespace

Term derivative(const Site& site) {
  const size_t last = site.node.inputs.size() - 1;
  const Term a = site.input(0);
  const Term b = site.input(std::min<size_t>(1, last));
  const Term y = site.result();
  const Term& g = site.gradient;
  const bool first = site.operand == 0;
  const bool second = site.operand == 1;
  switch (site.node.op) {
#define LEGATO_CASE(id, name, arity, size_rule, traits, gradient) \
  case Op::k##id:                                                 \
    return gradient;
    LEGATO_PRIMITIVES(LEGATO_CASE)  // NOLINT(bugprone-branch-clone)
#undef LEGATO_CASE
  }
  none();
}

}  // namespace legato::tensor
