#include "stitch/arm.h"

#include <algorithm>

namespace legato::stitch {

void Arm::append(Arm other) {
  std::ranges::move(other.pending.lines, std::back_inserter(pending.lines));
  state = std::move(other.state);
  branch = std::move(other.branch);
}

std::vector<Arm*> Arm::leaves() {
  if (!branch) return {this};
  std::vector<Arm*> found = branch->arms[0].leaves();
  std::ranges::copy(branch->arms[1].leaves(), std::back_inserter(found));
  return found;
}

void Arm::close(std::vector<Term> outputs, std::vector<Term> if_true, std::vector<Term> if_false) {
  const std::unique_ptr<Branch> closed = std::move(branch);
  Line line{{.kind = graph::Kind::kIf, .operands = {closed->condition}, .outputs = std::move(outputs)}, closed->before};
  line.blocks.push_back({std::move(closed->arms[0].pending.lines), std::move(if_true)});
  line.blocks.push_back({std::move(closed->arms[1].pending.lines), std::move(if_false)});
  const bool is_empty = line.statement.outputs.empty() && line.blocks[0].lines.empty() && line.blocks[1].lines.empty();
  if (!is_empty) pending.lines.push_back(std::move(line));
}

void Arm::require(Term condition, bool outcome, std::shared_ptr<const Piece> before) {
  Line line{{.kind = graph::Kind::kIf, .operands = {condition}}, std::move(before)};
  line.blocks.resize(2);
  line.blocks[outcome ? 1 : 0].never_ran = true;
  pending.lines.push_back(std::move(line));
}

}  // namespace legato::stitch
