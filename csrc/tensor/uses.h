// Who defines and who reads each value, for the passes.
#pragma once

#include "tensor/graph.h"

namespace legato::tensor {

// It describes the graph as it was when this was made. Nodes are named by their place.
class Uses {
 public:
  explicit Uses(const Graph& graph) : graph_(graph), values_(graph.values.size()) {
    for (size_t i = 0; i < graph.nodes.size(); ++i) {
      const Node& node = graph.nodes[i];
      for (const View& input : node.inputs) {
        if (!input) continue;
        ++values_[input.value].readers;
        values_[input.value].last_reader = i;
      }
      Facts& own = values_[node.output.value];
      own.definition = i;
      own.is_fresh = node.base == kNoValue;
      if (node.base == kNoValue) continue;
      own.is_in_input = is_in_input(node.base);
      values_[node.base].is_overwritten = true;
    }
    for (const Graph::Result& result : graph.results) values_[result.value].is_result = true;
  }

  size_t definition(const View& view) const { return values_[view.value].definition; }
  size_t last_reader(const View& view) const { return values_[view.value].last_reader; }

  // Whether it is an input, or what writes have made of one. Other threads can see such memory.
  bool is_in_input(ValueId value) const {
    return graph_.values[value].origin == Value::Origin::kInput || values_[value].is_in_input;
  }

  // No node writes to it. To read any other value later than before could cost a copy of it.
  bool is_final(const View& view) const { return !view || !values_[view.value].is_overwritten; }
  bool are_final(const std::vector<View>& views) const {
    return std::ranges::all_of(views, [&](const View& view) { return is_final(view); });
  }

  // One node computes all of it, and it is only read, inside the graph.
  bool is_temporary(const View& view) const {
    const Facts& facts = values_[view.value];
    return facts.is_fresh && !facts.is_overwritten && !facts.is_result;
  }
  // It is a temporary that only carries a value from one node to one other.
  bool is_link(const View& view) const { return is_temporary(view) && values_[view.value].readers == 1; }

 private:
  struct Facts {
    size_t definition = 0;
    size_t last_reader = 0;
    int readers = 0;
    bool is_fresh = false;
    bool is_in_input = false;
    bool is_overwritten = false;
    bool is_result = false;
  };

  const Graph& graph_;
  std::vector<Facts> values_;
};

inline void erase_nodes(Graph& graph, const std::vector<bool>& erased) {
  size_t kept = 0;
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    if (erased[i]) continue;
    if (kept != i) graph.nodes[kept] = std::move(graph.nodes[i]);
    ++kept;
  }
  graph.nodes.resize(kept);
}

}  // namespace legato::tensor
