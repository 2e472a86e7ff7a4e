// Subscripts of arrays, tuples and lists. Each function gives null or false for what it leaves to the C API.
#pragma once

#include "loops/emitter.h"

namespace legato::loops {

const Value* get_item(Emitter& emitter, const Value* container, const Value* key);
bool set_item(Emitter& emitter, const Value& container, const Value* key, const Value* item);
// `append`, and `pop` of the last item.
const Value* call_list_method(Emitter& emitter, PyObject* method, Values args);

// None for what has no length.
Reg length_of(Emitter& emitter, const Value& container);
// For an index that is known to lie in range.
const Value* item_at(Emitter& emitter, const Value& container, Reg index);

// One of two values that differ in nothing but their leaves. Otherwise null.
const Value* select(Emitter& emitter, const Condition& condition, const Value& then, const Value& otherwise);

}  // namespace legato::loops
