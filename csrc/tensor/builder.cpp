// Storages, views, writes, elementwise operations and reductions.
#include "tensor/builder.h"

#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

namespace legato::tensor {
namespace {

constexpr int64_t kMostElements = int64_t{1} << 40;  // far from where sizes in bytes would overflow

template <class T>
uint64_t bits_of(T value) {
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  return bits;
}

void check_sizes(const Dims& sizes) {
  for (const Size size : sizes) require(size > 0, "a tensor is empty");
  require(sizes.product() <= kMostElements, "a tensor is too large");
}

// Whether an integer type holds the number.
template <class Int>
bool holds(DType dtype, Int value) {
  if (size_of(dtype) == 8) return !is_unsigned(dtype) || value >= 0;
  const int64_t count = int64_t{1} << (8 * size_of(dtype));
  return is_unsigned(dtype) ? value >= 0 && value < count : value >= -count / 2 && value < count / 2;
}

}  // namespace

Tensor as_real(const Tensor& tensor) {
  if (!is_complex(tensor.layout.dtype)) return tensor;
  require(!tensor.layout.sizes.full(), "a tensor has too many axes");
  Tensor parts = tensor;
  parts.layout.dtype = DType::kFloat32;
  for (int axis = 0; axis < parts.layout.rank(); ++axis) parts.layout.strides[axis] *= 2;
  parts.layout.sizes.push_back(2);
  parts.layout.strides.push_back(1);
  parts.offset *= 2;
  return parts;
}

Tensor as_complex(const Tensor& parts) {
  const Layout& layout = parts.layout;
  require(
      layout.dtype == DType::kFloat32 && layout.rank() > 0 && layout.sizes.back() == 2 && layout.strides.back() == 1,
      "the parts are not adjacent float32");
  Tensor tensor =
      parts.with_layout({DType::kComplex64, without_last(layout.sizes, 1), without_last(layout.strides, 1)});
  const auto halve = [](Size& distance) {
    require(distance % 2 == 0, "a stride or the offset is odd");
    distance = distance / 2;
  };
  for (int axis = 0; axis < tensor.layout.rank(); ++axis) halve(tensor.layout.strides[axis]);
  halve(tensor.offset);
  return tensor;
}

Tensor Builder::add_storage(const Value& value) {
  require(!is_complex(value.layout.dtype), "there is no kernel for this type");
  check_sizes(value.layout.sizes);
  storages_.push_back({graph_.add_value(value)});
  return {value.layout, static_cast<int32_t>(storages_.size() - 1)};
}

Tensor Builder::input(const Layout& layout, bool is_tracked) {
  const Tensor tensor = add_storage({Value::Origin::kInput, graph_.arguments, as_real({layout}).layout, is_tracked});
  storages_.back().argument = graph_.arguments++;
  return tensor.with_layout(layout);
}

void Builder::output(const Tensor& tensor) {
  Storage& storage = storages_[tensor.storage];
  const Value::Origin origin = graph_.values[storage.value].origin;
  require(storage.argument < 0 && (origin == Value::Origin::kNode || origin == Value::Origin::kUndefined),
          "a result is not a new tensor");
  storage.argument = graph_.arguments++;
}

Graph Builder::finish() && {
  for (const Storage& storage : storages_) {
    if (storage.argument >= 0 && graph_.values[storage.value].origin != Value::Origin::kInput)
      graph_.results.push_back({storage.value, storage.argument});
  }
  return std::move(graph_);
}

bool Builder::is_whole(const Tensor& tensor) const {
  if (is_complex(tensor.layout.dtype)) return is_whole(as_real(tensor));
  return tensor.offset == 0 && tensor.layout.count() == layout_of(tensor.storage).count() && is_dense(tensor.layout);
}

bool Builder::is_new_and_whole(const Tensor& tensor) const {
  const Storage& storage = storages_[tensor.storage];
  return storage.argument < 0 && graph_.values[storage.value].origin == Value::Origin::kNode && is_whole(tensor);
}

bool Builder::yields_tracked(DType dtype, const std::vector<View>& inputs) const {
  return (is_float(dtype) || is_half(dtype)) &&
         std::ranges::any_of(inputs, [&](const View& input) { return carries_gradient(graph_, input); });
}

void Builder::require_kernel(Op op, DType dtype, Op combiner) const {
  require(target_.computes(op, dtype, combiner), "there is no kernel for this type");
}

Tensor Builder::constant_bits(DType dtype, uint64_t bits) {
  const auto [entry, is_new] = constants_.try_emplace({dtype, bits});
  if (is_new) {
    entry->second = add_storage({Value::Origin::kConstant, static_cast<int32_t>(graph_.constants.size()), {dtype}});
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
  require(holds(dtype, value), "a number overflows its type");
  static_assert(std::endian::native == std::endian::little);
  return constant_bits(dtype, static_cast<uint64_t>(value) & (~uint64_t{0} >> (64 - 8 * size_of(dtype))));
}

Tensor Builder::size_as_tensor(DType dtype, Size size) {
  if (size.is_constant() || !(is_float(dtype) || is_integer(dtype))) return constant(dtype, size.pin());
  require(is_float(dtype) || holds(dtype, size), "a number overflows its type");
  graph_.sizes.push_back(size);
  return add_storage({Value::Origin::kSize, static_cast<int32_t>(graph_.sizes.size() - 1), {dtype}});
}

Tensor Builder::constants(DType dtype, std::span<const double> values) {
  require(dtype == DType::kInt64 || is_float(dtype), "there is no kernel for this type");
  const size_t first = graph_.constants.size();
  const Tensor result =
      add_storage({Value::Origin::kConstant, static_cast<int32_t>(first), row_major(dtype, {std::ssize(values)})});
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

Tensor Builder::adopt(const Graph& other, const Value& value) {
  const Layout& layout = value.layout;
  if (value.origin == Value::Origin::kSize) return size_as_tensor(layout.dtype, other.sizes[value.index]);
  if (layout.rank() == 0) return constant_bits(layout.dtype, other.constants[value.index]);
  const Tensor result = add_storage({value.origin, static_cast<int32_t>(graph_.constants.size()), layout});
  const auto words = other.constants.begin() + value.index;
  graph_.constants.insert(graph_.constants.end(), words, words + layout.count().hint());
  return result;
}

Tensor Builder::empty(const Layout& layout) {
  const Tensor tensor = add_storage({Value::Origin::kUndefined, 0, layout});
  require(layout.dtype != DType::kOther && is_dense(layout), "a new tensor is not dense");
  return tensor;
}

Tensor Builder::view(const Tensor& tensor, const Dims& sizes, const Dims& strides, Size offset) const {
  check_sizes(sizes);
  require(sizes.rank() == strides.rank(), "sizes and strides differ in length");
  const Tensor result{
      {tensor.layout.dtype, sizes, strides}, tensor.storage, tensor.offset + offset, tensor.is_detached};
  const Tensor real = as_real(result);
  const Span span = span_of(real.layout);
  const Span whole = span_of(layout_of(tensor.storage));
  require(real.offset + span.low >= whole.low && real.offset + span.high <= whole.high, "a view is out of range");
  return result;
}

View Builder::view_of(const Tensor& tensor) const {
  require(!is_complex(tensor.layout.dtype), "there is no kernel for this type");
  return {tensor.layout, storages_[tensor.storage].value, tensor.is_detached, tensor.offset};
}

View Builder::view_of(const Tensor& tensor, const Dims& sizes) const {
  const std::optional<Layout> layout = broadcast_to(tensor.layout, sizes);
  require(layout.has_value(), "sizes do not broadcast");
  return view_of(tensor.with_layout(*layout));
}

Tensor Builder::add_node(Op op, const Layout& result, std::vector<View> inputs, const Attributes& attributes) {
  if (!is_elementwise(op)) require_kernel(op, inputs.empty() ? result.dtype : inputs[0].dtype, attributes.combiner);
  const Tensor tensor = add_storage({.layout = result, .is_tracked = yields_tracked(result.dtype, inputs)});
  const View output = op == Op::kReduce ? view_of(tensor, inputs[0].sizes) : view_of(tensor);
  graph_.nodes.push_back({op, output, std::move(inputs), attributes});
  return tensor;
}

Tensor Builder::apply(Op op, const Layout& result, const std::vector<OptionalTensor>& operands,
                      const Attributes& attributes) {
  std::vector<View> inputs;
  inputs.reserve(operands.size());
  for (const OptionalTensor& operand : operands) inputs.push_back(operand ? view_of(*operand) : View());
  return add_node(op, result, std::move(inputs), attributes);
}

// The view itself, or a copy of it from which one conversion leads to the type of `to`.
View Builder::convertible(const View& from, const Layout& to) {
  if (to.dtype == from.dtype || target_.converts(from.dtype, to.dtype)) return from;
  const DType between = is_half(from.dtype) || is_half(to.dtype) ? DType::kFloat32 : DType::kInt32;
  require(from.dtype != between && to.dtype != between && (size_of(to.dtype) < 4 || between == DType::kFloat32),
          "there is no such conversion");
  const Layout step{between, to.sizes, result_strides(Order::kUnanimous, to.sizes, {&to, 1})};
  return convertible(view_of(add_node(Op::kCopy, step, {convertible(from, step)})), to);
}

// Where nothing of a new tensor's old contents is left, its next value has no base, and the old one can fuse away.
void Builder::write(Op op, const Tensor& to, std::vector<View> inputs, const Attributes& attributes) {
  Storage& storage = storages_[to.storage];
  const Value::Origin origin = graph_.values[storage.value].origin;
  require(origin != Value::Origin::kConstant && origin != Value::Origin::kSize, "a constant is written");
  const bool is_input = storage.argument >= 0;
  require(!may_overlap_itself(to.layout) && !(is_input && may_overlap_itself(layout_of(to.storage))),
          "a tensor that overlaps itself is written");
  const bool is_partial =
      op == Op::kPut || to.offset.hint() != 0 || !are_equal_now(to.layout.count(), layout_of(to.storage).count());
  const ValueId base = is_input || is_partial || !is_whole(to) ? storage.value : kNoValue;
  const bool is_tracked =
      yields_tracked(to.layout.dtype, inputs) || (base != kNoValue && graph_.values[base].is_tracked);
  storage.value = graph_.add_value({.layout = layout_of(to.storage), .is_tracked = is_tracked});
  written_.push_back(to.storage);
  ++storage.writes;
  graph_.nodes.push_back({op, view_of(to), std::move(inputs), attributes, base});
}

void Builder::assign(const Tensor& to, const Tensor& from) {
  View source = view_of(from, to.layout.sizes);
  if (from.storage == to.storage) {
    const bool keeps_history = from.is_detached == to.is_detached;
    if (keeps_history && source.offset == to.offset && static_cast<const Layout&>(source) == to.layout) return;
    source = view_of(convert(from, from.layout.dtype, Order::kUnanimous), to.layout.sizes);
  }
  write(Op::kCopy, to, {convertible(source, to.layout)});
}

void Builder::fill_where(const Tensor& to, const Tensor& mask, const Tensor& value) {
  const Dims& sizes = to.layout.sizes;
  if (argument_of(to) < 0) return assign(to, map(Op::kWhere, std::array{mask, value, to}, Order::kUnanimous));
  require_kernel(Op::kWhere, to.layout.dtype);
  require(mask.layout.dtype == DType::kBool && value.layout.dtype == to.layout.dtype, "operands differ in type");
  require(mask.storage != to.storage && value.storage != to.storage, "operands overlap");
  write(Op::kWhere, to, {view_of(mask, sizes), view_of(value, sizes), view_of(to)});
}

void Builder::put(const Tensor& tables, const Tensor& indices, const Tensor& rows, Op combiner) {
  const Layout& whole = tables.layout;
  require(whole.rank() == 3 && indices.layout.rank() == 2 && indices.layout.dtype == DType::kInt64,
          "tables and indices do not fit");
  require(whole.sizes[2] == 1 || whole.strides[2] == 1, "the rows that it writes to have gaps");
  require(rows.layout.dtype == whole.dtype && rows.layout.rank() == 3, "the rows do not fit");
  require(combiner == Op::kCopy || is_float(whole.dtype) || whole.dtype == DType::kInt64,
          "there is no kernel for this type");
  require(rows.storage != tables.storage && indices.storage != tables.storage, "operands overlap");
  const Size count = indices.layout.sizes[1];
  require(rows.layout.sizes[2] == whole.sizes[2], "the rows do not fit");
  const View given = view_of(with_adjacent_rows(rows), {whole.sizes[0], count, whole.sizes[2]});
  write(Op::kPut, tables, {given, view_of(indices, {whole.sizes[0], count})}, {.combiner = combiner});
}

Tensor Builder::map(Op op, std::span<const Tensor> operands, Order order, Ties ties) {
  require(is_elementwise(op) && op != Op::kCopy && std::ssize(operands) == info(op).arity,
          "an op has the wrong number of operands");
  const DType dtype = operands.back().layout.dtype;
  const bool widens = is_half(dtype) && op != Op::kWhere;
  if (!widens) require_kernel(op, dtype);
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
  const Layout layout{has_trait(op, kComparison) ? DType::kBool : dtype, sizes, strides};
  if (!widens) return add_node(op, layout, std::move(inputs), {.ties = ties});

  std::vector<Tensor> widened;
  for (const Tensor& operand : operands) widened.push_back(convert(operand, DType::kFloat32, order));
  return add_node(Op::kCopy, layout, {view_of(map(op, widened, order, ties))});
}

Tensor Builder::convert(const Tensor& tensor, DType dtype, Order order) {
  const Dims& sizes = tensor.layout.sizes;
  const bool keeps_strides = order == Order::kFirstOperand && can_be_allocated(tensor.layout);
  const Layout result{dtype, sizes,
                      keeps_strides ? tensor.layout.strides : result_strides(order, sizes, {&tensor.layout, 1})};
  require(dtype != DType::kOther, "there is no such conversion");
  return add_node(Op::kCopy, result, {convertible(view_of(tensor), result)});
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

Tensor Builder::reduce(Op op, const Tensor& tensor, unsigned axes, Order order, Ties ties) {
  const Layout& layout = tensor.layout;
  Layout kept = layout;
  for (int axis = 0; axis < layout.rank(); ++axis) {
    if ((axes >> axis & 1U) != 0) kept.sizes[axis] = 1;
  }

  // A long reduction to one number goes through partial results, which threads can share out. Equal extremes would
  // then get unequal shares of a gradient.
  constexpr int64_t kParts = 32;
  if ((op == Op::kAdd || !is_tracked(tensor)) && kept.count() == 1 && layout.count() >= kParts << 11 &&
      layout.count() % kParts == 0) {
    if (const std::optional<Layout> parts = reshaped(layout, {kParts, layout.count() / kParts})) {
      const Tensor total = reduce(op, reduce(op, tensor.with_layout(*parts), 2, order, ties), 3, order, ties);
      return {row_major(total.layout.dtype, kept.sizes), total.storage};
    }
  }

  // The reduced axes have a say in the order of the others, where some of those are broadcast.
  const Layout ordered{layout.dtype, kept.sizes, result_strides(order, layout.sizes, {&layout, 1})};
  const Layout& model = order == Order::kUnanimous ? ordered : kept;
  const Layout result{accumulator_type(op, layout.dtype), kept.sizes, result_strides(order, kept.sizes, {&model, 1})};
  return add_node(Op::kReduce, result, {view_of(tensor)}, {.combiner = op, .ties = ties});
}

}  // namespace legato::tensor
