// CPython 3.11's opcodes that a later version drops or changes.
#include "base/helpers.h"
#include "bytecode/lowering.h"
#include "compat/version.h"

#if LEGATO_HAS_DECODER && PY_MINOR_VERSION <= 13
#include <opcode.h>

namespace legato::bytecode {

bool Lowering::lower_311(int opcode, int argument) {
  switch (opcode) {
#if PY_MINOR_VERSION == 11
    case PRECALL:
      break;
    case LOAD_CLASSDEREF:
      emit(Op::kLoadRaw, kNamespaceSlot);
      load_name_or_cell(argument);
      break;
    case LOAD_ATTR:
      load_attribute(name_at(argument));
      break;
    case LOAD_METHOD:
      load_attribute(name_at(argument));
      push_no_self();
      break;
    case UNARY_POSITIVE:
      invoke("pos", 1);
      break;
    case COMPARE_OP:
      compare(argument);
      break;
    case LIST_TO_TUPLE:
      invoke("tuple", 1);
      break;
    case PREP_RERAISE_STAR:
      invoke("merge_groups", 2);
      break;
    case POP_JUMP_FORWARD_IF_TRUE:
      jump_on_truth(true, forward(argument));
      break;
    case POP_JUMP_FORWARD_IF_FALSE:
      jump_on_truth(false, forward(argument));
      break;
    case POP_JUMP_BACKWARD_IF_TRUE:
      jump_on_truth(true, backward(argument));
      break;
    case POP_JUMP_BACKWARD_IF_FALSE:
      jump_on_truth(false, backward(argument));
      break;
    case POP_JUMP_FORWARD_IF_NONE:
      jump(forward(argument), Op::kJumpIf, Py_None);
      break;
    case POP_JUMP_FORWARD_IF_NOT_NONE:
      jump(forward(argument), Op::kJumpUnless, Py_None);
      break;
    case POP_JUMP_BACKWARD_IF_NONE:
      jump(backward(argument), Op::kJumpIf, Py_None);
      break;
    case POP_JUMP_BACKWARD_IF_NOT_NONE:
      jump(backward(argument), Op::kJumpUnless, Py_None);
      break;
    case JUMP_IF_TRUE_OR_POP:
    case JUMP_IF_FALSE_OR_POP:
      copy(1);
      jump_on_truth(opcode == JUMP_IF_TRUE_OR_POP, forward(argument));
      pop();
      break;
    case FOR_ITER: {
      advance(1);
      const size_t more = skip(Op::kJumpUnless, done());
      pop(2);
      jump(forward(argument));
      land(more);
      break;
    }
    case SEND:
      yield_from();
      pop_second();
      jump(forward(argument));
      break;
#endif

#if PY_MINOR_VERSION <= 12
    case LOAD_CLOSURE:
      load_local(argument);
      break;
    case LOAD_GLOBAL:
      if ((argument & 1) != 0) push(nullptr);
      load_global(name_at(argument >> 1));
      break;
    case DICT_MERGE:
      merge_keywords(argument, 2);
      break;
    case FORMAT_VALUE: {
      const bool has_spec = (argument & 4) != 0;
      if ((argument & 3) != 0) {
        if (has_spec) swap(2);
        convert(argument & 3);
        if (has_spec) swap(2);
      }
      invoke("format", has_spec ? 2 : 1);
      break;
    }
    case KW_NAMES:
      keywords_ = constant_at(argument);
      break;
    case CALL_FUNCTION_EX:
      invoke("apply", 2 + (argument & 1));
      pop_second();
      break;
    case MAKE_FUNCTION:
      make_function();
      for (const int flag : {8, 4, 2, 1}) {
        if ((argument & flag) != 0) set_function_part(flag);
      }
      break;
#endif

    case LOAD_ASSERTION_ERROR:
      push(PyExc_AssertionError);
      break;
    case BINARY_SUBSCR:
      invoke("getitem", 2);
      break;
    case BUILD_CONST_KEY_MAP:
      invoke("dict_of_keys", argument + 1);
      break;
    case BEFORE_WITH:
      invoke("context_methods", 1);
      emit(Op::kSpread, 2);
      emit(Op::kCall, 1);
      break;
    case WITH_EXCEPT_START:
      exit_with_exception(4);
      break;
    default:
      return false;
  }
  return true;
}

}  // namespace legato::bytecode
#endif
