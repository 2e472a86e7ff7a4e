// What a recording knows of a tensor without its framework.
#pragma once

#include <vector>

#include "tensor/dtype.h"

namespace legato::graph {

struct TensorType {
  tensor::DType dtype = tensor::DType::kOther;
  bool on_cpu = false;  // dense, and in memory that native kernels can address
  std::vector<int64_t> sizes;
  bool is_stale = false;  // the sizes are an earlier recording's: the tensor had died before a catch-up could see it
};

}  // namespace legato::graph
