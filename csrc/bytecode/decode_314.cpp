// What CPython 3.14 adds or changes.
#include "base/helpers.h"
#include "bytecode/lowering.h"
#include "compat/version.h"

#if LEGATO_HAS_DECODER && PY_MINOR_VERSION >= 14
#include <opcode.h>

namespace legato::bytecode {

bool Lowering::lower_314(int opcode, int argument) {
  switch (opcode) {
    case NOT_TAKEN:
      break;
    case LOAD_FAST_BORROW:
      load_local(argument);
      break;
    case LOAD_FAST_BORROW_LOAD_FAST_BORROW:
      return lower_313(LOAD_FAST_LOAD_FAST, argument);
    case LOAD_SMALL_INT:
      push_number(argument);
      break;
    case LOAD_COMMON_CONSTANT: {
      const Args constants = items_of(helper("COMMON_CONSTANTS"));
      if (argument >= std::ssize(constants)) return false;
      push(constants[argument]);
      break;
    }

    case CALL_FUNCTION_EX: {
      copy(1);
      const size_t has_keywords = skip(Op::kJumpUnless, nullptr);
      pop();
      apply(1);
      const size_t called = skip(Op::kJump);
      land(has_keywords);
      apply(2);
      land(called);
      break;
    }
    case LOAD_SPECIAL:
      if (argument > 1) return false;  // of `async with`
      push(argument == 0 ? LEGATO_NAME("__enter__") : LEGATO_NAME("__exit__"));
      invoke("context_method", 2);
      push(nullptr);
      break;
    case WITH_EXCEPT_START:
      exit_with_exception(5);
      break;

    case BUILD_INTERPOLATION:
      if ((argument & 1) == 0) push(LEGATO_NAME(""));
      push_number(argument >> 2);
      invoke("interpolation_of", 4);
      break;
    case BUILD_TEMPLATE:
      invoke("template_of", 2);
      break;

#if PY_MINOR_VERSION == 14
    case POP_ITER:
      pop();
      break;
#endif
    default:
      return false;
  }
  return true;
}

}  // namespace legato::bytecode
#endif
