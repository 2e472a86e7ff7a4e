// What the C API does not tell about other threads and about signals.
#pragma once

#include "base/object.h"

namespace legato::compat {

// Called once, on import.
void find_runtime_words();

namespace words {
inline const volatile unsigned long* switches;
inline const volatile int* pending_signal;
}  // namespace words

// How often the GIL has passed from one thread to another. While this stays the same, no other thread has run Python.
inline unsigned long thread_switches() { return *words::switches; }

// A signal has come whose handler may not have run yet.
inline bool has_pending_signal() { return *words::pending_signal != 0; }

// The lowest bit of this byte is set while another thread is asking this one for the GIL.
const volatile void* gil_request();

// Whether this is the main thread, with or without a mask.
bool runs_signal_handlers();

void unmask_signals();

// While it lives, CPython runs no signal handler, not even in Python that an op calls. Signals stay pending.
//
// CPython runs handlers only on the thread that it takes for the main one, so the mask hides which one that is. Code
// that may wait for a signal or install a handler must therefore run under `Unmasked`.
class SignalMask : NonCopyable {
 public:
  ~SignalMask() { lift(); }

  // It does nothing on a thread that runs no handlers anyway, or that has a mask already.
  void apply();
  void lift() {
    if (std::exchange(is_on_, false)) unmask_signals();
  }
  bool is_on() const { return is_on_; }

 private:
  bool is_on_ = false;
};

// Lifts this thread's mask, if it has one, for a scope.
class Unmasked : NonCopyable {
 public:
  Unmasked();
  ~Unmasked();

 private:
  bool was_masked_;
};

// Keeps other threads from asking for the GIL for some milliseconds, so that Legato's own Python does not let them in
// where eager would not. It does not keep an op from releasing the GIL.
class TimeSlice : NonCopyable {
 public:
  TimeSlice();
  ~TimeSlice();

  // Starts the milliseconds anew. It counts as a switch.
  static void renew();
};

}  // namespace legato::compat
