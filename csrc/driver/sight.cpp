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

void settle_what_others_can_reach(CallState& call, int operands) {
  region::Rooms& rooms = call.rooms;
  // A unit that has returned leaves this to its caller, which holds the result by then.
  if (call.machine.depth() == 0 && &rooms != &call.own_rooms) return;
  interp::Ownership ownership([&](PyObject* object) { return rooms.holds(object) ? 1 : 0; },
                              kMostObjects + kObjectsOfATensor * rooms.size());
  ownership.longest = kLongestContainer + std::ssize(rooms);
  ownership.skips_watched = true;
  for (const Ref& argument : call.private_arguments) {
    if (rooms.is_private(argument.get()) && !interp::is_weakly_held(argument.get()))
      ownership.assume_dead(argument.get());
  }
  const Args found = interp::find_private_objects(call.machine, ownership, operands);
  rooms.keep_only({found.begin(), found.end()});
}

void settle_what_can_be_seen(CallState& call, const Segment& segment) {
  // A unit can only know what is private from its caller, even if it has no tensor yet.
  const bool concerns_unit = segment.unit_method || !call.private_arguments.empty();
  if (call.rooms.size() == 0 && !concerns_unit) return call.rooms.settle_all();
  if (!segment.leaves_an_instruction || segment.unit_method) return settle_what_others_can_reach(call);
  // Any other code may look into the frames.
  if (!segment.sees_only_operands) return call.rooms.settle_all();
  settle_what_others_can_reach(call, std::max(call.machine.top().instruction().number, 1));
}

// Since they are held here, the search never finds them a second time.
void note_private_arguments(CallState& call, Args args) {
  for (PyObject* argument : args) {
    if (call.rooms.is_private(argument) && std::ranges::count(call.private_arguments, argument, &Ref::get) == 0)
      call.private_arguments.push_back(Ref::borrow(argument));
  }
}

}  // namespace legato::driver
