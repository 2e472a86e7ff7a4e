// No token may stay behind when a recording ends: it is not the object that the eager program would hold. A token of
// `np.True_` is not even true, since NumPy tells by the address.
#pragma once

#include "record/recorder.h"

namespace legato::record {

// Puts the originals in place of the tokens, in all that the program has stored or can reach from the machine or
// from `outcomes`, of which some may be null.
void restore_originals(Recorder& recorder, Args outcomes);

}  // namespace legato::record
