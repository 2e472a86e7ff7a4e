// From a pending block to a segment: values get their numbers and their ends, and each block a segment of its own.
#include <algorithm>
#include <unordered_map>

#include "record/statements.h"
#include "stitch/pending_block.h"

namespace legato::stitch {
namespace {

using graph::ValueId;
using runtime::Segment;
using runtime::SideExit;

// A block as a graph that has the stitched graph's numbering, and whose inputs are the outer values that it reads.
class Outliner {
 public:
  explicit Outliner(const graph::Graph& stitched) : stitched_(stitched), seen_(stitched.values.size()) {}

  graph::Graph outline(const graph::Block& block) {
    graph_ = {stitched_.constants, std::vector<graph::Value>(stitched_.values.size()), {}, block};
    visit(block);
    return std::move(graph_);
  }

 private:
  void visit(const graph::Block& block) {
    for (const graph::Statement& statement : block.statements) {
      note(statement.callee, true);
      for (const ValueId id : statement.operands) note(id, true);
      note(statement.result, false);
      for (const ValueId id : statement.outputs) note(id, false);
      for (const graph::Block& nested : statement.blocks) visit(nested);
    }
    for (const ValueId id : block.results) note(id, true);
  }

  void note(ValueId id, bool is_use) {
    if (graph::is_constant(id) || seen_[graph::index_of(id)]) return;
    seen_[graph::index_of(id)] = true;
    graph::Value& value = graph_.value(id) = stitched_.value(id);
    if (!is_use) return note(value.same_as, true);
    graph_.inputs.push_back(id);
    value.defined_by = value.released_by = graph::kNoStatement;
    value.same_as = graph::kNoValue;
  }

  const graph::Graph& stitched_;
  std::vector<bool> seen_;
  graph::Graph graph_;
};

class Assembler {
 public:
  explicit Assembler(Terms& terms) : terms_(terms) {}

  std::shared_ptr<Segment> run(const PendingBlock& pending, const State& last) {
    PendingBlock ending{.results = registers_of(last)};
    graph_.body = block_of(pending.lines, ending, *stitched_);
    stitched_->exit = exit_of(last);
    stitched_->boundary = last.ending->boundary;
    stitched_->leaves_an_instruction = last.ending->leaves_an_instruction;
    stitched_->steps = terms_.finish();
    stitched_->step_sites.resize(stitched_->steps.size());
    stitched_->graph = std::move(graph_);
    outline(stitched_->graph, stitched_->graph.body, *stitched_);
    stitched_->drops = runtime::Drops(*stitched_);
    return stitched_;
  }

 private:
  // A block that is being written.
  struct Scope {
    uint32_t line = 0;
    std::vector<ValueId> defined;
  };

  std::vector<Term> registers_of(const State& state) {
    std::vector<Term> found;
    const auto note = [&](Term term) {
      if (is_term(term) && !terms_[term].is_static() && std::ranges::count(found, term) == 0) found.push_back(term);
    };
    for (const record::Action& action : state.exit.actions) std::ranges::for_each(action.operands, note);
    note(state.exit.returned);
    return found;
  }

  ValueId value_of(Term term) {
    if (term == graph::kNoValue) return term;
    if (const auto known = values_.find(term); known != values_.end()) return known->second;
    const Node& node = terms_[term];
    LEGATO_ASSERT(node.is_static());
    if (node.kind == Node::Kind::kConstant || terms_.steps()[node.source].load == guard::Load::kConstant)
      return values_[term] = graph_.add_constant(node.object.get());
    stitched_->sources.push_back(node.source);
    stitched_->addresses.push_back(node.object.get());
    stitched_->examples.push_back(record::example_of(node.object.get()));
    return values_[term] = graph_.inputs.emplace_back(graph_.add_value(node.value));
  }

  // Gives the term's value, and extends its life through the current statement of the block that defined it.
  ValueId use(Term term) {
    const ValueId id = value_of(term);
    if (const auto depth = depths_.find(id); depth != depths_.end())
      graph_.value(id).released_by = scopes_[depth->second].line;
    return id;
  }

  ValueId define(Term term) {
    if (term == graph::kNoValue) return term;
    graph::Value value = terms_[term].value;
    value.same_as = use(value.same_as);
    value.defined_by = value.released_by = scopes_.back().line;
    const ValueId id = values_[term] = graph_.add_value(std::move(value));
    depths_[id] = scopes_.size() - 1;
    return scopes_.back().defined.emplace_back(id);
  }

  // Only one exit runs, so all share their registers.
  record::Exit exit_of(const State& state) {
    while (scratch_.size() < state.exit.actions.size()) scratch_.push_back(graph_.add_value());
    const auto renumber = [&](Term& term) {
      term = is_term(term) || term == graph::kNoValue ? value_of(term) : scratch_[graph::index_of(term)];
    };
    record::Exit exit = state.exit;
    for (record::Action& action : exit.actions) {
      renumber(action.result);
      std::ranges::for_each(action.operands, renumber);
    }
    std::ranges::for_each(exit.pushed_frames, renumber);
    renumber(exit.returned);
    return exit;
  }

  // Called at a piece's last line. It keeps alive until there what a failure needs: the values of the state for the
  // side exit, and the values that the part has not released for the catch-up.
  std::shared_ptr<const SideExit> side_exit_of(const Piece& piece) {
    for (const Term term : registers_of(*piece.state)) use(term);
    auto side = std::make_shared<SideExit>(SideExit{exit_of(*piece.state), piece.part});
    for (size_t i = 0; i < piece.terms.size(); ++i) {
      const bool lives_on = piece.part->graph.values[i].released_by == graph::kNoStatement;
      side->values.push_back(lives_on ? use(piece.terms[i]) : value_of(piece.terms[i]));
    }
    return side;
  }

  graph::Block block_of(const std::vector<Line>& lines, const PendingBlock& ending, Segment& segment) {
    graph::Block block{.never_ran = ending.never_ran};
    scopes_.emplace_back();
    size_t first = 0;  // of the piece
    for (size_t i = 0; i < lines.size(); ++i) {
      scopes_.back().line = i;
      const Line& line = lines[i];
      segment.has_tensor_work = segment.has_tensor_work || line.statement.kind == graph::Kind::kOp;
      block.statements.push_back(statement_of(line, segment));
      if (i + 1 < lines.size() && lines[i + 1].piece == line.piece) continue;
      for (const auto side = side_exit_of(*line.piece); first <= i; ++first) segment.stitches[first].exit = side;
    }
    for (const Term term : ending.results) block.results.push_back(use(term));
    for (const ValueId id : scopes_.back().defined) {
      uint32_t& end = graph_.value(id).released_by;
      if (std::ranges::count(block.results, id) > 0) {
        end = graph::kNoStatement;
      } else {
        block.statements[end].releases.push_back(id);
      }
      depths_.erase(id);
    }
    scopes_.pop_back();
    return block;
  }

  graph::Statement statement_of(const Line& line, Segment& segment) {
    graph::Statement statement = line.statement;
    statement.callee = use(statement.callee);
    for (ValueId& id : statement.operands) id = use(id);
    statement.result = define(statement.result);
    for (ValueId& id : statement.outputs) id = define(id);
    for (const Term term : std::exchange(statement.releases, {})) use(term);
    runtime::Stitch stitch{.place = line.place};
    for (const PendingBlock& pending : line.blocks) {
      Segment& nested = *stitch.blocks.emplace_back(std::make_shared<Segment>(record::Recording{}));
      statement.blocks.push_back(block_of(pending.lines, pending, nested));
      segment.has_tensor_work = segment.has_tensor_work || nested.has_tensor_work;
    }
    const Segment* part = line.piece->part.get();
    segment.locations.push_back(part != nullptr ? part->locations[line.place] : record::Location{});
    segment.sites.push_back(part != nullptr ? part->sites[line.place] : 0);
    segment.stitches.push_back(std::move(stitch));
    return statement;
  }

  static void outline(const graph::Graph& stitched, const graph::Block& block, Segment& segment) {
    for (size_t i = 0; i < block.statements.size(); ++i) {
      for (size_t j = 0; j < block.statements[i].blocks.size(); ++j) {
        Segment& nested = *segment.stitches[i].blocks[j];
        nested.graph = Outliner(stitched).outline(block.statements[i].blocks[j]);
        outline(stitched, block.statements[i].blocks[j], nested);
      }
    }
  }

  Terms& terms_;
  graph::Graph graph_;
  std::shared_ptr<Segment> stitched_ = std::make_shared<Segment>(record::Recording{});
  std::unordered_map<Term, ValueId> values_;
  std::unordered_map<ValueId, size_t> depths_;  // of the open block that defined each
  std::vector<Scope> scopes_;
  std::vector<ValueId> scratch_;
};

}  // namespace

std::shared_ptr<Segment> assemble(Terms& terms, const PendingBlock& pending, const State& last) {
  return Assembler(terms).run(pending, last);
}

}  // namespace legato::stitch
