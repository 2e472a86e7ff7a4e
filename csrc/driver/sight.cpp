#include "driver/sight.h"

#include <algorithm>

#include "interp/ownership.h"

namespace legato::driver {
namespace {

// The search covers this many objects, and containers of this length, besides those of the tensors themselves.
constexpr size_t kMostObjects = 1024;
constexpr size_t kObjectsOfATensor = 8;
constexpr Py_ssize_t kLongestContainer = 256;

}  // namespace

void settle_what_can_be_seen(CallState& call, const Segment& segment) {
  region::Rooms& rooms = call.rooms;
  // Any other code may look into the frames.
  if (segment.leaves_an_instruction && !segment.only_reads_value) return rooms.settle_all();
  const int operands = segment.leaves_an_instruction ? std::max(call.machine.top().instruction().number, 1) : 0;
  interp::Ownership ownership([&](PyObject* object) { return rooms.holds(object) ? 1 : 0; },
                              kMostObjects + kObjectsOfATensor * rooms.size());
  ownership.longest = kLongestContainer + std::ssize(rooms);
  ownership.skips_watched = true;
  const Args found = interp::find_private_objects(call.machine, ownership, operands);
  rooms.keep_only({found.begin(), found.end()});
}

}  // namespace legato::driver
