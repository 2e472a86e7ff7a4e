// A recording as it grows, and the parts that write it. Each part uses only those that are listed before it.
#pragma once

#include "record/adopter.h"

namespace legato::record {

struct Trace {
  Trace(interp::Machine& machine, Marks& marks, History& history, Dynamic dynamic, const Journal* journal)
      : reads(machine, recording, marks, journal),
        guards(machine, recording, origins),
        statements(machine, recording, origins, sources),
        adopter(machine, history, dynamic, recording, origins, guards, plain, sources, statements, reads) {}

  Recording recording;
  Reads reads;
  Origins origins;
  Guards guards;
  PlainObjects plain{origins, guards};
  Sources sources{origins, guards, plain};
  Statements statements;
  Adopter adopter;
};

}  // namespace legato::record
