#include "record/assertions.h"

#include "bytecode/flow.h"

namespace legato::record {
namespace {

using bytecode::Op;

bool is_method(const Call& call, PyObject* name) {
  return call.size() == 1 && _PyType_Lookup(Py_TYPE(call[0]), name) == call.callee;
}

}  // namespace

std::optional<Assertion> assertion_at(const interp::Machine& machine, const Call& call) {
  const bool is_nested = machine.top().function() == LEGATO_HELPER("truth_by_method") && machine.depth() > 1;
  const interp::Frame& frame = *machine.stack()[machine.depth() - (is_nested ? 2 : 1)].frame;
  const Op op = frame.instruction().op;
  if (frame.code->hidden || (op != Op::kTruth && op != Op::kCall)) return std::nullopt;
  const bool is_truth = is_method(call, LEGATO_NAME("__bool__")) || is_method(call, LEGATO_NAME("item"));
  if (!is_truth && (op != Op::kCall || PyFunction_Check(call.callee) || PyType_Check(call.callee))) return std::nullopt;

  const std::vector<bytecode::Instruction>& instructions = frame.code->instructions;
  int32_t at = frame.state.next + 1;
  while (instructions[at].op == Op::kTruth) ++at;
  const bytecode::Instruction& branch = instructions[at];
  const bool is_on_truth = op == Op::kTruth || at > frame.state.next + 1;
  if (!is_on_truth || branch.op != Op::kJumpIf || !PyBool_Check(branch.object)) return std::nullopt;
  const bool raises_by_jump = bytecode::only_raises(*frame.code, branch.number);
  if (raises_by_jump == bytecode::only_raises(*frame.code, at + 1)) return std::nullopt;
  return Assertion{(branch.object == Py_True) != raises_by_jump, is_truth ? LEGATO_HELPER("truth") : call.callee};
}

}  // namespace legato::record
