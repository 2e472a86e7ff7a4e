// Who evaluates CPython's frames.
#pragma once

namespace legato::compat {

// Whether something intercepts the Python functions that start, on any thread: Dynamo, SOT or a recording.
bool has_frame_hook();

}  // namespace legato::compat
