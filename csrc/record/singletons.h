// A token of `np.True_` is not true: NumPy tells by the address. So none may stay behind when a recording ends.
#pragma once

#include "record/recorder.h"

namespace legato::record {

// Puts the originals in place of such tokens, in all that the program has stored or can reach from the machine or
// from `outcomes`, of which some may be null.
void restore_singletons(Recorder& recorder, Args outcomes);

}  // namespace legato::record
