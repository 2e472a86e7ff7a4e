// Puts the pieces of a derivation into the framework's autograd graph, and runs their backward plans when its engine
// asks. Each piece is an instance of one custom node class, whose `forward` and `backward` are C functions from here.
#pragma once

#include "lower/derivation.h"
#include "lower/engine.h"

namespace legato::lower {

// `tensors` has one for each carrier. A result that needs a gradient may be replaced by a view of it. Their contents
// can be computed afterwards. `parent` is what the node whose backward pass this is has kept.
void attach(const std::shared_ptr<BoundDerivation>& bound, std::span<Ref> tensors, const KeptOutputs& parent = {});

// The `backward` of the node class, as a method, and the same for gradients that `Autograd.unusual` has made plain.
Ref backward_method();
Ref plain_backward_function();

// For tests: how many backward plans have run.
inline uint64_t backward_runs = 0;

}  // namespace legato::lower
