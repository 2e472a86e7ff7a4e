#include "record/forks.h"

#include "adapter/registry.h"
#include "base/hash.h"
#include "base/helpers.h"
#include "bytecode/flow.h"
#include "record/users_code.h"

namespace legato::record {
namespace {

bool is_marked(const interp::Frame& frame) {
  PyObject* function = frame.function();
  PyObject* attributes = reinterpret_cast<PyFunctionObject*>(function)->func_dict;
  // A mark lies on the function, or on the class of a `forward`. A framework's own control flow needs none.
  if ((attributes == nullptr || PyDict_GET_SIZE(attributes) == 0) &&
      frame.code->object->co_name != LEGATO_NAME("forward") &&
      !adapter::is_library_file(frame.code->object->co_filename)) {
    return false;
  }
  PyObject* first = frame.code->object->co_argcount > 0 ? frame.slots[bytecode::kFirstLocal] : nullptr;
  if (first != nullptr && frame.code->first_is_cell && PyCell_Check(first)) first = PyCell_GET(first);
  PyObject* owner = as_object(Py_TYPE(first != nullptr ? first : Py_None));
  return call(LEGATO_HELPER("is_captured"), {function, owner}).get() == Py_True;
}

}  // namespace

size_t Forks::marked_depth() const {
  size_t depth = 0;
  while (depth < machine_.depth() && !is_marked(*machine_.stack()[depth].frame)) ++depth;
  return depth;
}

bool Forks::is_captured_loop() const {
  const interp::Frame& frame = machine_.top();
  const bytecode::Instruction& next = frame.code->instructions[frame.state.next + 1];
  return next.op == bytecode::Op::kInvoke && next.object == LEGATO_HELPER("iter") && is_users(*frame.code) &&
         is_captured();
}

uint64_t Forks::key_of(size_t depth) {
  machine_.site();  // which fills in the paths
  const interp::Activation& activation = machine_.stack()[depth];
  return mix(activation.path, activation.frame->code);
}

// A branch in a callee may decide a result on which a caller branches, so the user's frames below count as well.
void Forks::fork() {
  fork_ = machine_.site();
  bool is_innermost = true;
  const size_t outermost = marked_depth();
  for (size_t depth = machine_.depth(); depth-- > outermost;) {
    const bytecode::Code& code = *machine_.stack()[depth].frame->code;
    if (code.hidden) continue;
    if (std::exchange(is_innermost, false) || is_users(code)) marks_.forked_frames.insert(key_of(depth));
  }
}

void Forks::mark_joint(Stop& stop) {
  stop.fork = fork_;
  stop.is_joint = fork_ != 0;
  if (stop.is_joint || marks_.forked_frames.empty()) return;
  const interp::Frame& frame = machine_.top();
  const bool is_forked = !frame.code->hidden && marks_.forked_frames.contains(key_of(machine_.depth() - 1));
  const bool has_left_one = machine_.depth() < std::exchange(forked_depth_, is_forked ? machine_.depth() : 0);
  stop.is_joint = std::exchange(has_moved_, true) &&
                  (has_left_one || (is_forked && bytecode::flow_of(*frame.code).is_joint(frame.state.next)));
}

}  // namespace legato::record
