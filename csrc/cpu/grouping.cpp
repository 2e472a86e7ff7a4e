#include "cpu/grouping.h"

#include <unordered_map>

#include "tensor/totals.h"

namespace legato::cpu {
namespace {

constexpr int kLookBack = 6;          // groups that a node may pass on its way to an earlier one
constexpr size_t kMostOperands = 48;  // distinct views that a loop reads from outside, or writes to again
constexpr size_t kMostToReshape = 64;

template <class Visit>
void for_views(Node& node, const Visit& visit) {
  visit(node.output);
  for (View& input : node.inputs) visit(input);
}

void drop_unit_axes(Node& node) {
  for_views(node, [](View& view) {
    for (int axis = view.rank(); axis-- > 0;) {
      if (view.sizes[axis] != 1) continue;
      view.sizes.erase(axis);
      view.strides.erase(axis);
    }
  });
}

// Puts the axes in the order in which the output lies. False if they are in it already.
bool sort_axes(Node& node) {
  bool has_changed = false;
  const Dims& strides = node.output.strides;
  for (int sorted = 1; sorted < strides.rank(); ++sorted) {
    for (int axis = sorted; axis > 0 && strides[axis - 1].hint() < strides[axis].hint(); --axis) {
      for_views(node, [&](View& view) {
        std::swap(view.sizes[axis - 1], view.sizes[axis]);
        std::swap(view.strides[axis - 1], view.strides[axis]);
      });
      has_changed = true;
    }
  }
  return has_changed;
}

bool reshape(Node& node, const Dims& sizes) {
  bool possible = true;
  for_views(node, [&](View& view) {
    const std::optional<Layout> layout = possible ? reshaped(view, sizes) : std::nullopt;
    possible = layout.has_value();
    if (possible) static_cast<Layout&>(view) = *layout;
  });
  return possible;
}

struct Access {
  View view;
  bool writes;
  bool reduces;
};

// A loop that can still take nodes, with its distinct accesses by buffer.
struct OpenGroup {
  Group nodes;
  std::unordered_multimap<int32_t, Access> accesses;
  size_t operands = 0;

  bool conflicts(const View& view, bool writes) const {
    const auto [begin, end] = accesses.equal_range(view.value);
    return std::any_of(begin, end, [&](const auto& entry) {
      const Access& other = entry.second;
      return other.reduces || ((writes || other.writes) && other.view != view && !are_disjoint(other.view, view));
    });
  }

  bool admits(const Node& node) const {
    return operands < kMostOperands && !conflicts(node.output, true) &&
           std::ranges::none_of(node.inputs, [&](const View& input) { return conflicts(input, false); });
  }

  void note(const View& view, bool writes, bool reduces) {
    const auto [begin, end] = accesses.equal_range(view.value);
    const auto same = std::find_if(begin, end, [&](const auto& entry) { return entry.second.view == view; });
    if (same != end) {
      same->second.writes |= writes;
      return;
    }
    operands += !writes || begin != end ? 1 : 0;
    accesses.emplace(view.value, Access{view, writes, reduces});
  }

  void add(Node node) {
    if (is_loop(node)) {
      for (const View& input : node.inputs) note(input, false, false);
      note(node.output, true, node.op == Op::kReduce);
    }
    nodes.push_back(std::move(node));
  }

  // Adds the node if it fits, after giving it the loop's sizes or the loop its sizes.
  bool take(Node& node) {
    const View& space = nodes.front().output;
    if (!is_loop(nodes.front()) || !are_equal_now(space.count(), node.output.count())) return false;
    if (space.sizes == node.output.sizes) {
      if (!admits(node)) return false;
      add(std::move(node));
      return true;
    }
    if (Node adapted = node; reshape(adapted, space.sizes)) return take(adapted);
    if (nodes.size() > kMostToReshape) return false;
    OpenGroup adapted;
    for (Node member : nodes) {
      if (!reshape(member, node.output.sizes)) return false;
      adapted.add(std::move(member));
    }
    if (!adapted.take(node)) return false;
    *this = std::move(adapted);
    return true;
  }
};

}  // namespace

std::vector<Group> group_nodes(BufferGraph& graph) {
  struct Latest {
    int writer = 0;
    int user = 0;
  };
  std::vector<Latest> latest(graph.buffers.size());  // the last group that writes a buffer, and that touches it
  std::vector<OpenGroup> groups;
  int last_visible_write = 0;
  for (Node& node : graph.nodes) {
    const int32_t output = node.output.value;
    std::vector<int32_t> inputs;
    const bool is_visible = graph.buffers[output].is_input;
    int earliest = std::max(latest[output].user, is_visible ? last_visible_write : 0);
    for (const View& input : node.inputs) {
      if (!input) continue;
      inputs.push_back(input.value);
      earliest = std::max(earliest, latest[input.value].writer);
    }

    const int count = static_cast<int>(groups.size());
    int place = count;
    if (is_loop(node)) {
      drop_unit_axes(node);
      Node reordered = is_elementwise(node.op) && !is_row_major(node.output) ? node : Node{};
      const bool is_reordered = sort_axes(reordered);
      for (int other = count - 1; other >= std::max(earliest, count - kLookBack) && place == count; --other) {
        if (groups[other].take(node) || (is_reordered && groups[other].take(reordered))) place = other;
      }
    }
    if (place == count) groups.emplace_back().add(std::move(node));
    latest[output] = {place, place};
    if (is_visible) last_visible_write = place;
    for (const int32_t input : inputs) latest[input].user = std::max(latest[input].user, place);
  }
  graph.nodes.clear();

  std::vector<Group> result;
  result.reserve(groups.size());
  for (OpenGroup& group : groups) result.push_back(std::move(group.nodes));
  return result;
}

}  // namespace legato::cpu
