#include "cpu/kernels/simd.h"

#define LEGATO_QUOTE(word) #word
#define LEGATO_NAME_OF(word) LEGATO_QUOTE(word)

namespace legato::cpu::LEGATO_ISA {
namespace {

MapKernel map_kernel(Op op, DType dtype, unsigned scalars) {
  const MapKernel kernel = float_kernel(op, dtype, scalars);
  return kernel != nullptr ? kernel : discrete_kernel(op, dtype, scalars);
}

NodeKernel node_kernel(Op op, DType dtype) {
  switch (op) {
    case Op::kMatmul:
      return is_half(dtype) ? half_matmul_kernel(dtype) : matmul_kernel(dtype);
    case Op::kConvolution:
    case Op::kPool:
    case Op::kArgPool:
      return window_kernel(op, dtype);
    case Op::kFilterGradient:
      return filter_gradient_kernel(dtype);
    case Op::kSoftmax:
    case Op::kNormalize:
      return row_kernel(op, dtype);
    case Op::kAttention:
    case Op::kAttentionGradient:
      return attention_kernel(op, dtype);
    default:
      return index_kernel(op, dtype);
  }
}

}  // namespace

extern const Kernels kKernels;
const Kernels kKernels{LEGATO_NAME_OF(LEGATO_ISA),
                       map_kernel,
                       pair_kernel,
                       convert_kernel,
                       load_kernel,
                       store_kernel,
                       accumulate_kernel,
                       node_kernel,
                       masked_store_kernel,
                       draw_from_narrow_twister,
                       draw_from_wide_twister};

}  // namespace legato::cpu::LEGATO_ISA
