// What the environment says about native kernels. It is read once, on import.
#pragma once

#include "native/kernels.h"

namespace legato::lower {

struct Settings {
  const native::Kernels* kernels = nullptr;  // LEGATO_ISA
  int threads = 0;                           // LEGATO_NUM_THREADS; zero leaves it to the framework
  bool verify = false;                       // LEGATO_VERIFY
};

// Throws std::invalid_argument, with a message for the user, if a variable has a bad value.
void read_settings();

Settings& settings();

}  // namespace legato::lower
