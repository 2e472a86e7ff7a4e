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
  if (op == Op::kMatmul) return matmul_kernel(dtype);
  if (op == Op::kConvolution || op == Op::kPool) return window_kernel(op, dtype);
  const bool on_rows = op == Op::kSoftmax || op == Op::kNormalize || op == Op::kAttention;
  return on_rows ? row_kernel(op, dtype) : index_kernel(op, dtype);
}

}  // namespace

extern const Kernels kKernels;
const Kernels kKernels{
    LEGATO_NAME_OF(LEGATO_ISA), map_kernel,  pair_kernel,        convert_kernel, load_kernel, store_kernel,
    accumulate_kernel,          node_kernel, masked_store_kernel};

}  // namespace legato::cpu::LEGATO_ISA
