// What CPython 3.12 adds or changes.
#include "base/helpers.h"
#include "bytecode/lowering.h"
#include "compat/version.h"

#if LEGATO_HAS_DECODER && PY_MINOR_VERSION >= 12
#include <opcode.h>

namespace legato::bytecode {
namespace {

// The arguments of CALL_INTRINSIC_1 and CALL_INTRINSIC_2.
constexpr int kStopIterationError = 3;
constexpr int kPositive = 5;
constexpr int kListToTuple = 6;
constexpr int kFirstOfTyping = 7;
constexpr int kPrepareReraise = 1;

}  // namespace

bool Lowering::only_converts_stop_iteration(int target) const {
  return bytes()[target] == CALL_INTRINSIC_1 && bytes()[target + 1] == kStopIterationError;
}

void Lowering::leave_to_cpython(int intrinsic, int count) {
  invoke("tuple_of", count);
  push_number(intrinsic);
  push_function();
  invoke("run_intrinsic", 3);
}

bool Lowering::lower_312(int opcode, int argument) {
  switch (opcode) {
    // Each `yield from` has a handler of its own, so this is never reached.
    case CLEANUP_THROW:
      break;
    case END_SEND:
      pop_second();
      break;
    case LOAD_FAST_CHECK:
      load_local(argument);
      break;
    case LOAD_FAST_AND_CLEAR:
      emit(Op::kLoadRaw, kFirstLocal + argument);
      push(nullptr);
      store_local(argument);
      break;
    case LOAD_LOCALS:
      emit(Op::kLoadRaw, kNamespaceSlot);
      break;
    case LOAD_FROM_DICT_OR_GLOBALS:
      load_name(name_at(argument));
      break;
    case LOAD_FROM_DICT_OR_DEREF:
      load_name_or_cell(argument);
      break;

    case LOAD_ATTR:
      load_attribute(name_at(argument >> 1));
      if ((argument & 1) != 0) push_no_self();
      break;
    case LOAD_SUPER_ATTR: {
      // `super()` finds its arguments in the frame, and another callable of that name gets none.
      const bool has_arguments = (argument & 2) != 0;
      if (!has_arguments) pop(2);
      emit(Op::kCall, has_arguments ? 3 : 1);
      load_attribute(name_at(argument >> 2));
      if ((argument & 1) != 0) push_no_self();
      break;
    }
    case BINARY_SLICE:
      invoke("slice", 2);
      invoke("getitem", 2);
      break;
    case STORE_SLICE:
      invoke("slice", 2);
      return lower_common(STORE_SUBSCR, 0);

    case POP_JUMP_IF_TRUE:
    case POP_JUMP_IF_FALSE:
      jump_on_truth(opcode == POP_JUMP_IF_TRUE, forward(argument));
      break;
    case POP_JUMP_IF_NONE:
    case POP_JUMP_IF_NOT_NONE:
      jump(forward(argument), opcode == POP_JUMP_IF_NONE ? Op::kJumpIf : Op::kJumpUnless, Py_None);
      break;

    case CALL_INTRINSIC_1:
      if (argument == kPositive) {
        invoke("pos", 1);
      } else if (argument == kListToTuple) {
        invoke("tuple", 1);
      } else if (argument >= kFirstOfTyping) {
        leave_to_cpython(argument, 1);
      } else {
        return argument == kStopIterationError;  // its handler is left out
      }
      break;
    case CALL_INTRINSIC_2:
      argument == kPrepareReraise ? invoke("merge_groups", 2) : leave_to_cpython(argument, 2);
      break;

#if PY_MINOR_VERSION == 12
    case COMPARE_OP:
      compare(argument >> 4);
      break;
    case END_FOR:
      pop(2);
      break;
#endif

#if PY_MINOR_VERSION <= 13
    case RETURN_CONST:
      push(constant_at(argument));
      emit(Op::kReturn);
      break;
#endif

#if PY_MINOR_VERSION <= 14
    case FOR_ITER:
      // CPython skips the END_FOR at the target, which here drops `done()`.
      advance(1);
      jump(forward(argument), Op::kJumpIf, done());
      break;
    case SEND:
      yield_from();
      jump(forward(argument));
      break;
#endif
    default:
      return false;
  }
  return true;
}

}  // namespace legato::bytecode
#endif
