// An optimizer counts its steps in tensors: it adds one, reads the sum, and computes its rates from that in Python.
// So that such a read need not end a region, the prologue reads the old count and adds what the region will.
#pragma once

#include "tensor/builder.h"

namespace legato::lower {

// How much the nodes from `first_node` on have added to a float without axes. Zero unless that is a small whole number.
uint32_t steps_counted(const tensor::Builder& builder, const tensor::Tensor& counter, size_t first_node);

}  // namespace legato::lower
