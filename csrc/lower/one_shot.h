// Paddle's custom node drops its context after one backward pass, and then crashes in a second, even where the graph is
// retained. Nor does it free what it has saved when the engine says so. Nor does it say which gradients it wants,
// although it rejects any other. Our nodes get a virtual table of their own, in which all that is mended.
// The framework's class and all its other instances stay as they are.
#pragma once

#include "base/object.h"

namespace legato::lower {

// `description` is a `legato.backends.native.table.OneShot`. `release` is called with the context of a node whose saved
// tensors are no longer needed.
void describe_one_shot_nodes(PyObject* description, void (*release)(PyObject* context));

// Throws Unsupported if the context's node is not as described.
void make_reusable(PyObject* context);

// During the backward pass of a node: whether the engine takes a gradient for this input.
bool takes_gradient(size_t input);

}  // namespace legato::lower
