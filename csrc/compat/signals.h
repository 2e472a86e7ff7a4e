// Signals, without running their handlers.
#pragma once

namespace legato::compat {

// Whether a handler may be waiting to run on this thread, which holds the GIL.
bool is_signal_pending() noexcept;

}  // namespace legato::compat
