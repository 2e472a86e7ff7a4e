// Kernels that work on whole rows of adjacent elements: softmax and normalisation.
#include "cpu/kernels/rows.h"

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

}  // namespace

NodeKernel row_kernel(Op op, DType dtype) {
  return for_float(dtype, [&]<class T>(T) -> NodeKernel { return op == Op::kSoftmax ? softmax<T> : normalize<T>; });
}

}  // namespace legato::cpu::LEGATO_ISA
