#include "cpu/kernels/simd.h"
#include "cpu/sorting.h"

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
    case Op::kGroupedMatmul:
      return matmul_kernel(op, dtype);
    case Op::kQuantizedMatmul:
    case Op::kNibbleMatmul:
      return quantized_kernel(op, dtype);
    case Op::kArgSort:
      return sort_kernel(dtype);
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
      return attention_kernel(dtype);
    case Op::kAttentionGradient:
      return attention_gradient_kernel(dtype);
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
                       draw_from_wide_twister,
                       draw_fractions};

}  // namespace legato::cpu::LEGATO_ISA
