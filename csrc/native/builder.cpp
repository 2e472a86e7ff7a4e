// Storages, views, writes, elementwise operations and reductions.
#include "native/builder.h"

#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

namespace legato::native {
namespace {

constexpr int64_t kMostElements = int64_t{1} << 40;  // far from where sizes in bytes would overflow

template <class T>
uint64_t bits_of(T value) {
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  return bits;
}

void check_sizes(const Dims& sizes) {
  int64_t count = 1;
  for (const int64_t size : sizes) {
    require(size > 0, "a tensor is empty");
    require(!__builtin_mul_overflow(count, size, &count) && count <= kMostElements, "a tensor is too large");
  }
}

}  // namespace

Tensor Builder::add_storage(const Layout& layout, Buffer buffer) {
  check_sizes(layout.sizes);
  buffer.bytes = layout.count() * size_of(layout.dtype);
  graph_.buffers.push_back(buffer);
  storages_.push_back({static_cast<int32_t>(graph_.buffers.size() - 1), layout});
  return {layout, static_cast<int32_t>(storages_.size() - 1)};
}

Tensor Builder::input(const Layout& layout) {
  return add_storage(layout, {.home = Buffer::Home::kArgument, .index = graph_.arguments++, .is_input = true});
}

void Builder::output(const Tensor& tensor) {
  Buffer& buffer = graph_.buffers[storages_[tensor.storage].buffer];
  require(buffer.home == Buffer::Home::kTemporary, "a result is not a new tensor");
  buffer.home = Buffer::Home::kArgument;
  buffer.index = graph_.arguments++;
}

int32_t Builder::argument_of(const Tensor& tensor) const {
  const Buffer& buffer = graph_.buffers[storages_[tensor.storage].buffer];
  return buffer.home == Buffer::Home::kArgument ? buffer.index : -1;
}

bool Builder::is_whole(const Tensor& tensor) const {
  return tensor.offset == 0 && tensor.layout.count() == storages_[tensor.storage].layout.count() &&
         is_dense(tensor.layout);
}

Tensor Builder::constant_bits(DType dtype, uint64_t bits) {
  const auto [entry, is_new] = constants_.try_emplace({dtype, bits});
  if (is_new) {
    entry->second = add_storage({dtype}, {Buffer::Home::kConstant, static_cast<int32_t>(graph_.constants.size())});
    graph_.constants.push_back(bits);
  }
  return entry->second;
}

Tensor Builder::constant(DType dtype, double value) {
  if (dtype == DType::kFloat64) return constant_bits(dtype, bits_of(value));
  if (is_half(dtype)) return convert(constant(DType::kFloat32, value), dtype, Order::kRowMajor);
  require(dtype == DType::kFloat32, "a float is used with a type of integers");
  require(!std::isfinite(value) || std::abs(value) <= std::numeric_limits<float>::max(), "a number overflows float32");
  return constant_bits(dtype, bits_of(static_cast<float>(value)));
}

Tensor Builder::constant(DType dtype, int64_t value) {
  if (dtype == DType::kBool) return constant_bits(dtype, bits_of(value != 0));
  if (is_float(dtype) || is_half(dtype) || dtype == DType::kOther) return constant(dtype, static_cast<double>(value));
  const int64_t spare = 64 - 8 * size_of(dtype);
  const uint64_t high = static_cast<uint64_t>(value) << spare;
  const bool fits = is_unsigned(dtype) ? value >= 0 && high >> spare == static_cast<uint64_t>(value)
                                       : static_cast<int64_t>(high) >> spare == value;
  require(fits, "a number overflows its type");
  static_assert(std::endian::native == std::endian::little);
  return constant_bits(dtype, high >> spare);
}

Tensor Builder::constants(DType dtype, std::span<const double> values) {
  require(dtype == DType::kInt64 || is_float(dtype), "there is no kernel for this type");
  const size_t first = graph_.constants.size();
  const Tensor result =
      add_storage(row_major(dtype, {std::ssize(values)}), {Buffer::Home::kConstant, static_cast<int32_t>(first)});
  graph_.constants.resize(first + values.size());
  char* to = reinterpret_cast<char*>(&graph_.constants[first]);
  for (const double value : values) {
    const uint64_t bits = dtype == DType::kInt64     ? bits_of(static_cast<int64_t>(value))
                          : dtype == DType::kFloat64 ? bits_of(value)
                                                     : bits_of(static_cast<float>(value));
    std::memcpy(to, &bits, size_of(dtype));
    to += size_of(dtype);
  }
  return result;
}

Tensor Builder::empty(const Layout& layout) {
  check_sizes(layout.sizes);
  require(layout.dtype != DType::kOther && is_dense(layout), "a new tensor is not dense");
  return add_storage(layout, {});
}

Tensor Builder::view(const Tensor& tensor, const Dims& sizes, const Dims& strides, int64_t offset) const {
  check_sizes(sizes);
  require(sizes.rank() == strides.rank(), "sizes and strides differ in length");
  const Tensor result{{tensor.layout.dtype, sizes, strides}, tensor.storage, tensor.offset + offset};
  const Span span = span_of(result.layout);
  const Span whole = span_of(storages_[tensor.storage].layout);
  require(result.offset + span.low >= whole.low && result.offset + span.high <= whole.high, "a view is out of range");
  return result;
}

View Builder::view_of(const Tensor& tensor) const {
  return {tensor.layout, storages_[tensor.storage].buffer, tensor.offset};
}

View Builder::view_of(const Tensor& tensor, const Dims& sizes) const {
  const std::optional<Layout> layout = broadcast_to(tensor.layout, sizes);
  require(layout.has_value(), "sizes do not broadcast");
  return {*layout, storages_[tensor.storage].buffer, tensor.offset};
}

Tensor Builder::add_node(Kind kind, Op op, const Layout& result, std::vector<View> inputs,
                         const Attributes& attributes) {
  const DType dtype = inputs.empty() ? result.dtype : inputs[0].dtype;
  require(kind == Kind::kMap || kernels_.node(kind, dtype) != nullptr, "there is no kernel for this type");
  const Tensor tensor = empty(result);
  graph_.nodes.push_back({kind, op, view_of(tensor), std::move(inputs), attributes});
  return tensor;
}

void Builder::copy(const View& to, const View& from) {
  if (to.dtype == from.dtype || kernels_.convert(from.dtype, to.dtype) != nullptr) {
    return graph_.nodes.push_back({Kind::kMap, Op::kCopy, to, {from}});
  }
  const DType between = is_half(from.dtype) || is_half(to.dtype) ? DType::kFloat32 : DType::kInt32;
  require(from.dtype != between && to.dtype != between && (size_of(to.dtype) < 4 || between == DType::kFloat32),
          "there is no such conversion");
  const Layout place = to;
  const View step = view_of(empty({between, to.sizes, result_strides(Order::kUnanimous, to.sizes, {&place, 1})}));
  copy(step, from);
  copy(to, step);
}

void Builder::assign(const Tensor& to, const Tensor& from) {
  const View target = view_of(to);
  View source = view_of(from, to.layout.sizes);
  if (source == target) return;
  require(graph_.buffers[target.buffer].home != Buffer::Home::kConstant, "a constant is written");
  require(!may_overlap_itself(to.layout), "a tensor that overlaps itself is written");
  if (from.storage == to.storage)
    source = view_of(convert(from, from.layout.dtype, Order::kUnanimous), to.layout.sizes);

  if (argument_of(to) >= 0) {
    require(!may_overlap_itself(storages_[to.storage].layout), "a tensor that overlaps itself is written");
  } else if (is_whole(to)) {
    // Nothing of the old contents is left, so the storage moves to a new buffer and the old one can fuse away.
    graph_.buffers.push_back({.bytes = graph_.buffers[target.buffer].bytes});
    storages_[to.storage].buffer = static_cast<int32_t>(graph_.buffers.size() - 1);
  }
  ++storages_[to.storage].writes;
  copy(view_of(to), source);
}

void Builder::fill_where(const Tensor& to, const Tensor& mask, const Tensor& value) {
  const Dims& sizes = to.layout.sizes;
  if (argument_of(to) < 0) return assign(to, map(Op::kWhere, std::array{mask, value, to}, Order::kUnanimous));
  require(kernels_.map(Op::kWhere, to.layout.dtype, 0) != nullptr, "there is no kernel for this type");
  require(mask.layout.dtype == DType::kBool && value.layout.dtype == to.layout.dtype, "operands differ in type");
  require(mask.storage != to.storage && value.storage != to.storage, "operands overlap");
  require(!may_overlap_itself(to.layout) && !may_overlap_itself(storages_[to.storage].layout),
          "a tensor that overlaps itself is written");
  ++storages_[to.storage].writes;
  graph_.nodes.push_back(
      {Kind::kMap, Op::kWhere, view_of(to), {view_of(mask, sizes), view_of(value, sizes), view_of(to)}});
}

Tensor Builder::map(Op op, std::span<const Tensor> operands, Order order) {
  require(op != Op::kCopy && std::ssize(operands) == info(op).arity, "an op has the wrong number of operands");
  const DType dtype = operands.back().layout.dtype;
  const bool widens = is_half(dtype) && op != Op::kWhere;
  require(widens || kernels_.map(op, dtype, 0) != nullptr, "there is no kernel for this type");
  Dims sizes;
  for (const Tensor& operand : operands) {
    const bool is_condition = op == Op::kWhere && &operand == operands.data();
    require(operand.layout.dtype == (is_condition ? DType::kBool : dtype), "operands differ in type");
    const std::optional<Dims> joint = broadcast_sizes(sizes, operand.layout.sizes);
    require(joint.has_value(), "sizes do not broadcast");
    sizes = *joint;
  }
  std::vector<View> inputs;
  inputs.reserve(operands.size());
  std::array<Layout, 3> layouts;
  for (size_t i = 0; i < operands.size(); ++i) layouts[i] = inputs.emplace_back(view_of(operands[i], sizes));
  // The bounds of a clamp are settings, not operands.
  const size_t count = op == Op::kClamp ? 1 : operands.size();
  const bool broadcasts =
      std::ranges::any_of(operands.first(count), [&](const Tensor& operand) { return operand.layout.sizes != sizes; });
  const Dims strides = map_strides(order, sizes, std::span(layouts).first(count), broadcasts);
  const Layout layout{is_comparison(op) ? DType::kBool : dtype, sizes, strides};
  if (!widens) return add_node(Kind::kMap, op, layout, std::move(inputs));

  std::vector<Tensor> widened;
  for (const Tensor& operand : operands) widened.push_back(convert(operand, DType::kFloat32, order));
  const View computed = view_of(map(op, widened, order));
  const Tensor result = empty(layout);
  copy(view_of(result), computed);
  return result;
}

Tensor Builder::convert(const Tensor& tensor, DType dtype, Order order) {
  const Dims& sizes = tensor.layout.sizes;
  const bool keeps_strides = order == Order::kFirstOperand && can_be_allocated(tensor.layout);
  const Tensor result =
      empty({dtype, sizes, keeps_strides ? tensor.layout.strides : result_strides(order, sizes, {&tensor.layout, 1})});
  copy(view_of(result), view_of(tensor));
  return result;
}

Tensor Builder::promote(const Tensor& tensor, DType dtype, Order order) {
  if (tensor.layout.dtype == dtype) return tensor;
  if (order != Order::kUnanimous) return convert(tensor, dtype, order);
  Tensor distinct = tensor;
  for (int axis = 0; axis < tensor.layout.rank(); ++axis) {
    if (tensor.layout.strides[axis] == 0) distinct.layout.sizes[axis] = 1;
  }
  Tensor result = convert(distinct, dtype, order);
  result.layout = *broadcast_to(result.layout, tensor.layout.sizes);
  return result;
}

Tensor Builder::reduce(Op op, const Tensor& tensor, unsigned axes, Order order) {
  const Layout& layout = tensor.layout;
  require(kernels_.accumulate(op, layout.dtype) != nullptr, "there is no kernel for this type");
  Layout kept = layout;
  for (int axis = 0; axis < layout.rank(); ++axis) {
    if ((axes >> axis & 1U) != 0) kept.sizes[axis] = 1;
  }

  // A long reduction to one number goes through partial results, which threads can share out.
  constexpr int64_t kParts = 32;
  if (kept.count() == 1 && layout.count() >= kParts << 11 && layout.count() % kParts == 0) {
    if (const std::optional<Layout> parts = reshaped(layout, {kParts, layout.count() / kParts})) {
      const Tensor total = reduce(op, reduce(op, {*parts, tensor.storage, tensor.offset}, 2, order), 3, order);
      return {row_major(total.layout.dtype, kept.sizes), total.storage};
    }
  }

  // The reduced axes have a say in the order of the others, where some of those are broadcast.
  const Layout ordered{layout.dtype, kept.sizes, result_strides(order, layout.sizes, {&layout, 1})};
  const Layout& model = order == Order::kUnanimous ? ordered : kept;
  const Tensor result =
      empty({accumulator_type(op, layout.dtype), kept.sizes, result_strides(order, kept.sizes, {&model, 1})});
  graph_.nodes.push_back({Kind::kReduce, op, view_of(result, layout.sizes), {view_of(tensor)}});
  return result;
}

}  // namespace legato::native
