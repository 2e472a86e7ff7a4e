#include "compat/internals.h"
// That one must come first.
#include "compat/evaluator.h"

namespace legato::compat {

#if LEGATO_HAS_DECODER
bool has_frame_hook() { return PyInterpreterState_Get()->eval_frame != nullptr; }
#else
bool has_frame_hook() { return false; }
#endif

}  // namespace legato::compat
