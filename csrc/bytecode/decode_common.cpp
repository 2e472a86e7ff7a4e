// The opcodes that have not changed since CPython 3.11, or only in the newest version.
#include "base/helpers.h"
#include "bytecode/lowering.h"
#include "compat/version.h"

#if LEGATO_HAS_DECODER
#include <opcode.h>

namespace legato::bytecode {

bool Lowering::lower_common(int opcode, int argument) {
  switch (opcode) {
    case NOP:
    case RESUME:
      break;
    case POP_TOP:
      pop();
      break;
    case PUSH_NULL:
      push(nullptr);
      break;
    case COPY:
      copy(argument);
      break;
    case SWAP:
      swap(argument);
      break;
    case LOAD_CONST:
      push(constant_at(argument));
      break;

    // Variables.
    case LOAD_FAST:
      load_local(argument);
      break;
    case STORE_FAST:
      store_local(argument);
      break;
    case DELETE_FAST:
      load_local(argument);
      pop();
      push(nullptr);
      store_local(argument);
      break;
    case MAKE_CELL:
      make_cell(argument);
      break;
    case COPY_FREE_VARS:
      copy_free_variables(argument);
      break;
    case LOAD_DEREF:
      load_cell(argument);
      break;
    case STORE_DEREF:
      emit(Op::kLoadRaw, kFirstLocal + argument);
      swap(2);
      perform("store_cell", 2);
      break;
    case DELETE_DEREF:
      load_cell(argument);
      pop();
      emit(Op::kLoadRaw, kFirstLocal + argument);
      perform("store_cell", 1);
      break;
    case STORE_GLOBAL:
    case DELETE_GLOBAL:
      push_function();
      push(name_at(argument));
      opcode == STORE_GLOBAL ? perform("store_global", 3) : perform("delete_global", 2);
      break;
    case LOAD_NAME:
      emit(Op::kLoadRaw, kNamespaceSlot);
      load_name(name_at(argument));
      break;
    case STORE_NAME:
      emit(Op::kLoadRaw, kNamespaceSlot);
      swap(2);
      push(name_at(argument));
      swap(2);
      perform("setitem", 3);
      break;
    case DELETE_NAME:
      emit(Op::kLoadRaw, kNamespaceSlot);
      push(name_at(argument));
      perform("delete_name", 2);
      break;
    case SETUP_ANNOTATIONS:
      emit(Op::kLoadRaw, kNamespaceSlot);
      perform("set_up_annotations", 1);
      break;
    case LOAD_BUILD_CLASS:
      load_global(LEGATO_NAME("__build_class__"));
      break;

    // Attributes, items and operators.
    case STORE_ATTR:
      swap(2);
      push(name_at(argument));
      swap(2);
      perform("setattr", 3);
      break;
    case DELETE_ATTR:
      push(name_at(argument));
      perform("delattr", 2);
      break;
    case STORE_SUBSCR:
      swap(2);
      swap(3);
      perform("setitem", 3);
      break;
    case DELETE_SUBSCR:
      perform("delitem", 2);
      break;
    case BINARY_OP:
      binary(argument);
      break;
    case UNARY_NEGATIVE:
      invoke("neg", 1);
      break;
    case UNARY_INVERT:
      invoke("invert", 1);
      break;
    case UNARY_NOT:
      truth();
      invoke("not_", 1);
      break;
    case IS_OP:
      invoke(argument != 0 ? "is_not" : "is_", 2);
      break;
    case CONTAINS_OP:
      swap(2);
      invoke("contains", 2);
      if (argument != 0) invoke("not_", 1);
      break;

    // Containers.
    case BUILD_TUPLE:
      invoke("tuple_of", argument);
      break;
    case BUILD_LIST:
      invoke("list_of", argument);
      break;
    case BUILD_SET:
      invoke("set_of", argument);
      break;
    case BUILD_MAP:
      invoke("dict_of", 2 * argument);
      break;
    case BUILD_SLICE:
      invoke("slice", argument);
      break;
    case BUILD_STRING:
      invoke("string_of", argument);
      break;
    case LIST_APPEND:
      add_to("list_append", argument, 1);
      break;
    case LIST_EXTEND:
      add_to("extend_starred", argument, 1);
      break;
    case SET_ADD:
      add_to("set_add", argument, 1);
      break;
    case SET_UPDATE:
      add_to("set_update", argument, 1);
      break;
    case MAP_ADD:
      add_to("setitem", argument, 2);
      break;
    case DICT_UPDATE:
      add_to("update_starred", argument, 1);
      break;
    case UNPACK_SEQUENCE:
      emit(Op::kUnpack, argument, helper("unpack"));
      emit(Op::kSpread, argument);
      break;
    case UNPACK_EX:
      push_number(argument & 255);
      push_number(argument >> 8);
      invoke("unpack_starred", 3);
      emit(Op::kSpread, (argument & 255) + 1 + (argument >> 8));
      break;

    // Control.
    case JUMP_FORWARD:
      jump(forward(argument));
      break;
    case JUMP_BACKWARD:
    case JUMP_BACKWARD_NO_INTERRUPT:
      jump(backward(argument));
      break;
#if PY_MINOR_VERSION <= 14
    case GET_ITER:
    case GET_YIELD_FROM_ITER:
      invoke("iter", 1);
      break;
#endif
    case CALL:
      emit(Op::kCall, argument + 2, std::exchange(keywords_, nullptr));
      break;
    case RETURN_VALUE:
      emit(Op::kReturn);
      break;
    case RETURN_GENERATOR:
      emit(Op::kSuspend);
      break;
    case YIELD_VALUE:
      emit(Op::kYield);
      break;

    // Exceptions.
    case RAISE_VARARGS:
      if (argument == 0) {
        invoke("exception_to_reraise", 0);
        reraise();
      } else {
        invoke("prepare_raise", argument);
        invoke("throw", 1);
      }
      break;
    case RERAISE:
      reraise();
      break;
    case PUSH_EXC_INFO:
      emit(Op::kLoadRaw, kHandledSlot);
      swap(2);
      copy(1);
      emit(Op::kStore, kHandledSlot);
      break;
    case POP_EXCEPT:
      emit(Op::kStore, kHandledSlot);
      break;
    case CHECK_EXC_MATCH:
      copy(2);
      invoke("exception_matches", 2);
      break;
    case CHECK_EG_MATCH: {
      invoke("split_group", 2);
      emit(Op::kSpread, 2);
      copy(1);
      const size_t nothing = skip(Op::kJumpIf, Py_None);
      copy(1);
      emit(Op::kStore, kHandledSlot);
      land(nothing);
      break;
    }

    // Imports and patterns.
#if PY_MINOR_VERSION <= 14
    case IMPORT_NAME:
      import_name(name_at(argument));
      break;
#endif
    case IMPORT_FROM:
      copy(1);
      push(name_at(argument));
      invoke("import_from", 2);
      break;
    case GET_LEN:
      copy(1);
      invoke("len", 1);
      break;
    case MATCH_MAPPING:
    case MATCH_SEQUENCE:
      copy(1);
      invoke(opcode == MATCH_MAPPING ? "matches_mapping" : "matches_sequence", 1);
      break;
    case MATCH_KEYS:
      copy(2);
      copy(2);
      invoke("match_keys", 2);
      break;
    case MATCH_CLASS:
      push_number(argument);
      invoke("match_class", 4);
      break;
    default:
      return false;
  }
  return true;
}

}  // namespace legato::bytecode
#endif
