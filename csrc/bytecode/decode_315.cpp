// What CPython 3.15 adds or changes.
//
// Above an iterator lies a null. CPython may put a sequence and an index there instead, which nothing here does.
#include "base/helpers.h"
#include "bytecode/lowering.h"
#include "compat/version.h"

#if LEGATO_HAS_DECODER && PY_MINOR_VERSION >= 15
#include <opcode.h>

namespace legato::bytecode {

bool Lowering::lower_315(int opcode, int argument) {
  switch (opcode) {
    case GET_ITER:
      invoke("iter", 1);
      push(nullptr);
      break;
    case FOR_ITER:
      advance(2);
      jump(forward(argument), Op::kJumpIf, done());
      break;
    case POP_ITER:
      pop(2);
      break;
    case SEND:
      pop_second();  // so END_SEND finds no null to drop
      yield_from();
      jump(forward(argument));
      break;
    case IMPORT_NAME:
      if ((argument & 1) != 0) return false;  // `lazy`, which no function can hold
      import_name(name_at(argument >> 2));
      break;
    default:
      return false;
  }
  return true;
}

}  // namespace legato::bytecode
#endif
