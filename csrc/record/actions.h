// The steps that exits are made of. Each is an `Action::run`; its comment lists the operands.
#pragma once

#include <cstdint>

#include "base/object.h"

namespace legato::record::actions {

// keywords or null, callee, arguments...
Ref call(Args operands, uint64_t word);
inline constexpr size_t kCallee = 1;
inline constexpr size_t kFirstArgument = 2;
// type, items...
Ref pack(Args operands, uint64_t word);
// type. An empty instance, made by the C type that it derives from.
Ref allocate(Args operands, uint64_t word);
// container, items...; for a dict, keys and values in turn
Ref fill(Args operands, uint64_t word);
// object, value or null. `word` is the offset. Gives the old value, so that it dies after the exit.
Ref set_field(Args operands, uint64_t word);
// object, dict
Ref set_dict(Args operands, uint64_t word);
// object, name, value or null
Ref set_instance_attribute(Args operands, uint64_t word);
// class, name, value or null
Ref set_class_attribute(Args operands, uint64_t word);
// exception, cause or null
Ref set_cause(Args operands, uint64_t word);
// code, globals
Ref new_function(Args operands, uint64_t word);
// code, function
Ref new_frame(Args operands, uint64_t word);
// frame, values or nulls... `word` holds the first slot, and the values go to those from there on
Ref set_slots(Args operands, uint64_t word);
// frame. `word` is its state
Ref set_state(Args operands, uint64_t word);

}  // namespace legato::record::actions

namespace legato::record {

// The nearest base that C defines.
PyTypeObject* c_base(PyTypeObject* type);

}  // namespace legato::record
