#include "tensor/pieces.h"

#include <map>
#include <set>
#include <utility>

#include "tensor/reverse.h"

namespace legato::tensor {
namespace {

constexpr int32_t kNone = -1;

// A piece whose kernels have read this much ends at the next chance. What it kept is then freed before the next piece
// runs, and its gradients can be sent to other processes meanwhile.
constexpr int64_t kMostBytesOfAPiece = int64_t{48} << 20;

template <class Visit>
void for_sources(const Graph& graph, const Node& node, const Visit& visit) {
  for (const View& input : node.inputs) {
    if (carries_gradient(graph, input)) visit(input.value);
  }
  if (node.base != kNoValue && graph.values[node.base].is_tracked) visit(node.base);
}

Size bytes_of(const Value& value) { return span_of(value.layout).count() * size_of(value.layout.dtype); }

// Numbers sets of roots. A root is a result, or a value at which a piece has been cut for its size.
class RootSets {
 public:
  int32_t new_root() { return number_of({roots_++}); }

  int32_t united(int32_t first, int32_t second) {
    const auto [known, is_new] = unions_.try_emplace(std::minmax(first, second));
    if (!is_new) return known->second;
    std::vector<int32_t> both;
    std::ranges::set_union(*sets_[first], *sets_[second], std::back_inserter(both));
    return known->second = number_of(std::move(both));
  }

 private:
  int32_t number_of(std::vector<int32_t> roots) {
    const auto [known, is_new] = numbers_.try_emplace(std::move(roots), static_cast<int32_t>(sets_.size()));
    if (is_new) sets_.push_back(&known->first);
    return known->second;
  }

  int32_t roots_ = 0;
  std::map<std::vector<int32_t>, int32_t> numbers_;
  std::vector<const std::vector<int32_t>*> sets_;
  std::map<std::pair<int32_t, int32_t>, int32_t> unions_;
};

class Cutter {
 public:
  Cutter(Function& function, const Target& target, const Borrows& borrows)
      : function_(function),
        graph_(function.graph),
        target_(target),
        borrows_(borrows),
        visible_carriers_(std::ssize(function.carriers)),
        facts_(graph_.values.size()) {
    for (size_t i = 0; i < graph_.nodes.size(); ++i) facts_[graph_.nodes[i].output.value].definition = i;
    for (int32_t i = 0; i < visible_carriers_; ++i) {
      for (const Carrier::Member& member : function.carriers[i].members) {
        if (member.value == kNoValue) continue;
        facts_[member.value].carrier = i;
        facts_[member.value].is_placed = true;
      }
    }
    find_formulas();
  }

  std::vector<Piece> cut() {
    assign_owners();
    std::vector<Piece> pieces;
    for (auto& [owner, growth] : growths_) {
      if (!growth.piece.nodes.empty()) complete(pieces.emplace_back(std::move(growth.piece)));
    }
    return in_order(std::move(pieces));
  }

  std::vector<Piece> join() {
    Piece piece;
    for (auto i = static_cast<int32_t>(function_.inputs); i < visible_carriers_; ++i) {
      if (!function_.carriers[i].is_tracked()) continue;
      piece.outputs.push_back(i);
      for (const Carrier::Member& member : function_.carriers[i].members) {
        if (member.is_tracked) facts_[member.value].owner = 0;
      }
    }
    if (piece.outputs.empty()) return {};
    for (size_t i = graph_.nodes.size(); i-- > 0;) {
      if (facts_[graph_.nodes[i].output.value].owner == kNone) continue;
      piece.nodes.push_back(i);
      for_sources(graph_, graph_.nodes[i], [&](ValueId source) { facts_[source].owner = 0; });
    }
    try {
      complete(piece);
    } catch (const Underivable& failure) {
      piece.defect = failure.what();
    }
    return {std::move(piece)};
  }

 private:
  struct Facts {
    size_t definition = 0;
    int32_t carrier = kNone;
    int32_t owner = kNone;      // the set of roots that its gradient comes from, without passing another
    bool is_shared = false;     // a node with another owner reads it
    bool is_placed = false;     // it is an argument already
    int formula_depth = kNone;  // the nodes in a row that compute it from literals alone
  };

  // A piece, as far as it has grown from its results backwards.
  struct Growth {
    Piece piece;
    int64_t open_values = 0;  // that it owns so far, and that a node yet to be visited defines
    int64_t bytes = 0;
  };

  int32_t add_result(ValueId value) {
    graph_.results.push_back({value, graph_.arguments});
    return graph_.arguments++;
  }

  // The block among these outputs of the piece that can hold a value of the type, which is added if there is none.
  // The engine adds up gradients in a block's own type, so each type that has them gets one.
  Carrier& block_for(Piece& piece, size_t first_output, std::optional<DType> dtype) {
    for (const int32_t block : std::span(piece.outputs).subspan(first_output)) {
      if (!dtype || function_.carriers[block].layout.dtype == dtype) return function_.carriers[block];
    }
    piece.outputs.push_back(static_cast<int32_t>(function_.carriers.size()));
    return function_.carriers.emplace_back(Carrier{.layout = {dtype.value_or(DType::kFloat32)}, .is_block = true});
  }

  // Hands a value to the later pieces that read it.
  void share(Piece& piece, ValueId value) {
    const Value& own = graph_.values[value];
    Carrier& block = block_for(piece, 0, own.layout.dtype);
    block.members.push_back({value, add_result(value), bytes_of(own), true});
    facts_[value].carrier = static_cast<int32_t>(&block - function_.carriers.data());
    facts_[value].is_placed = true;
  }

  void assign_owners() {
    for (size_t i = graph_.nodes.size(); i-- > 0;) {
      const Node& node = graph_.nodes[i];
      const ValueId value = node.output.value;
      Facts& facts = facts_[value];
      if (!graph_.values[value].is_tracked || (facts.owner == kNone && facts.carrier == kNone)) continue;
      const bool is_last_open = facts.owner != kNone && --growths_[facts.owner].open_values == 0;
      const bool is_full = is_last_open && growths_[facts.owner].bytes > kMostBytesOfAPiece;
      if (facts.carrier != kNone || is_full) facts.owner = root_sets_.new_root();
      Growth& growth = growths_[facts.owner];
      if (facts.carrier != kNone) {
        growth.piece.outputs.push_back(facts.carrier);
      } else if (facts.is_shared || is_full) {
        share(growth.piece, value);
      }
      growth.piece.nodes.push_back(i);
      for_sources(graph_, node, [&](ValueId source) { claim(source, facts.owner); });
      for (const View& input : node.inputs) {
        if (input && !is_elementwise(node.op)) growth.bytes += hints_of(input).bytes();
      }
    }
  }

  void claim(ValueId value, int32_t claimant) {
    Facts& facts = facts_[value];
    if (facts.owner == claimant || graph_.values[value].origin != Value::Origin::kNode) return;
    if (facts.owner != kNone) {
      --growths_[facts.owner].open_values;
      facts.is_shared = true;
    }
    facts.owner = facts.owner == kNone ? claimant : root_sets_.united(facts.owner, claimant);
    ++growths_[facts.owner].open_values;
  }

  // Each after those whose outputs it takes.
  std::vector<Piece> in_order(std::vector<Piece> pieces) const {
    std::vector<std::vector<size_t>> takers(function_.carriers.size());
    std::vector<size_t> awaited(pieces.size());
    std::vector<size_t> ready;
    for (size_t i = 0; i < pieces.size(); ++i) {
      for (const int32_t input : pieces[i].inputs) {
        if (std::cmp_less(input, function_.inputs)) continue;
        takers[input].push_back(i);
        ++awaited[i];
      }
      if (awaited[i] == 0) ready.push_back(i);
    }
    std::vector<Piece> sorted;
    while (!ready.empty()) {
      const Piece& piece = sorted.emplace_back(std::move(pieces[ready.back()]));
      ready.pop_back();
      for (const int32_t output : piece.outputs) {
        for (const size_t taker : takers[output]) {
          if (--awaited[taker] == 0) ready.push_back(taker);
        }
      }
    }
    require(sorted.size() == pieces.size(), "a result that needs a gradient has no history");
    return sorted;
  }

  void complete(Piece& piece) {
    std::ranges::reverse(piece.nodes);
    piece.results = piece.outputs.size();
    flowing_.clear();
    std::set<int32_t> inputs;
    for (const uint32_t node : piece.nodes) {
      for_sources(graph_, graph_.nodes[node], [&](ValueId source) {
        if (flowing_.insert(source).second) inputs.insert(facts_[source].carrier);
      });
      flowing_.insert(graph_.nodes[node].output.value);
    }
    piece.inputs.assign(inputs.begin(), inputs.end());
    choose_what_to_keep(piece, needs_of(function_, piece, target_));
  }

  void choose_what_to_keep(Piece& piece, const std::vector<Need>& needs) {
    depths_.clear();
    kept_.clear();
    std::set<int32_t> borrowed;
    std::map<ValueId, bool> rest;  // each with whether a kernel reads it
    for (const auto& [value, node, is_for_kernel] : needs) {
      const int32_t carrier = facts_[value].carrier;
      if (carrier >= visible_carriers_ || (carrier != kNone && borrows_(node, value))) {
        borrowed.insert(carrier);
        depths_[value] = 0;
      }
      rest[value] |= is_for_kernel;
    }
    for (const auto& [value, is_for_kernel] : rest) provide(value, !is_for_kernel);
    piece.saved.assign(borrowed.begin(), borrowed.end());
    add_blocks(piece);
  }

  // Recomputing costs an instruction of a loop, which pays only for a value that is too large for the cache.
  const Node* cheap_definition(ValueId value) const {
    constexpr int64_t kFewestBytes = 32 << 10;
    const Value& own = graph_.values[value];
    if (own.origin != Value::Origin::kNode || facts_[value].carrier != kNone || bytes_of(own).hint() < kFewestBytes)
      return nullptr;
    const Node& node = graph_.nodes[facts_[value].definition];
    const bool is_cheap = is_elementwise(node.op) && !has_trait(node.op, kCostly) && !may_give_up(node);
    return is_cheap && node.base == kNoValue ? &node : nullptr;
  }

  // The further bytes to keep, so that at most `depth` cheap nodes in a row give the value.
  int64_t price_of(ValueId value, int depth) const {
    if (is_literal(graph_.values[value])) return 0;
    const int64_t own = bytes_of(graph_.values[value]).hint();
    if (const auto known = depths_.find(value); known != depths_.end()) return known->second <= depth ? 0 : own;
    const Node* node = depth > 0 ? cheap_definition(value) : nullptr;
    if (node == nullptr) return own;
    int64_t total = 0;
    for (const View& input : node->inputs) total += price_of(input.value, depth - 1);
    return std::min(total, own);
  }

  // Such as a triangular mask, or the places that a resizing reads. Eager keeps nothing for those, and so allows a
  // second pass where we otherwise would not. None of their nodes gives up, or there would be no backward pass.
  void find_formulas() {
    constexpr int kMostDepth = 64;
    for (size_t i = 0; i < facts_.size(); ++i) facts_[i].formula_depth = is_literal(graph_.values[i]) ? 0 : kNone;
    for (const Node& node : graph_.nodes) {
      Facts& own = facts_[node.output.value];
      if (!(is_elementwise(node.op) || node.op == Op::kIota) || node.base != kNoValue || own.carrier != kNone) continue;
      int depth = 1;
      for (const View& input : node.inputs) {
        const int below = facts_[input.value].formula_depth;
        depth = std::max(depth, (below == kNone ? kMostDepth : below) + 1);
      }
      if (depth <= kMostDepth) own.formula_depth = depth;
    }
  }

  // Gives how many nodes in a row recompute it.
  int provide(ValueId value, bool may_recompute, int depth = 3) {
    if (facts_[value].formula_depth != kNone) return 0;
    if (const auto known = depths_.find(value); known != depths_.end()) return known->second;
    if (!may_recompute || 2 * price_of(value, depth) > bytes_of(graph_.values[value]).hint()) {
      kept_.push_back(value);
      return depths_[value] = 0;
    }
    int deepest = 0;
    for (const View& input : graph_.nodes[facts_[value].definition].inputs)
      deepest = std::max(deepest, provide(input.value, true, depth - 1));
    return depths_[value] = deepest + 1;
  }

  // Makes the value an argument, or else a copy of it.
  int32_t place(ValueId value) {
    if (!std::exchange(facts_[value].is_placed, true) && graph_.values[value].origin == Value::Origin::kNode)
      return add_result(value);
    const Layout& own = graph_.values[value].layout;
    const Layout flat = row_major(own.dtype, {span_of(own).count()});
    const ValueId copy = graph_.add_value({.layout = flat});
    graph_.nodes.push_back({Op::kCopy, {flat, copy}, {{flat, value}}});
    return add_result(copy);
  }

  void add_blocks(Piece& piece) {
    for (const ValueId value : kept_) {
      const Value own = graph_.values[value];
      const bool is_tracked = flowing_.contains(value);
      block_for(piece, piece.results, is_tracked ? std::optional(own.layout.dtype) : std::nullopt)
          .members.push_back({value, place(value), bytes_of(own), is_tracked});
    }
    const std::span blocks = std::span(piece.outputs).subspan(piece.results);
    piece.saved.insert(piece.saved.end(), blocks.begin(), blocks.end());
  }

  Function& function_;
  Graph& graph_;
  const Target& target_;
  const Borrows& borrows_;
  const int32_t visible_carriers_;  // later ones are made here, and no user sees them
  std::vector<Facts> facts_;        // for each value
  RootSets root_sets_;
  std::map<int32_t, Growth> growths_;  // by owner

  // These describe the piece that is being completed.
  std::set<ValueId> flowing_;      // the values that it gives a gradient
  std::map<ValueId, int> depths_;  // the values that its backward pass can have, as `provide` gives them
  std::vector<ValueId> kept_;
};

}  // namespace

std::vector<Piece> cut_into_pieces(Function& function, const Target& target, const Borrows& borrows) {
  return Cutter(function, target, borrows).cut();
}

std::vector<Piece> as_one_piece(Function& function, const Target& target) {
  const Borrows inputs_only = [&](size_t, ValueId value) {
    return function.graph.values[value].origin == Value::Origin::kInput;
  };
  return Cutter(function, target, inputs_only).join();
}

}  // namespace legato::tensor
