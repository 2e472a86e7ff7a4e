// Tensors as plain memory, through DLPack's C exchange API or the buffer protocol.
#pragma once

#include "base/object.h"
#include "ir/tensor_type.h"

namespace legato::adapter {

// Never fails and has no side effect: a tensor that cannot be described (sparse, uninitialised) gives the default.
ir::TensorType describe(PyObject* tensor) noexcept;

}  // namespace legato::adapter
