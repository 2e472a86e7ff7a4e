// Translates a loop's instructions, with the loops inside it and the Python functions that it calls.
#pragma once

#include <memory>

#include "interp/machine.h"
#include "loops/emitter.h"

namespace legato::loops {

// The machine stands at the loop's head. It throws `Unsupported` if no turn could come round again.
std::shared_ptr<Compiled> translate(interp::Machine& machine, const Profile& profile, Options options);

}  // namespace legato::loops
