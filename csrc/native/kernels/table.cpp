#include "native/kernels/simd.h"

#define LEGATO_QUOTE(word) #word
#define LEGATO_NAME_OF(word) LEGATO_QUOTE(word)

namespace legato::native::LEGATO_ISA {
namespace {

MapKernel map_kernel(Op op, DType dtype, unsigned scalars) {
  const MapKernel kernel = float_kernel(op, dtype, scalars);
  return kernel != nullptr ? kernel : discrete_kernel(op, dtype, scalars);
}

NodeKernel node_kernel(Kind kind, DType dtype) {
  if (kind == Kind::kMatmul) return matmul_kernel(dtype);
  if (kind == Kind::kConvolution || kind == Kind::kPool) return window_kernel(kind, dtype);
  const bool on_rows = kind == Kind::kSoftmax || kind == Kind::kNormalize || kind == Kind::kAttention;
  return on_rows ? row_kernel(kind, dtype) : index_kernel(kind, dtype);
}

}  // namespace

extern const Kernels kKernels;
const Kernels kKernels{
    LEGATO_NAME_OF(LEGATO_ISA), map_kernel,  pair_kernel,        convert_kernel, load_kernel, store_kernel,
    accumulate_kernel,          node_kernel, masked_store_kernel};

}  // namespace legato::native::LEGATO_ISA
