// What CPython 3.13 adds or changes.
#include "base/helpers.h"
#include "bytecode/lowering.h"
#include "compat/version.h"

#if LEGATO_HAS_DECODER && PY_MINOR_VERSION >= 13
#include <opcode.h>

namespace legato::bytecode {

void Lowering::apply(int count) {
  copy(count + 2);
  swap(count + 2);
  pop();
  invoke("apply", count + 1);
  pop_second();
}

bool Lowering::lower_313(int opcode, int argument) {
  switch (opcode) {
    case LOAD_FAST_LOAD_FAST:
      load_local(argument >> 4);
      load_local(argument & 15);
      break;
    case STORE_FAST_LOAD_FAST:
      store_local(argument >> 4);
      load_local(argument & 15);
      break;
    case STORE_FAST_STORE_FAST:
      store_local(argument >> 4);
      store_local(argument & 15);
      break;
    case LOAD_GLOBAL:
      load_global(name_at(argument >> 1));
      if ((argument & 1) != 0) push(nullptr);
      break;

    case TO_BOOL:
      truth();
      break;
    case COMPARE_OP:
      compare(argument >> 5);
      if ((argument & 16) != 0) truth();
      break;
    case CONVERT_VALUE:
      convert(argument);
      break;
    case FORMAT_SIMPLE:
    case FORMAT_WITH_SPEC:
      invoke("format", opcode == FORMAT_SIMPLE ? 1 : 2);
      break;
    case END_FOR:
      pop();
      break;

    case MAKE_FUNCTION:
      make_function();
      break;
    case SET_FUNCTION_ATTRIBUTE:
      set_function_part(argument);
      break;
    case DICT_MERGE:
      merge_keywords(argument, 3);
      break;
    case CALL_KW: {
      // The names are a constant, which was pushed last.
      if (code_.instructions.empty()) return false;
      const Instruction names = code_.instructions.back();
      if (names.op != Op::kConstant || names.object == nullptr || !PyTuple_CheckExact(names.object)) return false;
      pop();
      emit(Op::kCall, argument + 2, names.object);
      break;
    }

#if PY_MINOR_VERSION == 13
    case CALL_FUNCTION_EX:
      apply(1 + (argument & 1));
      break;
#endif
    default:
      return false;
  }
  return true;
}

}  // namespace legato::bytecode
#endif
