// The kernel that sorts. It has no vectors, and so is the same for all instruction sets.
#pragma once

#include "cpu/kernels.h"

namespace legato::cpu {

// Null for a type without a kernel.
NodeKernel sort_kernel(DType dtype);

}  // namespace legato::cpu
