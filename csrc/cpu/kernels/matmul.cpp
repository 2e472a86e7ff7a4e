// Batches of matrix products.
#include "cpu/kernels/product.h"

namespace legato::cpu::LEGATO_ISA {
namespace {

template <class T>
bool matmul(const FixedNode& node, char* const* bases) {
  const FixedView& a = node.inputs[0];
  const FixedView& b = node.inputs[1];
  const FixedView& c = node.output;
  const int axes = c.rank() - 2;
  const auto matrix = [&](const FixedView& view, int64_t index) -> Matrix<const T> {
    return {address<T>(view, bases) + offset_of(view, axes, index), view.strides[axes], view.strides[axes + 1]};
  };
  const auto product = [&](int64_t index) -> Product<T> {
    T* const result = address<T>(c, bases) + offset_of(c, axes, index);
    return {c.sizes[axes], c.sizes[axes + 1], a.sizes.back(), matrix(a, index), result, c.strides[axes]};
  };
  const auto run = [&](int64_t begin, int64_t end) {
    bool done = true;
    const Attributes& attributes = node.attributes;
    Finish<T> finish{address<T>(node.inputs[2], bases),
                     nullptr,
                     activation_kernel<T>(attributes.activation),
                     {static_cast<T>(attributes.low), static_cast<T>(attributes.high)}};
    for (int64_t index = begin; index < end; ++index) {
      if (node.inputs[3]) finish.residual = address<T>(node.inputs[3], bases) + offset_of(c, axes, index);
      done &= multiply<T>(product(index), matrix(b, index), finish);
    }
    return done && !finish.outcome.gave_up();
  };
  const int64_t batch = c.count() / (c.sizes[axes] * c.sizes[axes + 1]);
  const int64_t work = batch * product(0).work();
  return batch < threads_for(work) ? run(0, batch) : parallel_for(batch, work, run);
}

}  // namespace

NodeKernel matmul_kernel(DType dtype) {
  return for_float(dtype, []<class T>(T) -> NodeKernel { return matmul<T>; });
}

}  // namespace legato::cpu::LEGATO_ISA
