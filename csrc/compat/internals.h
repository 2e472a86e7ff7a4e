// CPython's private headers, for the files of this folder alone. It must be their first include.
#pragma once

#include <patchlevel.h>

#include "compat/version.h"

#if LEGATO_HAS_DECODER
#define Py_BUILD_CORE 1
#undef HAVE_STD_ATOMIC  // C's <stdatomic.h> is not C++20
#undef _PyGC_FINALIZED
#include <internal/pycore_frame.h>
#include <internal/pycore_interp.h>
#include <internal/pycore_runtime.h>
#if PY_MINOR_VERSION >= 14
#include <internal/pycore_ceval.h>
#include <internal/pycore_interpframe.h>
#endif
#if PY_MINOR_VERSION >= 15
#include <internal/pycore_lazyimportobject.h>
#endif
#undef Py_BUILD_CORE
#endif
