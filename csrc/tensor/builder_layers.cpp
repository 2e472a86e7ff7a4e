// The operations that have a kernel of their own: their sizes, and the layouts that those kernels need.
#include <cmath>
#include <limits>

#include "tensor/builder.h"

namespace legato::tensor {
namespace {

Dims joined(Dims dims, std::span<const Size> more) {
  for (const Size item : more) {
    require(!dims.full(), "a tensor has too many axes");
    dims.push_back(item);
  }
  return dims;
}

Dims joined(const Dims& dims, Size rows, Size columns) { return joined(dims, std::array{rows, columns}); }

// Whether the entries along that axis, counted from the end, are adjacent elements.
bool has_adjacent(const Layout& layout, int from_end) {
  const int axis = layout.rank() - from_end;
  return layout.sizes[axis] == 1 || layout.strides[axis] == 1;
}

Dims window_result(const Dims& input, Size channels, const Window& window) {
  constexpr int64_t kLimit = 1 << 20;
  Dims sizes{input[0], channels};
  for (int axis = 0; axis < 2; ++axis) {
    const auto [least, most] = std::minmax({window.size[axis], window.stride[axis], window.dilation[axis],
                                            window.before[axis] + 1, window.after[axis] + 1});
    require(least > 0 && most < kLimit, "a window is out of range");
    const Size room = input[2 + axis] + window.before[axis] + window.after[axis] -
                      (window.size[axis] - 1) * window.dilation[axis] - 1;
    require(room >= 0, "a window is larger than its input");
    sizes.push_back(room / window.stride[axis] + 1);
  }
  return sizes;
}

}  // namespace

Tensor Builder::in_row_major(const Tensor& tensor) {
  return is_row_major(tensor.layout) ? tensor : convert(tensor, tensor.layout.dtype, Order::kRowMajor);
}

Tensor Builder::with_adjacent_rows(const Tensor& tensor) {
  require(tensor.layout.rank() > 0, "a tensor has no axis");
  return has_adjacent(tensor.layout, 1) ? tensor : in_row_major(tensor);
}

View Builder::row_vector(const OptionalTensor& tensor, DType dtype, Size count) {
  if (!tensor) return {};
  require(tensor->layout.dtype == dtype && tensor->layout.sizes == Dims{count}, "a bias or a scale does not fit");
  return view_of(in_row_major(*tensor));
}

Tensor Builder::iota(Size count) { return add_node(Op::kIota, row_major(DType::kInt64, {count}), {}); }

Tensor Builder::arg_reduce(Op op, const Tensor& tensor) {
  const Dims& sizes = tensor.layout.sizes;
  require(sizes.rank() == 3, "a reduction to indices needs three axes");
  const Tensor x = tensor.layout.strides[sizes[2] == 1 ? 1 : 2] == 1 ? tensor : in_row_major(tensor);
  return add_node(Op::kArgReduce, row_major(DType::kInt64, {sizes[0], sizes[2]}), {view_of(x)}, {.combiner = op});
}

Tensor Builder::scan(Op op, const Tensor& tensor) {
  require(tensor.layout.rank() == 3 && (op == Op::kAdd || op == Op::kMul), "a scan needs three axes");
  const View x = view_of(with_adjacent_rows(tensor));
  return add_node(Op::kScan, row_major(x.dtype, x.sizes), {x}, {.combiner = op});
}

Tensor Builder::arg_sort(Op op, const Tensor& rows, Size count, Selection selection) {
  require(rows.layout.rank() == 2 && count <= rows.layout.sizes[1], "a row has too few entries");
  return add_node(Op::kArgSort, row_major(DType::kInt64, {rows.layout.sizes[0], count}), {view_of(rows)},
                  {.combiner = op, .selection = selection});
}

Tensor Builder::positions(const Tensor& mask, Size count) {
  require(mask.layout.rank() == 1 && mask.layout.dtype == DType::kBool, "the mask is not a vector of bools");
  return add_node(Op::kPositions, row_major(DType::kInt64, {count}), {view_of(in_row_major(mask))});
}

Tensor Builder::gather(const Tensor& tables, const Tensor& indices, bool from_end, int64_t frozen_row) {
  require(tables.layout.rank() == 3 && indices.layout.rank() == 2, "tables and indices do not fit");
  require(indices.layout.dtype == DType::kInt64 || indices.layout.dtype == DType::kInt32, "indices are not integers");
  const Tensor list =
      indices.layout.dtype == DType::kInt64 ? indices : convert(indices, DType::kInt64, Order::kRowMajor);
  const View rows = view_of(with_adjacent_rows(tables));
  const View chosen = view_of(list, {rows.sizes[0], list.layout.sizes[1]});
  return add_node(Op::kGather, row_major(rows.dtype, {rows.sizes[0], chosen.sizes[1], rows.sizes[2]}), {rows, chosen},
                  {.from_end = from_end, .frozen_row = frozen_row});
}

Tensor Builder::scatter(const Tensor& rows, const Tensor& indices, Size count) {
  require(rows.layout.rank() == 3 && indices.layout.dtype == DType::kInt64, "rows and indices do not fit");
  const View terms = view_of(with_adjacent_rows(rows));
  return add_node(Op::kScatter, row_major(terms.dtype, {terms.sizes[0], count, terms.sizes[2]}),
                  {terms, view_of(indices, {terms.sizes[0], terms.sizes[1]})});
}

Tensor Builder::softmax(const Tensor& tensor, bool logarithm, double least) {
  const View x = view_of(with_adjacent_rows(tensor));
  return add_node(Op::kSoftmax, row_major(x.dtype, x.sizes), {x}, {.low = least, .logarithm = logarithm});
}

Tensor Builder::normalize(const Tensor& tensor, const OptionalTensor& scale, const OptionalTensor& shift,
                          double epsilon) {
  const View x = view_of(with_adjacent_rows(tensor));
  return add_node(Op::kNormalize, row_major(x.dtype, x.sizes),
                  {x, row_vector(scale, x.dtype, x.sizes.back()), row_vector(shift, x.dtype, x.sizes.back())},
                  {.epsilon = epsilon});
}

Tensor Builder::matmul(const Tensor& a, const Tensor& b, const OptionalTensor& bias) {
  const Dims& left = a.layout.sizes;
  const Dims& right = b.layout.sizes;
  require(left.rank() >= 2 && right.rank() >= 2 && left.back() == right[right.rank() - 2], "matrices do not fit");
  require(a.layout.dtype == b.layout.dtype, "operands differ in type");
  const std::optional<Dims> batch = broadcast_sizes(without_last(left, 2), without_last(right, 2));
  require(batch.has_value(), "sizes do not broadcast");
  const DType dtype = a.layout.dtype;
  if (is_half(dtype) && !has_adjacent(a.layout, 1)) return matmul(in_row_major(a), b, bias);
  if (is_half(dtype) && !has_adjacent(b.layout, 1) && !has_adjacent(b.layout, 2))
    return matmul(a, in_row_major(b), bias);
  const Size rows = left[left.rank() - 2];
  const Size depth = left.back();
  const Size columns = right.back();
  const Layout result = row_major(dtype, joined(*batch, rows, columns));
  const View added = row_vector(bias, dtype, columns);
  if (b.layout.count() != depth * columns) {
    const View first = view_of(a, joined(*batch, rows, depth));
    return add_node(Op::kMatmul, result, {first, view_of(b, joined(*batch, depth, columns)), added, {}});
  }

  // With one b for the whole batch, all the rows make one matrix, and b is read once.
  const Dims flat{a.layout.count() / depth, depth};
  Tensor first = reshaped(a.layout, flat) ? a : in_row_major(a);
  first.layout = *reshaped(first.layout, flat);
  const Tensor second = b.with_layout(*reshaped(b.layout, {depth, columns}));
  const Tensor product =
      add_node(Op::kMatmul, row_major(dtype, {flat[0], columns}), {view_of(first), view_of(second), added, {}});
  return {result, product.storage};
}

Tensor Builder::grouped_matmul(const Tensor& a, const Tensor& b, const Tensor& ends) {
  const Dims& right = b.layout.sizes;
  require(a.layout.rank() == 2 && right.rank() == 3 && a.layout.sizes[1] == right[1], "matrices do not fit");
  require(a.layout.dtype == b.layout.dtype, "operands differ in type");
  require(has_adjacent(b.layout, 1) || has_adjacent(b.layout, 2), "the matrices have gaps");
  return add_node(Op::kGroupedMatmul, row_major(a.layout.dtype, {a.layout.sizes[0], right[2]}),
                  {view_of(with_adjacent_rows(a)), view_of(b), row_vector(ends, DType::kInt64, right[0])});
}

Tensor Builder::quantized_matmul(const Tensor& a, const Tensor& b, const OptionalTensor& bias, const Tensor& sums,
                                 const Tensor& scales, double levels) {
  const Dims& blocks = b.layout.sizes;
  const Size columns = sums.layout.count();
  require(a.layout.rank() == 2 && blocks.rank() == 4 && b.layout.dtype == DType::kInt8 && is_row_major(b.layout) &&
              blocks[3] % (4 * kFewestQuads) == 0 && a.layout.sizes[1] <= 4 * blocks[0] * blocks[2] &&
              4 * columns <= blocks[1] * blocks[3],
          "the packed weights do not fit");
  return add_node(Op::kQuantizedMatmul, row_major(DType::kFloat32, {a.layout.sizes[0], columns}),
                  {view_of(with_adjacent_rows(a)),
                   view_of(b),
                   row_vector(bias, DType::kFloat32, columns),
                   row_vector(sums, DType::kInt32, columns),
                   row_vector(scales, DType::kFloat32, columns),
                   {}},
                  {.scale = levels});
}

Tensor Builder::nibble_matmul(const Tensor& a, const Tensor& b, const Tensor& scales) {
  constexpr int64_t kMostLanes = 16;
  const Dims& blocks = b.layout.sizes;
  const Dims& groups = scales.layout.sizes;
  require(a.layout.rank() == 2 && blocks.rank() == 3 && b.layout.dtype == DType::kUInt8 && is_row_major(b.layout) &&
              blocks[1] == a.layout.sizes[1] && blocks[2] % kMostLanes == 0,
          "the packed weights do not fit");
  const Size columns = 2 * blocks[0] * blocks[2];
  require(groups.rank() == 3 && blocks[1] % groups[0] == 0 && groups[1] == columns && groups[2] == 2,
          "the scales do not fit");
  const DType kept = scales.layout.dtype == DType::kBFloat16 ? DType::kBFloat16 : DType::kFloat32;
  return add_node(
      Op::kNibbleMatmul, row_major(DType::kFloat32, {a.layout.sizes[0], columns}),
      {view_of(with_adjacent_rows(a)), view_of(b), view_of(in_row_major(promote(scales, kept, Order::kRowMajor)))});
}

Tensor Builder::attention(const Tensor& query, const Tensor& key, const Tensor& value, const OptionalTensor& mask,
                          double scale, bool causal) {
  const Dims& q = query.layout.sizes;
  const Dims& k = key.layout.sizes;
  const Dims& v = value.layout.sizes;
  const DType dtype = query.layout.dtype;
  require(q.rank() == 4 && k.rank() == 4 && v.rank() == 4, "attention needs four axes");
  require(q[0] == k[0] && q[1] % k[1] == 0 && q[3] == k[3] && without_last(k, 1) == without_last(v, 1),
          "queries, keys and values do not fit");
  const DType real = is_half(dtype) ? DType::kFloat32 : dtype;
  require(key.layout.dtype == dtype && value.layout.dtype == dtype && (!mask || mask->layout.dtype == real),
          "operands differ in type");
  require(has_adjacent(query.layout, 1) && has_adjacent(key.layout, 1) && has_adjacent(value.layout, 1),
          "an operand's last axis has gaps");
  View added;
  if (mask) {
    require(mask->layout.rank() > 0 && mask->layout.sizes.back() == k[2], "a mask does not cover the keys");
    added = view_of(with_adjacent_rows(*mask), {q[0], q[1], q[2], k[2]});
  }
  const Layout result = q[3] == v[3] ? Layout{dtype, q, result_strides(Order::kFirstOperand, q, {&query.layout, 1})}
                                     : row_major(dtype, {q[0], q[1], q[2], v[3]});
  require(result.strides.back() == 1, "the queries' features are not contiguous");
  return add_node(
      Op::kAttention, result, {view_of(query), view_of(key), view_of(value), added, {}},
      {.low = -std::numeric_limits<double>::infinity(), .scale = scale, .zeros_masked = true, .causal = causal});
}

Tensor Builder::pad(const Tensor& tensor, const Dims& before, const Dims& after, double value) {
  const int rank = tensor.layout.rank();
  require(before.rank() == rank && after.rank() == rank, "padding does not fit");
  Dims sizes = tensor.layout.sizes;
  for (int axis = 0; axis < rank; ++axis) {
    require(before[axis] >= 0 && after[axis] >= 0, "padding is out of range");
    sizes[axis] += before[axis] + after[axis];
  }
  const Tensor result = empty(row_major(tensor.layout.dtype, sizes));
  Size offset;
  for (int axis = 0; axis < rank; ++axis) offset += before[axis] * result.layout.strides[axis];
  if (sizes != tensor.layout.sizes) {
    const DType dtype = tensor.layout.dtype;
    const bool is_whole = std::abs(value) < 1e15 && value == std::floor(value) && !is_float(dtype) && !is_half(dtype);
    assign(result, is_whole ? constant(dtype, static_cast<int64_t>(value)) : constant(dtype, value));
  }
  assign(view(result, tensor.layout.sizes, result.layout.strides, offset), tensor);
  if (rank == 4 && value == 0 && is_constant({DType::kOther, before, after}) &&
      before[0] + before[1] + after[0] + after[1] == 0) {
    paddings_[result.storage] = {tensor,
                                 storages_[tensor.storage].writes,
                                 storages_[result.storage].writes,
                                 {before[2].hint(), before[3].hint()},
                                 {after[2].hint(), after[3].hint()}};
  }
  return result;
}

Tensor Builder::convolution(const Tensor& x, const Tensor& weight, const OptionalTensor& bias, Window window) {
  const Dims& filter = weight.layout.sizes;
  require(x.layout.rank() == 4 && filter.rank() == 4, "a convolution needs four axes");
  require(x.layout.dtype == weight.layout.dtype, "operands differ in type");
  require(x.layout.sizes[1] % filter[1] == 0 && filter[0] % (x.layout.sizes[1] / filter[1]) == 0,
          "channels do not fit");
  require(!bias || bias->layout.dtype == x.layout.dtype, "operands differ in type");
  window.size = {filter[2].pin(), filter[3].pin()};
  const DType dtype = x.layout.dtype;
  const DType real = is_half(dtype) ? DType::kFloat32 : dtype;
  const Layout result = row_major(real, window_result(x.layout.sizes, filter[0], window));

  Tensor image = x;
  // A padded tensor that needs a gradient must get it, since the user may hold that tensor.
  if (const auto found = paddings_.find(x.storage); found != paddings_.end() && !is_tracked(x)) {
    const Padding& padding = found->second;
    const Storage& padded = storages_[x.storage];
    if (x.layout == layout_of(x.storage) && padded.writes == padding.own_writes &&
        storages_[padding.source.storage].writes == padding.source_writes) {
      image = padding.source;
      image.is_detached |= x.is_detached;
      for (int axis = 0; axis < 2; ++axis) {
        window.before[axis] += padding.before[axis];
        window.after[axis] += padding.after[axis];
      }
    }
  }
  const auto widened = [&](const Tensor& tensor) { return in_row_major(promote(tensor, real, Order::kRowMajor)); };
  // The kernel may multiply pairs of halves, but has no derivative then.
  const bool keeps_halves = is_half(dtype) && target_.computes(Op::kConvolution, dtype, Op::kCopy) && filter[1] > 1 &&
                            filter[1] * filter[2] * filter[3] % 2 == 0 && !is_tracked(x) && !is_tracked(weight);
  const Tensor sums = add_node(Op::kConvolution, result,
                               {view_of(widened(image)),
                                view_of(keeps_halves ? in_row_major(weight) : widened(weight)),
                                bias ? row_vector(widened(*bias), real, filter[0]) : View(),
                                {},
                                {},
                                {}},
                               {.window = window});
  return promote(sums, dtype, Order::kRowMajor);
}

Tensor Builder::pool(Op op, const Tensor& x, Window window, double divisor) {
  constexpr int64_t kFewTaps = 8;
  require(x.layout.rank() == 4, "pooling needs four axes");
  const Layout result = row_major(x.layout.dtype, window_result(x.layout.sizes, x.layout.sizes[1], window));
  // A window may be far larger than the image, as a way to pool all of it. Its last taps then meet only padding.
  for (int axis = 0; axis < 2; ++axis) {
    const Size covered = x.layout.sizes[2 + axis] + window.before[axis];
    if (window.after[axis] < kFewTaps || window.dilation[axis] != 1 || covered >= window.size[axis]) continue;
    const int64_t idle = window.size[axis] - covered.pin();
    window.size[axis] -= idle;
    window.after[axis] -= idle;
  }
  return add_node(Op::kPool, result, {view_of(in_row_major(x))}, {.window = window, .combiner = op, .scale = divisor});
}

}  // namespace legato::tensor
