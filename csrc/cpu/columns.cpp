#include "cpu/columns.h"

#include <numeric>
#include <unordered_map>
#include <unordered_set>

namespace legato::cpu {
namespace {

// A run of elementwise nodes. Those on single numbers go first, and the others are joined by the buffers that they
// share.
class Columns {
 public:
  explicit Columns(const BufferGraph& graph) : graph_(graph) {}

  bool admits(const Node& node) const {
    return is_elementwise(node.op) && !(is_number(node.output) && numbers_in_use_.contains(node.output.value)) &&
           (!is_number(node.output) || is_on_numbers(node));
  }

  void add(Node node) {
    const size_t own = nodes_.size();
    leaders_.push_back(own);
    const auto join = [&](const View& view) {
      if (is_number(view)) {
        numbers_in_use_.insert(view.value);
        return;
      }
      const size_t first = leader_of(users_.try_emplace(view.value, own).first->second);
      const size_t second = leader_of(own);
      leaders_[std::max(first, second)] = std::min(first, second);
    };
    if (!is_on_numbers(node)) {
      join(node.output);
      std::ranges::for_each(node.inputs, join);
    }
    nodes_.push_back(std::move(node));
  }

  void move_to(std::vector<Node>& sorted) {
    std::vector<size_t> order(nodes_.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](size_t i) { return is_on_numbers(nodes_[i]) ? 0 : 1 + leader_of(i); });
    for (const size_t i : order) sorted.push_back(std::move(nodes_[i]));
    nodes_.clear();
    leaders_.clear();
    users_.clear();
    numbers_in_use_.clear();
  }

 private:
  bool is_number(const View& view) const {
    const Size count = graph_.values[view.value].layout.count();
    return count.is_constant() && count == 1;
  }

  bool is_on_numbers(const Node& node) const {
    return is_number(node.output) && std::ranges::all_of(node.inputs, [&](const View& one) { return is_number(one); });
  }

  size_t leader_of(size_t node) {
    while (leaders_[node] != node) node = leaders_[node] = leaders_[leaders_[node]];
    return node;
  }

  const BufferGraph& graph_;
  std::vector<Node> nodes_;
  std::vector<size_t> leaders_;                 // for each node, an earlier one of its column, or itself
  std::unordered_map<ValueId, size_t> users_;   // the first node on each larger buffer
  std::unordered_set<ValueId> numbers_in_use_;  // those that a column reads
};

}  // namespace

void sort_into_columns(BufferGraph& graph) {
  std::vector<Node> sorted;
  sorted.reserve(graph.nodes.size());
  Columns columns(graph);
  for (Node& node : graph.nodes) {
    if (!columns.admits(node)) columns.move_to(sorted);
    if (columns.admits(node)) {
      columns.add(std::move(node));
    } else {
      sorted.push_back(std::move(node));
    }
  }
  columns.move_to(sorted);
  graph.nodes = std::move(sorted);
}

}  // namespace legato::cpu
