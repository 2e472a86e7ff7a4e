#include <numeric>
#include <utility>

#include "tensor/passes.h"
#include "tensor/turn.h"
#include "tensor/uses.h"

namespace legato::tensor {
namespace {

constexpr int64_t kFewestLanes = 16;  // of channels or filters, to fill the widest vector

// In picoseconds, roughly.
constexpr double kCostToTranspose = 700;  // an element
constexpr double kGainOfAnElement = 100;  // that is read or written by a window of several taps
constexpr double kGainOfAProduct = 0.4;

bool is_dense_convolution(const Node& node) {
  return node.op == Op::kConvolution && node.inputs[1].sizes[1].hint() > 1;
}

bool reads_in_place(const Node& window) {
  return window.op == Op::kConvolution && window.inputs[0].sizes[1].hint() <= kMostPlanesInPlace;
}

// Whether it is a window that has a kernel for channels that lie last, and would fill that kernel's vectors.
bool suits(const Node& node) {
  constexpr int64_t kMostTaps = 1024;
  if (!has_trait(node.op, kSlidesWindow)) return false;
  const auto is_other_type = [](const View& input) { return input && input.dtype != DType::kFloat32; };
  const Window& window = node.attributes.window;
  const Dims& sizes = node.output.sizes;
  if (std::ranges::any_of(node.inputs, is_other_type) || window.size[0] * window.size[1] > kMostTaps) return false;
  if (sizes[2].hint() * sizes[3].hint() == 1 || sizes[1].hint() < kFewestLanes) return false;
  const Size groups = node.op == Op::kPool ? sizes[1] : node.inputs[0].sizes[1] / node.inputs[1].sizes[1];
  const bool is_depthwise = are_equal_now(groups, sizes[1]) && are_equal_now(groups, node.inputs[0].sizes[1]);
  return is_depthwise ? sizes[1] >= kFewestLanes : sizes[1] / groups >= kFewestLanes;
}

double gain_of(const Node& window) {
  const auto results = static_cast<double>(window.output.count().hint());
  const double depth = is_dense_convolution(window) ? window.inputs[1].strides[0].hint() : 0;
  const bool is_pointwise = window.attributes.window.size == Window::Pair{1, 1};
  return (is_pointwise ? 0 : kGainOfAnElement * (results + window.inputs[0].count().hint())) +
         kGainOfAProduct * results * depth;
}

// The axis along which its elements are closest, or -1 unless it moves along two.
int fastest_axis(const View& view) {
  int fastest = -1;
  int moving = 0;
  for (int axis = 0; axis < view.rank(); ++axis) {
    const int64_t stride = std::abs(view.strides[axis].hint());
    if (stride == 0 || view.sizes[axis].hint() == 1) continue;
    if (++moving == 1 || stride < std::abs(view.strides[fastest].hint())) fastest = axis;
  }
  return moving > 1 ? fastest : -1;
}

// The elements that loops must transpose.
double count_transposed(const std::vector<Node>& nodes) {
  double count = 0;
  for (const Node& node : nodes) {
    if (!is_elementwise(node.op)) continue;
    const int own = fastest_axis(node.output);
    for (const View& input : node.inputs) {
      const int other = fastest_axis(input);
      if (other >= 0 && own >= 0 && other != own && input.strides[own].hint() != 0) count += node.output.count().hint();
    }
  }
  return count;
}

// Chooses the values to turn: the operands of suitable windows, and what loops compute from those or into them. A
// value and the writes to it are one *family*, since they share their memory.
class Turns {
 public:
  explicit Turns(const Graph& graph) : graph_(graph), roots_(graph.values.size()), families_(graph.values.size()) {
    std::iota(roots_.begin(), roots_.end(), 0);
    for (const Node& node : graph.nodes) {
      if (node.base != kNoValue) roots_[node.output.value] = roots_[node.base];
      note(node, node.output);
      for (const View& input : node.inputs) note(node, input);
    }
    for (const Graph::Result& result : graph.results) families_[roots_[result.value]].is_open = false;
    for (const Node& node : graph.nodes) {
      if (!suits(node)) continue;
      for (const View* images : {&node.output, node.inputs.data()}) {
        if (images == &node.output || !reads_in_place(node))
          offer(*images, images->sizes[0], images->sizes[2] * images->sizes[3]);
      }
    }
    while (!waiting_.empty()) {
      const Family& family = *waiting_.back();
      waiting_.pop_back();
      for (const auto& [node, view] : family.accesses) {
        if (is_loop(*node)) spread(*family.turn, *view, *node);
      }
    }
  }

  void apply(View& view) const {
    if (!view) return;
    if (const std::optional<Turn>& turn = families_[roots_[view.value]].turn) view = *turn->of(view);
  }

 private:
  struct Family {
    std::vector<std::pair<const Node*, const View*>> accesses;
    bool is_open = true;  // it may be turned, and that has not been tried
    std::optional<Turn> turn;
  };

  void note(const Node& node, const View& view) {
    if (!view) return;
    Family& family = families_[roots_[view.value]];
    family.accesses.emplace_back(&node, &view);
    const bool is_image = &view == &node.output || &view == node.inputs.data();
    const bool is_factor = node.op == Op::kMatmul && view.dtype == DType::kFloat32 &&
                           (&view == node.inputs.data() || &view == &node.inputs[1]);
    family.is_open &= is_loop(node) || is_factor || (is_image && suits(node));
  }

  void offer(const View& view, Size images, Size pixels) {
    const Value& root = graph_.values[roots_[view.value]];
    Family& family = families_[roots_[view.value]];
    if (root.origin != Value::Origin::kNode && root.origin != Value::Origin::kUndefined) return;
    if (!std::exchange(family.is_open, false) || !can_be_allocated(root.layout)) return;
    const Size count = root.layout.count();
    if (pixels.hint() == 1 || count.hint() % (images * pixels).hint() != 0 || count % (images * pixels) != 0) return;
    const Turn turn{count / (images * pixels), pixels};
    const auto can_follow = [&](const auto& access) { return turn.of(*access.second).has_value(); };
    if (turn.channels.hint() == 1 || !std::ranges::all_of(family.accesses, can_follow)) return;
    family.turn = turn;
    waiting_.push_back(&family);
  }

  // To those operands of a loop that go through their pixels as `leader` does, and through channels when it does.
  void spread(const Turn& turn, const View& leader, const Node& loop) {
    const auto follow = [&](const View& view) {
      unsigned parts = 0;
      for (int axis = 0; axis < view.rank(); ++axis) {
        const Turn::Part part = turn.part_of(leader, axis);
        const int64_t stride = view.strides[axis].hint();
        if (part == Turn::Part::kPixels && stride != leader.strides[axis].hint()) return;
        if (stride != 0) parts |= 1U << static_cast<int>(part);
      }
      const auto has = [&](Turn::Part part) { return (parts >> static_cast<int>(part) & 1U) != 0; };
      if (!has(Turn::Part::kPixels) || !has(Turn::Part::kChannels)) return;
      offer(view, graph_.values[leader.value].layout.count() / (turn.channels * turn.pixels), turn.pixels);
    };
    follow(loop.output);
    for (const View& input : loop.inputs) follow(input);
  }

  const Graph& graph_;
  std::vector<ValueId> roots_;    // for each value, the first of its family
  std::vector<Family> families_;  // by that
  std::vector<const Family*> waiting_;
};

// Adds a window to `nodes`, between copies of those images that still lie otherwise.
void add_turned(Graph& graph, std::vector<Node>& nodes, Node window) {
  const auto temporary_like = [&](const View& images) {
    const Layout layout = with_channels_last(images, images.sizes[1]);
    return View{layout, graph.add_value({.layout = layout})};
  };
  View& x = window.inputs[0];
  if (!reads_in_place(window) && x.strides[1] != 1)
    x = nodes.emplace_back(Node{Op::kCopy, temporary_like(x), {x}}).output;
  window.attributes.channels_last = true;
  const Layout wanted = with_channels_last(window.output, window.output.sizes[1]);
  if (same_strides<Size>(window.output, wanted)) {
    window.output.strides = wanted.strides;
    return nodes.push_back(std::move(window));
  }
  const View result = std::exchange(window.output, temporary_like(window.output));
  Node copy{Op::kCopy, result, {window.output}, {}, std::exchange(window.base, kNoValue)};
  nodes.push_back(std::move(window));
  nodes.push_back(std::move(copy));
}

}  // namespace

void turn_channels_last(Graph& graph, const PassOptions& options) {
  if (std::ranges::none_of(graph.nodes, suits)) return;
  remove_dead_nodes(graph, options);
  const Turns turns(graph);
  const size_t values = graph.values.size();
  std::vector<Node> nodes;
  nodes.reserve(graph.nodes.size() + 8);
  double gain = 0;
  for (Node node : graph.nodes) {
    turns.apply(node.output);
    for (View& input : node.inputs) turns.apply(input);
    if (suits(node)) {
      gain += gain_of(node);
      add_turned(graph, nodes, std::move(node));
    } else {
      nodes.push_back(std::move(node));
    }
  }
  if (gain > kCostToTranspose * (count_transposed(nodes) - count_transposed(graph.nodes))) {
    graph.nodes = std::move(nodes);
  } else {
    graph.values.resize(values);
  }
}

}  // namespace legato::tensor
