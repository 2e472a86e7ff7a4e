// Which Pythons Legato can interpret. On any other it still builds, and everything runs eagerly.
#pragma once

#include "base/object.h"

#if PY_VERSION_HEX < 0x03100000 && !defined(Py_GIL_DISABLED)
#define LEGATO_HAS_DECODER 1
#else
#define LEGATO_HAS_DECODER 0
#endif
