// Tensors as plain memory, through DLPack's C exchange API or the interface in `arrays.h`.
#pragma once

#include <dlpack/dlpack.h>

#include "base/object.h"
#include "graph/tensor_type.h"
#include "tensor/layout.h"

namespace legato::adapter {

// A borrowed view, valid while the tensor lives and keeps its storage.
struct Memory {
  char* data = nullptr;  // the first element
  tensor::FixedLayout layout;
  bool writable = false;
};

// A borrowed view of a framework's dense tensor, on any device. Never sets an error.
bool export_tensor(PyObject* tensor, DLTensor& exported) noexcept;

// An object that owns an export of such a tensor, or null for any other tensor.
Ref share_memory(PyObject* tensor);

// False unless the tensor is dense, on the CPU and in the machine's byte order. Never sets an error.
// It says nothing of gradient tracking, nor of lazy negation.
bool view_memory(PyObject* tensor, Memory& memory) noexcept;

// Never fails and has no side effect: a tensor that cannot be described (sparse, uninitialised) gives the default.
graph::TensorType describe(PyObject* tensor);

// An estimate of the memory that a tensor holds, on any device. Zero if that is unknown, and for any other object.
// It runs no Python, and leaves the current error alone.
size_t bytes_of(PyObject* tensor) noexcept;

}  // namespace legato::adapter
