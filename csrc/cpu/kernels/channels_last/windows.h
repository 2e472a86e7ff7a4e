// Convolutions and pools of float32 images whose channels lie last. A vector then holds channels of one pixel, so no
// lane is idle in a small image, and only an image of very few channels is copied. The weights are turned instead, on
// each call.
//
// The pixels of the output lie at equal distances. The input may have any strides, but only a convolution of very few
// channels takes one whose channels are not adjacent.
#pragma once

#include "cpu/kernels/simd.h"

namespace legato::cpu::LEGATO_ISA::channels_last {

bool convolve(const FixedNode& node, char* const* bases);
bool pool(const FixedNode& node, char* const* bases);

}  // namespace legato::cpu::LEGATO_ISA::channels_last
