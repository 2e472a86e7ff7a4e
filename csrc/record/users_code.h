// Telling the user's code from a library's, for the lines that reports name.
#pragma once

#include "interp/machine.h"

namespace legato::record {

// Neither hidden, nor a framework's, nor the standard library's.
bool is_users(const bytecode::Code& code);
// The innermost frame of such code; failing that, the innermost that is not hidden; or null.
const interp::Frame* users_frame(const interp::Machine& machine);

}  // namespace legato::record
