// Kernels that work on whole rows of adjacent elements: softmax and normalisation.
#include "cpu/kernels/rows.h"

namespace legato::cpu::LEGATO_ISA {
namespace {

constexpr int64_t kTogether = 8;

template <class T>
struct Row {
  const T* x;
  T* out;
};

// Calls `body(rows)` for a few rows of the first input at a time. `work` is for one element.
template <class T, class Body>
LEGATO_INLINE bool for_rows(const FixedNode& node, char* const* bases, int64_t work, const Body& body) {
  const FixedView& x = node.inputs[0];
  const int axes = x.rank() - 1;
  const int64_t most = std::clamp<int64_t>(2048 / x.sizes.back(), 1, kTogether);
  return parallel_for(x.count() / x.sizes.back(), x.count() * work, [&](int64_t begin, int64_t end) {
    bool done = true;
    for (int64_t first = begin; first < end; first += most) {
      Row<T> rows[kTogether];
      const int64_t count = std::min(most, end - first);
      for (int64_t i = 0; i < count; ++i) {
        rows[i] = {address<const T>(x, bases) + offset_of(x, axes, first + i),
                   address<T>(node.output, bases) + offset_of(node.output, axes, first + i)};
      }
      done &= body(std::span<const Row<T>>(rows, count));
    }
    return done;
  });
}

template <class T>
LEGATO_INLINE bool softmax_of(T* out, const T* x, int64_t count, T least, bool logarithm) {
  const T largest = largest_of(x, count);
  const double sum = exponentiate(out, x, count, largest, least);
  if (logarithm) {
    const auto shift = static_cast<T>(__builtin_log(sum));
    for_vectors<T>(count, [&](auto step) { step.put(out, larger(Vector<T>(least), step.get(x) - largest) - shift); });
  } else {
    scale_row(out, count, static_cast<T>(1 / sum));
  }
  return least == -kInfinity<T> || !__builtin_isnan(sum);  // a framework's floor may or may not swallow NaN
}

template <class T>
bool softmax(const FixedNode& node, char* const* bases) {
  const int64_t count = node.output.sizes.back();
  const auto least = static_cast<T>(node.attributes.low);
  return for_rows<T>(node, bases, 20, [&](std::span<const Row<T>> rows) {
    bool done = true;
    for (const auto [x, out] : rows) done &= softmax_of(out, x, count, least, node.attributes.logarithm);
    return done;
  });
}

template <class T>
LEGATO_INLINE double mean_around(const T* x, int64_t count, T centre) {
  return sum_of<T>(count, [&](auto step) { return step.get(x, centre) - centre; }) / static_cast<double>(count);
}

template <class T>
LEGATO_INLINE double variance_around(const T* x, int64_t count, T mean) {
  const double squares = sum_of<T>(count, [&](auto step) {
    const Vector<T> centred = step.get(x, mean) - mean;
    return centred * centred;
  });
  return squares / static_cast<double>(count);
}

// Each stage is done for all of a few rows, so that one row's long chain of latencies overlaps the next one's.
template <class T>
bool normalize(const FixedNode& node, char* const* bases) {
  const int64_t count = node.output.sizes.back();
  const T* scale = address<T>(node.inputs[1], bases);
  const T* shift = address<T>(node.inputs[2], bases);
  return for_rows<T>(node, bases, 8, [&](std::span<const Row<T>> rows) {
    T means[kTogether];
    double variances[kTogether];
    T factors[kTogether];
    bool done = true;
    for (size_t i = 0; i < rows.size(); ++i) means[i] = static_cast<T>(mean_around<T>(rows[i].x, count, 0));
    for (size_t i = 0; i < rows.size(); ++i) variances[i] = variance_around(rows[i].x, count, means[i]);
    for (size_t i = 0; i < rows.size(); ++i) {
      // Where a row's spread is small beside its mean, the rounding of its sum would be much of the result. So the mean
      // is then corrected by that of what is left, which makes it exact for a row of equal elements.
      if (16 * variances[i] < double{means[i]} * means[i]) [[unlikely]] {
        means[i] = static_cast<T>(means[i] + mean_around(rows[i].x, count, means[i]));
        variances[i] = variance_around(rows[i].x, count, means[i]);
      }
      factors[i] = static_cast<T>(1 / __builtin_sqrt(variances[i] + node.attributes.epsilon));
      // The frameworks' own sums of squares overflow in other cases than these do.
      done &= means[i] * means[i] != kInfinity<T> && variances[i] != kInfinity<double>;
    }
    for (size_t i = 0; i < rows.size(); ++i) {
      for_vectors<T>(count, [&, row = rows[i], mean = means[i], factor = factors[i]](auto step) {
        Vector<T> y = (step.get(row.x) - mean) * factor;
        if (scale != nullptr) y *= step.get(scale);
        if (shift != nullptr) y += step.get(shift);
        step.put(row.out, y);
      });
    }
    return done;
  });
}

}  // namespace

NodeKernel row_kernel(Op op, DType dtype) {
  return for_float(dtype, [&]<class T>(T) -> NodeKernel { return op == Op::kSoftmax ? softmax<T> : normalize<T>; });
}

}  // namespace legato::cpu::LEGATO_ISA
