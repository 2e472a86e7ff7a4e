#include "lower/held_writes.h"

#include "base/values.h"

namespace legato::lower {

HeldWrites::Verdict HeldWrites::judge(uint32_t index, uint32_t first) {
  if (index == skipped_check_) return Verdict::kSkipped;
  const graph::Statement& statement = graph_.body.statements[index];
  const Table::Entry entry = table_.entry(graph_.constant_callee(statement));
  if (entry.setting == nullptr) return Verdict::kUnrelated;
  if (statement.kind == graph::Kind::kState) {
    if (!can_hold(statement, entry.harmless, first)) return Verdict::kRefused;
    last_writes_[entry.setting] = index;
    return Verdict::kSkipped;
  }
  if (!last_writes_.contains(entry.setting)) return Verdict::kUnrelated;
  if (!is_only_checked(index)) return Verdict::kRefused;
  skipped_check_ = index + 1;
  return Verdict::kSkipped;
}

std::vector<uint32_t> HeldWrites::take() {
  std::vector<uint32_t> writes;
  for (const auto& [setting, index] : std::exchange(last_writes_, {})) writes.push_back(index);
  return writes;
}

// Its first operand is a handle, which must still be in its register when the region ends.
bool HeldWrites::can_hold(const graph::Statement& write, PyObject* harmless, uint32_t first) const {
  const std::span operands(write.operands);
  if (write.result != graph::kNoValue || operands.size() < 2 || graph::is_constant(operands[0])) return false;
  const uint32_t origin = graph_.value(operands[0]).defined_by;
  return (origin == graph::kNoStatement || origin < first) &&
         std::ranges::all_of(operands.subspan(1), graph::is_constant) &&
         (harmless == Py_Ellipsis || same_value(harmless, graph_.constant(operands[1])));
}

bool HeldWrites::is_only_checked(uint32_t read) const {
  const std::vector<graph::Statement>& statements = graph_.body.statements;
  const graph::ValueId result = statements[read].result;
  return result != graph::kNoValue && graph_.value(result).released_by == read + 1 &&
         statements[read + 1].kind == graph::Kind::kCheck && statements[read + 1].operands[0] == result &&
         graph::is_constant(statements[read + 1].operands.back());
}

}  // namespace legato::lower
