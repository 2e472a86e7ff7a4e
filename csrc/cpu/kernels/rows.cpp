// Kernels that work on whole rows of adjacent elements: softmax, normalisation, attention.
#include "cpu/kernels/product.h"
#include "cpu/kernels/vector_math.h"

namespace legato::cpu::LEGATO_ISA {
namespace {

// Calls `body(input row, output row)` for each row of the first input. `work` is for one element.
template <class T, class Body>
LEGATO_INLINE bool for_rows(const FixedNode& node, char* const* bases, int64_t work, const Body& body) {
  const FixedView& x = node.inputs[0];
  const int axes = x.rank() - 1;
  return parallel_for(x.count() / x.sizes.back(), x.count() * work, [&](int64_t begin, int64_t end) {
    bool done = true;
    for (int64_t row = begin; row < end; ++row) {
      done &= body(address<const T>(x, bases) + offset_of(x, axes, row),
                   address<T>(node.output, bases) + offset_of(node.output, axes, row));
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
bool softmax(const FixedNode& node, char* const* bases) {
  const int64_t count = node.output.sizes.back();
  const auto least = static_cast<T>(node.attributes.low);
  return for_rows<T>(node, bases, 20, [&](const T* x, T* out) {
    const T largest = largest_of(x, count);
    const double sum = exponentiate(out, x, count, largest, least);
    if (node.attributes.logarithm) {
      const auto shift = static_cast<T>(__builtin_log(sum));
      for_vectors<T>(count, [&](auto step) { step.put(out, larger(Vector<T>(least), step.get(x) - largest) - shift); });
    } else {
      scale_row(out, count, static_cast<T>(1 / sum));
    }
    return least == -kInfinity<T> || !__builtin_isnan(sum);  // a framework's floor may or may not swallow NaN
  });
}

template <class T>
struct Moments {
  T mean;
  double variance;
};

// Where a row's spread is small beside its mean, the rounding of its sum would be much of the result. So the mean is
// then corrected by that of what is left, which makes it exact for a row of equal elements.
template <class T>
LEGATO_INLINE Moments<T> moments_of(const T* x, int64_t count) {
  const auto length = static_cast<double>(count);
  const auto mean_around = [&](T centre) {
    return sum_of<T>(count, [&](auto step) { return step.get(x, centre) - centre; }) / length;
  };
  const auto around = [&](T mean) -> Moments<T> {
    const double squares = sum_of<T>(count, [&](auto step) {
      const Vector<T> centred = step.get(x, mean) - mean;
      return centred * centred;
    });
    return {mean, squares / length};
  };
  const Moments<T> rough = around(static_cast<T>(mean_around(0)));
  if (!(16 * rough.variance < double{rough.mean} * rough.mean)) [[likely]]
    return rough;
  return around(static_cast<T>(rough.mean + mean_around(rough.mean)));
}

template <class T>
bool normalize(const FixedNode& node, char* const* bases) {
  const int64_t count = node.output.sizes.back();
  const T* scale = address<T>(node.inputs[1], bases);
  const T* shift = address<T>(node.inputs[2], bases);
  return for_rows<T>(node, bases, 8, [&](const T* x, T* out) {
    const Moments<T> moments = moments_of(x, count);
    const T mean = moments.mean;
    const auto factor = static_cast<T>(1 / __builtin_sqrt(moments.variance + node.attributes.epsilon));
    for_vectors<T>(count, [&](auto step) {
      Vector<T> y = (step.get(x) - mean) * factor;
      if (scale != nullptr) y *= step.get(scale);
      if (shift != nullptr) y += step.get(shift);
      step.put(out, y);
    });
    // The frameworks' own sums of squares overflow in other cases than these do.
    return mean * mean != kInfinity<T> && moments.variance != kInfinity<double>;
  });
}

// Turns scores into weights. Only the first `visible` count. `mask` and `condition` may be null.
template <class T>
void weigh(T* scores, int64_t count, int64_t visible, const Attributes& attributes, const T* mask,
           const uint8_t* condition) {
  const auto scale = static_cast<T>(attributes.scale);
  if (condition != nullptr) {
    const auto fill = static_cast<T>(attributes.fill);
    const bool fills_where = attributes.fills_where;
    for (int64_t i = 0; i < visible; ++i) {
      const T choices[] = {scores[i] * scale, fill};
      scores[i] = choices[(condition[i] != 0) == fills_where ? 1 : 0];
    }
  }
  const T factor = condition != nullptr ? T(1) : scale;
  for_vectors<T>(visible, [&](auto step) {
    const Vector<T> scaled = step.get(scores) * factor;
    step.put(scores, mask != nullptr ? scaled + step.get(mask) : scaled);
  });
  bool masked = attributes.zeros_masked;
  for (int64_t i = 0; i < visible && masked; ++i) masked = scores[i] == -kInfinity<T>;
  if (masked) visible = 0;
  for_vectors<T>(count - visible, [&](auto step) { step.put(scores + visible, Vector<T>(T(0))); });
  if (masked) return;
  const double sum = exponentiate(scores, scores, visible, largest_of(scores, visible), static_cast<T>(attributes.low));
  scale_row(scores, visible, static_cast<T>(1 / sum));
}

// A task is a block of one head's queries, so that the scores stay in the cache and are never stored in full.
template <class T>
bool attention(const FixedNode& node, char* const* bases) {
  constexpr int64_t kBlock = 48;
  const FixedView& query = node.inputs[0];
  const FixedView& key = node.inputs[1];
  const FixedView& value = node.inputs[2];
  const FixedView& mask = node.inputs[3];
  const FixedView& condition = node.inputs[4];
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
      const auto offset = [&](const FixedView& view, int64_t row) {
        const int64_t head = task / blocks % heads / (heads / view.sizes[1]);
        const int64_t batch = task / blocks / heads;
        return batch * view.strides[0] + head * view.strides[1] + row * view.strides[2];
      };
      const auto start = [&](const FixedView& view, int64_t row) {
        return address<T>(view, bases) + offset(view, row);
      };
      const auto matrix = [&](const FixedView& view, int64_t row) {
        return Matrix<const T>{start(view, row), view.strides[2], view.strides[3]};
      };
      Matrix<const T> by_feature = matrix(key, 0).transposed();
      if (blocks > 1) {
        if (task == begin || first == 0) copy_matrix(transposed, stride, by_feature, key.sizes[3], key.sizes[2]);
        by_feature = {transposed, stride, 1};
      }
      done &= multiply<T>({rows, keys, query.sizes[3], matrix(query, first), scores, stride}, by_feature);
      const T* const added = mask ? start(mask, first) : nullptr;
      const uint8_t* const chosen = condition ? address<uint8_t>(condition, bases) + offset(condition, first) : nullptr;
      for (int64_t row = 0; row < rows; ++row) {
        const int64_t visible = node.attributes.causal ? std::min(first + row + 1, keys) : keys;
        weigh<T>(scores + row * stride, keys, visible, node.attributes, mask ? added + row * mask.strides[2] : nullptr,
                 condition ? chosen + row * condition.strides[2] : nullptr);
      }
      const FixedView& out = node.output;
      done &= multiply<T>({rows, value.sizes[3], keys, {scores, stride, 1}, start(out, first), out.strides[2]},
                          matrix(value, 0));
      for (int64_t row = 0; row < rows; ++row) done &= is_finite(start(out, first + row), value.sizes[3]);
      // The values that no query sees count too: a framework may multiply them by zero.
      for (int64_t row = keys; first + rows == queries && row < value.sizes[2]; ++row)
        done &= is_finite(start(value, row), value.sizes[3]);
    }
    return done;
  });
}

}  // namespace

NodeKernel row_kernel(Op op, DType dtype) {
  return for_float(dtype, [&]<class T>(T) -> NodeKernel {
    return op == Op::kSoftmax ? softmax<T> : op == Op::kNormalize ? normalize<T> : attention<T>;
  });
}

}  // namespace legato::cpu::LEGATO_ISA
