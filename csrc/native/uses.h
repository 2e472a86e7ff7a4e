// Who reads and writes each buffer, for the passes that rewrite a graph.
#pragma once

#include "native/node_graph.h"

namespace legato::native {

// A count of the graph's nodes as they were when it was made. Nodes are named by their place.
class Uses {
 public:
  explicit Uses(const NodeGraph& graph) : graph_(graph), buffers_(graph.buffers.size()) {
    for (size_t i = 0; i < graph.nodes.size(); ++i) {
      for (const View& input : graph.nodes[i].inputs) {
        if (!input) continue;
        ++buffers_[input.buffer].readers;
        buffers_[input.buffer].last_reader = i;
      }
      ++buffers_[graph.nodes[i].output.buffer].writers;
      buffers_[graph.nodes[i].output.buffer].last_writer = i;
    }
  }

  size_t last_reader(const View& view) const { return buffers_[view.buffer].last_reader; }
  size_t last_writer(const View& view) const { return buffers_[view.buffer].last_writer; }

  // Nothing writes to its buffer from that node on.
  bool is_final_after(const View& view, size_t node) const {
    return !view || buffers_[view.buffer].writers == 0 || last_writer(view) < node;
  }
  bool are_final_after(const std::vector<View>& views, size_t node) const {
    return std::ranges::all_of(views, [&](const View& view) { return is_final_after(view, node); });
  }

  bool is_temporary(const View& view) const { return graph_.buffers[view.buffer].home == Buffer::Home::kTemporary; }
  bool is_written_once(const View& view) const { return buffers_[view.buffer].writers == 1; }
  bool covers_buffer(const View& view) const {
    return view.offset == 0 && view.count() * size_of(view.dtype) == graph_.buffers[view.buffer].bytes;
  }
  // Its buffer only carries a value from one node to one other.
  bool is_link(const View& view) const {
    return is_temporary(view) && is_written_once(view) && buffers_[view.buffer].readers == 1;
  }

 private:
  struct Counts {
    int readers = 0;
    int writers = 0;
    size_t last_reader = 0;
    size_t last_writer = 0;
  };

  const NodeGraph& graph_;
  std::vector<Counts> buffers_;
};

inline void erase_nodes(NodeGraph& graph, const std::vector<bool>& erased) {
  size_t kept = 0;
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    if (erased[i]) continue;
    if (kept != i) graph.nodes[kept] = std::move(graph.nodes[i]);
    ++kept;
  }
  graph.nodes.resize(kept);
}

}  // namespace legato::native
