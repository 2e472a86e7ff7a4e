#include "lower/held_writes.h"

#include <ranges>

#include "base/values.h"

namespace legato::lower {

HeldWrites::Verdict HeldWrites::judge(uint32_t index, uint32_t first) {
  if (index == skipped_check_) return Verdict::kSkipped;
  const graph::Statement& statement = graph_.body.statements[index];
  if (repeats_gradient_mode(index)) return Verdict::kSkipped;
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

// Only such a write, or code that the graph does not show, can have changed the mode since the last one.
bool HeldWrites::repeats_gradient_mode(uint32_t index) const {
  const auto mode_of = [&](const graph::Statement& write) {
    const bool is_known =
        write.result == graph::kNoValue && write.operands.size() == 1 && graph::is_constant(write.operands[0]);
    return is_known ? graph_.constant(write.operands[0]) : nullptr;
  };
  const graph::Statement& own = graph_.body.statements[index];
  if (own.kind != graph::Kind::kState || !table_.sets_gradient_mode(graph_.constant_callee(own))) return false;
  for (const graph::Statement& earlier : std::span(graph_.body.statements).first(index) | std::views::reverse) {
    PyObject* const callee = graph_.constant_callee(earlier);
    if (callee == graph_.constant_callee(own)) return mode_of(own) != nullptr && mode_of(own) == mode_of(earlier);
    const bool is_unseen = !earlier.blocks.empty() || (earlier.kind == graph::Kind::kOp && callee == nullptr);
    if (is_unseen || earlier.kind == graph::Kind::kState) return false;
  }
  return false;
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
