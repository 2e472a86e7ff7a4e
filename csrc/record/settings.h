// Calls of pure functions that turn out to depend on the process's settings, or to give a warning.
#pragma once

#include "record/emulators.h"

namespace legato::record {

// Makes the call, whose arguments have been admitted. It is a boundary if its outcome depends on more than they do.
Ref make_pure(Recorder& recorder, const Call& call);

}  // namespace legato::record
