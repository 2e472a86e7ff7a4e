// NumPy's side of `adapter/elements.h`.
#pragma once

#include "adapter/elements.h"

namespace legato::numpy {

adapter::ElementInterface element_interface();

}  // namespace legato::numpy
