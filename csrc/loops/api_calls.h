// What a loop leaves to Python's C API: functions that it has no code for, and the items of lists.
#pragma once

#include "loops/call.h"

namespace legato::loops {

// It throws `Unsupported` unless the call can change nothing but the elements of arrays and the state of a generator.
const Value* call_through_api(Emitter& emitter, const Call& call, bool is_operator);

// The name of a C function of that module. Otherwise nothing.
std::string_view name_in(const char* module, PyObject* callee);

// For a value that gets a second reference: an expression is computed, and a display becomes a list.
const Value* kept(Emitter& emitter, const Value* value);

// For an index that lies in range. Where items differ in form, the instruction is translated again for the others.
const Value* item_of_sequence(Emitter& emitter, const Value& sequence, Reg index);
// An index of -1 appends, and with no item the last one is removed.
void store_in_list(Emitter& emitter, const Value& list, Reg index, const Value* item);

}  // namespace legato::loops
