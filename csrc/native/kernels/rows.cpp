// Kernels that work on whole rows of adjacent elements: softmax, normalisation, attention, look-ups.
#include "native/kernels/product.h"
#include "native/kernels/vector_math.h"

namespace legato::native::LEGATO_ISA {
namespace {

// Calls `body(input row, output row)` for each row of the first input. `work` is for one element.
template <class T, class Out, class Body>
LEGATO_INLINE bool for_rows(const Node& node, char* const* bases, int64_t work, const Body& body) {
  const View& x = node.inputs[0];
  const int axes = x.rank() - 1;
  return parallel_for(x.count() / x.sizes.back(), x.count() * work, [&](int64_t begin, int64_t end) {
    bool done = true;
    for (int64_t row = begin; row < end; ++row) {
      done &= body(address<const T>(x, bases) + offset_of(x, axes, row),
                   address<Out>(node.output, bases) + offset_of(node.output, axes, row));
    }
    return done;
  });
}

// The sum of `term(step)` over a row. Blocks are added in double precision, so a long row is as exact as a short one.
template <class T, class Term>
LEGATO_INLINE double sum_of(int64_t count, const Term& term) {
  constexpr int64_t kBlock = 32 * kLanes<T>;
  double total = 0;
  for (int64_t first = 0; first < count; first += kBlock) {
    Vector<T> sum(T(0));
    for_vectors<T>(std::min(kBlock, count - first), [&](auto step) {
      step.at += first;
      sum += term(step);
    });
    total += xsimd::reduce_add(sum);
  }
  return total;
}

// Passes over NaN.
template <class T>
LEGATO_INLINE T largest_of(const T* row, int64_t count) {
  Vector<T> largest(-kInfinity<T>);
  for_vectors<T>(count, [&](auto step) { largest = larger(step.get(row, -kInfinity<T>), largest); });
  return xsimd::reduce_max(largest);
}

// Stores exp(x - largest), and returns their sum.
template <class T>
[[gnu::flatten]] double exponentiate(T* out, const T* x, int64_t count, T largest, T least) {
  using V = Vector<T>;
  return sum_of<T>(count, [&](auto step) {
    step.put(out, exp(larger(V(least), step.get(x, largest) - largest)));
    return step.get(out, 0);
  });
}

template <class T>
LEGATO_INLINE void scale_row(T* row, int64_t count, T factor) {
  for_vectors<T>(count, [&](auto step) { step.put(row, step.get(row) * factor); });
}

template <class T>
bool softmax(const Node& node, char* const* bases) {
  const int64_t count = node.output.sizes.back();
  const auto least = static_cast<T>(node.attributes.low);
  return for_rows<T, T>(node, bases, 20, [&](const T* x, T* out) {
    const T largest = largest_of(x, count);
    const double sum = exponentiate(out, x, count, largest, least);
    if (node.attributes.logarithm) {
      const auto shift = static_cast<T>(__builtin_log(sum));
      for_vectors<T>(count, [&](auto step) { step.put(out, larger(Vector<T>(least), step.get(x) - largest) - shift); });
    } else {
      scale_row(out, count, static_cast<T>(1 / sum));
    }
    return true;
  });
}

template <class T>
bool normalize(const Node& node, char* const* bases) {
  const int64_t count = node.output.sizes.back();
  const T* scale = address<T>(node.inputs[1], bases);
  const T* shift = address<T>(node.inputs[2], bases);
  const auto length = static_cast<double>(count);
  return for_rows<T, T>(node, bases, 8, [&](const T* x, T* out) {
    const auto mean = static_cast<T>(sum_of<T>(count, [&](auto step) { return step.get(x, 0); }) / length);
    const double squares = sum_of<T>(count, [&](auto step) {
      const Vector<T> centred = step.get(x, mean) - mean;
      return centred * centred;
    });
    const auto factor = static_cast<T>(1 / __builtin_sqrt(squares / length + node.attributes.epsilon));
    for_vectors<T>(count, [&](auto step) {
      Vector<T> y = (step.get(x) - mean) * factor;
      if (scale != nullptr) y *= step.get(scale);
      if (shift != nullptr) y += step.get(shift);
      step.put(out, y);
    });
    return true;
  });
}

// Turns scores into weights. Only the first `visible` count, and a row that is masked altogether gets zeros.
template <class T>
void weigh(T* scores, int64_t count, int64_t visible, T scale, const T* mask) {
  bool masked = true;
  for_vectors<T>(visible, [&](auto step) {
    const Vector<T> scaled = step.get(scores) * scale;
    step.put(scores, mask != nullptr ? scaled + step.get(mask) : scaled);
  });
  for (int64_t i = 0; i < visible && masked; ++i) masked = scores[i] == -kInfinity<T>;
  if (masked) visible = 0;
  for_vectors<T>(count - visible, [&](auto step) { step.put(scores + visible, Vector<T>(T(0))); });
  if (masked) return;
  const double sum = exponentiate(scores, scores, visible, largest_of(scores, visible), -kInfinity<T>);
  scale_row(scores, visible, static_cast<T>(1 / sum));
}

// A task is a block of one head's queries, so that the scores stay in the cache and are never stored in full.
template <class T>
bool attention(const Node& node, char* const* bases) {
  constexpr int64_t kBlock = 48;
  const View& query = node.inputs[0];
  const View& key = node.inputs[1];
  const View& value = node.inputs[2];
  const View& mask = node.inputs[3];
  const int64_t heads = query.sizes[1];
  const int64_t queries = query.sizes[2];
  const int64_t blocks = divide_up(queries, kBlock);
  const int64_t work = query.sizes[0] * heads * queries * key.sizes[2] * (query.sizes[3] + 20);
  return parallel_for(query.sizes[0] * heads * blocks, work, [&](int64_t begin, int64_t end) {
    // Where several blocks meet the same keys, those are transposed once.
    const int64_t stride = round_up(key.sizes[2], 32) + 16;
    T* const scores = static_cast<T*>(scratch(ScratchLevel::kKernel, (kBlock + key.sizes[3]) * stride * sizeof(T)));
    T* const transposed = scores + kBlock * stride;
    bool done = true;
    for (int64_t task = begin; task < end; ++task) {
      const int64_t first = task % blocks * kBlock;
      const int64_t rows = std::min(kBlock, queries - first);
      const int64_t keys = node.attributes.causal ? std::min(first + rows, key.sizes[2]) : key.sizes[2];
      const auto start = [&](const View& view, int64_t row) {
        const int64_t head = task / blocks % heads / (heads / view.sizes[1]);
        const int64_t batch = task / blocks / heads;
        return address<T>(view, bases) + batch * view.strides[0] + head * view.strides[1] + row * view.strides[2];
      };
      const auto matrix = [&](const View& view, int64_t row) {
        return Matrix<const T>{start(view, row), view.strides[2], view.strides[3]};
      };
      Matrix<const T> by_feature = matrix(key, 0).transposed();
      if (blocks > 1) {
        if (task == begin || first == 0) copy_matrix(transposed, stride, by_feature, key.sizes[3], key.sizes[2]);
        by_feature = {transposed, stride, 1};
      }
      done &= multiply<T>({rows, keys, query.sizes[3], matrix(query, first), scores, stride}, by_feature, nullptr);
      const T* const added = mask ? start(mask, first) : nullptr;
      for (int64_t row = 0; row < rows; ++row) {
        const int64_t visible = node.attributes.causal ? std::min(first + row + 1, keys) : keys;
        weigh<T>(scores + row * stride, keys, visible, node.attributes.scale,
                 mask ? added + row * mask.strides[2] : nullptr);
      }
      const View& out = node.output;
      done &= multiply<T>({rows, value.sizes[3], keys, {scores, stride, 1}, start(out, first), out.strides[2]},
                          matrix(value, 0), nullptr);
      for (int64_t row = 0; row < rows; ++row) done &= is_finite(start(out, first + row), value.sizes[3]);
    }
    return done;
  });
}

template <class T, bool kLargest>
LEGATO_INLINE bool find_extreme(const T* row, int64_t count, int64_t* index) {
  T best = row[0];
  if constexpr (std::is_floating_point_v<T>) {
    Vector<T> extreme(best);
    for_vectors<T>(count, [&](auto step) {
      extreme = kLargest ? maximum(extreme, step.get(row, best)) : minimum(extreme, step.get(row, best));
    });
    if (xsimd::any(xsimd::isnan(extreme))) return false;
    best = kLargest ? xsimd::reduce_max(extreme) : xsimd::reduce_min(extreme);
    for (int64_t at = 0;; at += kLanes<T>) {
      const Vector<T> part = load_first(row + at, std::min(kLanes<T>, count - at), Vector<T>(best));
      if (const uint64_t equal = (part == Vector<T>(best)).mask()) {
        *index = at + __builtin_ctzll(equal);
        return true;
      }
    }
  }
  for (int64_t i = 1; i < count; ++i) best = kLargest ? std::max(best, row[i]) : std::min(best, row[i]);
  for (*index = 0; *index < count - 1 && row[*index] != best;) ++*index;
  return true;
}

template <class T>
bool arg_reduce(const Node& node, char* const* bases) {
  const int64_t count = node.inputs[0].sizes.back();
  return for_rows<T, int64_t>(node, bases, 6, [&](const T* x, int64_t* index) {
    return node.op == Op::kMax ? find_extreme<T, true>(x, count, index) : find_extreme<T, false>(x, count, index);
  });
}

bool iota(const Node& node, char* const* bases) {
  auto* const out = address<int64_t>(node.output, bases);
  for (int64_t i = 0, count = node.output.count(); i < count; ++i) out[i] = i;
  return true;
}

bool gather(const Node& node, char* const* bases) {
  const View& table = node.inputs[0];
  const View& indices = node.inputs[1];
  const int64_t width = size_of(table.dtype);
  const int64_t bytes = table.sizes[1] * width;
  const char* const rows = bases[table.buffer] + table.offset * width;
  char* const out = bases[node.output.buffer] + node.output.offset * width;
  return parallel_for(indices.sizes[0], indices.sizes[0] * bytes, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      int64_t index = address<int64_t>(indices, bases)[i * indices.strides[0]];
      if (index < 0 && node.attributes.from_end) index += table.sizes[0];
      if (index < 0 || index >= table.sizes[0]) return false;
      const char* const row = rows + index * table.strides[0] * width;
      // A copy of a known length is one move.
      bytes == 8   ? std::memcpy(out + i * 8, row, 8)
      : bytes == 4 ? std::memcpy(out + i * 4, row, 4)
                   : std::memcpy(out + i * bytes, row, bytes);
    }
    return true;
  });
}

}  // namespace

NodeKernel row_kernel(Kind kind, DType dtype) {
  if (kind == Kind::kIota) return iota;
  if (kind == Kind::kGather) return gather;
  if (kind == Kind::kArgReduce) return for_number(dtype, []<class T>(T) -> NodeKernel { return arg_reduce<T>; });
  return for_float(dtype, [&]<class T>(T) -> NodeKernel {
    return kind == Kind::kSoftmax ? softmax<T> : kind == Kind::kNormalize ? normalize<T> : attention<T>;
  });
}

}  // namespace legato::native::LEGATO_ISA
