// A site is an instruction together with the calls that have led to it, as a hash that is never zero.
#pragma once

#include "base/hash.h"
#include "bytecode/code.h"

namespace legato::bytecode {

// `callers` is the site of the call, or zero in the outermost frame.
inline uint64_t site_of(uint64_t callers, const Code& code, int32_t instruction) {
  return mix(mix(callers, &code), instruction) | 1U;
}

}  // namespace legato::bytecode
