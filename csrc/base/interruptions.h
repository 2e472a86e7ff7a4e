// Legato's own work may run Python, and drops what that raises. But a signal's handler can run there too.
#pragma once

#include "base/object.h"

namespace legato {

// Whether the current error must reach the program: it is no `Exception`, or a signal's handler has raised it.
bool is_interrupted();

}  // namespace legato
