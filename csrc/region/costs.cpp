#include "region/costs.h"

#include <array>

#include "adapter/arrays.h"
#include "base/helpers.h"

namespace legato::region {
namespace {

// What an op costs apart from its data. NumPy's cost a tenth of a microsecond on a scalar or for a view, and under one
// on an array. The other frameworks' cost several.
enum class Weight : uint8_t { kScalar, kView, kLight, kHeavy };

Weight weight_of(const graph::Graph& graph, const graph::Statement& op) {
  const auto type_of = [&](graph::ValueId id) {
    return !graph::is_constant(id) && graph.value(id).is_tensor ? as_type(graph.value(id).type.get()) : nullptr;
  };
  const auto is_array = [&](graph::ValueId id) { return adapter::arrays.is_array_type(type_of(id)); };
  const auto calls = [&](PyObject* callee) { return graph.constant_callee(op) == callee; };
  if (calls(LEGATO_HELPER("setitem")) && is_array(op.operands[0]) && !is_array(op.operands[2])) return Weight::kView;
  PyTypeObject* type = type_of(op.result);
  if (type == nullptr) return Weight::kLight;
  const bool picks = calls(LEGATO_HELPER("getitem"));
  if (is_array(op.result)) return picks && !is_array(op.operands[1]) ? Weight::kView : Weight::kLight;
  if (!adapter::arrays.is_scalar_type(type)) return Weight::kHeavy;
  return picks || std::ranges::none_of(op.operands, is_array) ? Weight::kScalar : Weight::kLight;
}

std::span<const graph::Statement> statements_of(const graph::Graph& graph, const Extent& extent) {
  return std::span(graph.body.statements).subspan(extent.first, extent.last - extent.first);
}

// The sum over the extent's ops of the price of each one's weight.
int64_t price_of(const graph::Graph& graph, const Extent& extent, const std::array<int64_t, 4>& prices) {
  int64_t total = 0;
  for (const graph::Statement& statement : statements_of(graph, extent)) {
    if (statement.kind == graph::Kind::kOp) total += prices[static_cast<int>(weight_of(graph, statement))];
  }
  return total;
}

bool has_op(const graph::Statement& statement) {
  return statement.kind == graph::Kind::kOp || std::ranges::any_of(statement.blocks, [](const graph::Block& block) {
           return std::ranges::any_of(block.statements, has_op);
         });
}

}  // namespace

bool Selection::excludes(uint32_t number) const {
  return checked_status(PySequence_Contains(excluded.get(), integer(number).get())) != 0;
}

bool Selection::is_out_of_time() const { return seconds >= static_cast<double>(limits.compile_seconds); }

const char* reason_to_replay(const graph::Graph& graph, const Extent& extent, const Selection& selection) {
  const std::span statements = statements_of(graph, extent);
  if (std::ranges::none_of(statements, has_op)) return "";
  if (std::ranges::any_of(statements, [](const graph::Statement& one) { return !one.blocks.empty(); })) return nullptr;
  if (!extent.computes) return "views need no kernel";
  const auto ops = std::ranges::count(statements, graph::Kind::kOp, &graph::Statement::kind);
  if (selection.takes_all) return ops < selection.fewest_ops ? kTooSmall : nullptr;
  // The framework would have to allocate a lone op's result anyway.
  if (ops == 1 && extent.products.empty()) return "a lone op has nothing to fuse with";
  if (ops < (selection.fewest_ops != 0 ? selection.fewest_ops : extent.backend->traits.fewest_ops)) return kTooSmall;
  // To enter a region costs about as much as one of NumPy's ops on an array, or six on scalars.
  return price_of(graph, extent, {1, 1, 6, 7}) > 6 ? nullptr : kTooSmall;
}

const char* reason_to_replay(const Estimate& estimate, const Subgraph& subgraph, const Selection& selection) {
  if (selection.takes_all) return nullptr;
  if (estimate.calls >= subgraph.ops && !estimate.has_large_product)
    return "nearly all its results are kept, so it gains nothing";
  return estimate.saves_too_much ? "saving what it overwrites would cost more than it gains" : nullptr;
}

int64_t nanoseconds_to_call(const graph::Graph& graph, const Extent& extent) {
  constexpr std::array<int64_t, 4> kNanoseconds = {40, 80, 400, 1200};
  return price_of(graph, extent, kNanoseconds) - kNanoseconds[static_cast<int>(Weight::kLight)];
}

const char* Budget::note_miss(const Selection& selection) {
  credit_ = std::min(kMostCredit, credit_ + kMissIncome);
  return credit_ >= kPrice || selection.takes_all ? nullptr : "its inputs' sizes change too often for plans to pay";
}

void Budget::note_compile(const Executable* executable, const Subgraph& subgraph) {
  constexpr int64_t kWorkToCompileAnOp = 400'000;
  const bool pays_at_once =
      executable != nullptr && executable->estimate && executable->estimate->work >= subgraph.ops * kWorkToCompileAnOp;
  if (!pays_at_once) credit_ -= kPrice;
}

void Budget::note_failure(const Selection& selection) {
  constexpr int kFreeFailures = 2;
  constexpr int kLongestRest = 6;  // as a power of two
  if (++failures_ > kFreeFailures && !selection.takes_all)
    rest_ = 1 << std::min(failures_ - kFreeFailures, kLongestRest);
}

// Where each new size costs a trace, all but the first few sizes are only traced when they come a second time.
bool Quota::is_worth_asking(const Signature& signature, const Traits& traits, const Selection& selection) {
  constexpr size_t kTracedAtFirstSight = 8;
  constexpr size_t kMostSightings = 64;
  if (selection.is_out_of_time()) return false;
  const uint64_t hash = signature.hash();
  if (traits.binds_new_sizes || std::ranges::find(sightings_, hash) != sightings_.end()) return true;
  if (sightings_.size() == kMostSightings) sightings_.erase(sightings_.begin());
  sightings_.push_back(hash);
  return sightings_.size() <= kTracedAtFirstSight;
}

std::string Quota::prohibition() const {
  if (!is_used_up()) return {};
  return "it has been compiled for " + std::to_string(limits.region_compilations) + " signatures already";
}

}  // namespace legato::region
