// What the environment says about native kernels. It is read once, on import.
#pragma once

#include "cpu/kernels.h"

namespace legato::lower {

struct Settings {
  const cpu::Kernels* kernels = nullptr;  // LEGATO_ISA
  std::optional<cpu::KernelTarget> target;
  int threads = 0;              // LEGATO_NUM_THREADS; zero leaves it to the framework
  bool verify = false;          // LEGATO_VERIFY
  bool dumps_passes = false;    // LEGATO_DUMP_PASSES
  unsigned skipped_passes = 0;  // LEGATO_SKIP_PASSES, with a bit for each pass
};

// Throws std::invalid_argument, with a message for the user, if a variable has a bad value.
void read_settings();

Settings& settings();

}  // namespace legato::lower
