// NumPy's elision of temporaries. `adapter::ArrayInterface` describes these functions.
#pragma once

#include "base/object.h"

namespace legato::numpy {

bool is_worth_reusing(Args args, size_t index);
bool compute_into_temporary(PyObject* callee, Args args, int temporaries, Ref& result);
bool compute_like_temporary(PyObject* callee, Args args, int temporaries, Ref& result);

}  // namespace legato::numpy
