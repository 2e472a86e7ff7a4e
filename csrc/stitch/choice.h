// One step along a path: the variants at its position become tests, and after those their statements.
#pragma once

#include "stitch/arm.h"
#include "stitch/fit.h"

namespace legato::stitch {

// Moves a leaf on by one of the parts. If that leaves a branch, each of its leaves has had one.
void choose(Terms& terms, Arm& leaf, std::vector<Fit>& fits);

}  // namespace legato::stitch
