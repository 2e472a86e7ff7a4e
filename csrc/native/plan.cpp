#include "native/plan.h"

#include <ranges>
#include <set>

#include "native/arena_planner.h"
#include "native/fusion.h"
#include "native/simplify.h"
#include "native/threads.h"

namespace legato::native {
namespace {

constexpr size_t kListedNodes = 400;

// Roughly: it only decides whether to think of threads and of the GIL.
int64_t work_of(const Node& node) {
  const int64_t count = node.output.count();
  switch (node.kind) {
    case Kind::kMatmul:
      return std::max(count * node.inputs[0].sizes.back(), node.inputs[1].count() * 4);
    case Kind::kConvolution:
      return count * (8 + node.inputs[1].count() / node.inputs[1].sizes[0]);
    case Kind::kAttention:
      return count * node.inputs[1].sizes[2] * 2;
    default:
      return 20 * std::max(count, node.kind == Kind::kArgReduce ? node.inputs[0].count() : 0);
  }
}

// What it costs the framework to run the nodes one by one, in passes over one element.
int64_t cost_in_eager(const NodeGraph& graph) {
  constexpr int64_t kCostOfACall = 2000;
  int64_t cost = 0;
  for (const Node& node : graph.nodes) {
    if (!is_plain_copy(node)) cost += kCostOfACall + (is_loop(node) ? node.output.count() : work_of(node) / 8);
  }
  return cost;
}

// To save an element of a large input costs about as much as three passes in place do.
bool is_overhead_dominant(int64_t overhead, int64_t eager_cost) {
  constexpr int64_t kFitsTheCache = 32 << 10;
  return overhead >= kFitsTheCache && eager_cost < 4 * overhead;
}

// Whether it may take some milliseconds.
bool is_long(const NodeGraph& graph) {
  constexpr int64_t kLongWork = 20'000'000;
  int64_t work = 0;
  for (const Node& node : graph.nodes) work += is_loop(node) ? node.output.count() : work_of(node);
  return work > kLongWork;
}

// A dry run counts as a read, since the later step relies on what it found.
size_t find_first_update(const NodeGraph& graph, const std::vector<Group>& steps, int64_t most_elements) {
  const auto is_small_input = [&](const View& view) {
    return view && graph.buffers[view.buffer].is_input && view.count() <= most_elements;
  };
  std::set<std::pair<int32_t, int64_t>> written;  // buffers and offsets
  size_t first = steps.size();
  for (size_t i = steps.size(); i-- > 0;) {
    for (const Node& node : steps[i] | std::views::reverse) {
      if (is_small_input(node.output)) written.emplace(node.output.buffer, node.output.offset);
      for (const View& input : node.inputs) {
        if (is_small_input(input) && written.contains({input.buffer, input.offset})) first = i;
      }
    }
  }
  return first;
}

std::string list_steps(const NodeGraph& graph, const Schedule& schedule) {
  std::string text;
  size_t count = 0;
  for (size_t i = 0; i < schedule.steps.size(); ++i) {
    const Group& group = schedule.steps[i];
    const char* const kind = schedule.is_dry_run[i] ? "dry  | " : is_loop(group.front()) ? "loop | " : "call | ";
    for (const Node& node : group) {
      if (++count <= kListedNodes) text += (&node == group.data() ? kind : "     | ") + print(graph, node) + "\n";
    }
  }
  return count > kListedNodes ? text + "and " + std::to_string(count - kListedNodes) + " more\n" : text;
}

}  // namespace

Plan::Plan(NodeGraph graph, const Kernels& kernels, PlanOptions options)
    : constants_(graph.constants), is_long_(is_long(graph)) {
  keep_channels_first(graph);
  forward_copies(graph);
  merge_repeated_nodes(graph);
  remove_dead_nodes(graph, options.float_errors);
  options.poll();
  fuse_attention(graph);
  fuse_epilogues(graph, !options.float_errors);  // an activation may hide an infinite product
  const int64_t eager_cost = cost_in_eager(graph);
  if (options.float_errors) flag_nans_in_sums(graph);
  Schedule schedule =
      make_schedule(graph, group_nodes(graph), {options.float_errors, options.undoable, options.most_held_bytes});
  options.poll();
  first_atomic_step_ = find_first_update(graph, schedule.steps, options.most_atomic_elements);
  overhead_dominates_ = is_overhead_dominant(schedule.overhead, eager_cost);
  if (options.listed) listing_ = list_steps(graph, schedule);
  commit_ = schedule.commit;
  undos_ = std::move(schedule.undos);
  add_steps(graph, schedule, kernels);
  uses_scratch_ |= work_ >= 2 * kWorkPerThread;  // a loop does where threads share it
  options.poll();
  place_buffers(graph);
  if (arena_bytes_ > kMostArenaBytes) throw Unsupported("its temporaries would pass the limit on the arena");
}

int64_t Plan::bytes() const {
  int64_t total =
      bytes_of(steps_) + bytes_of(undos_) + bytes_of(ends_of_use_) + bytes_of(constants_) + std::ssize(listing_);
  for (const Step& step : steps_) {
    const Loop* loop = std::get_if<Loop>(&step);
    total += loop == nullptr
                 ? bytes_of(std::get<KernelCall>(step).node.inputs)
                 : bytes_of(loop->operands) + bytes_of(loop->totals) + bytes_of(loop->loads) +
                       bytes_of(loop->instructions) + bytes_of(loop->stores) + bytes_of(loop->masked_stores);
  }
  return total;
}

void Plan::add_steps(const NodeGraph& graph, Schedule& schedule, const Kernels& kernels) {
  std::vector<Group>& groups = schedule.steps;
  std::vector<size_t> last_reader(graph.buffers.size());
  for (size_t i = 0; i < groups.size(); ++i) {
    for (const Node& node : groups[i]) {
      for (const View& input : node.inputs) {
        if (input) last_reader[input.buffer] = i;
      }
    }
  }
  for (const Undo& undo : undos_) {
    last_reader[undo.saved.buffer] = groups.size();
    if (undo.mask) last_reader[undo.mask.buffer] = groups.size();
  }

  steps_.reserve(groups.size());
  for (size_t i = 0; i < groups.size(); ++i) {
    Node& first = groups[i].front();
    if (is_loop(first)) {
      Loop loop = compile_loop(groups[i], kernels, [&](int32_t buffer) {
        const bool is_needed = graph.buffers[buffer].home != Buffer::Home::kTemporary || last_reader[buffer] > i;
        return is_needed && !schedule.is_dry_run[i];
      });
      work_ += loop.work;
      steps_.emplace_back(std::move(loop));
    } else {
      work_ += work_of(first);
      uses_scratch_ = true;
      convolves_ |= first.kind == Kind::kConvolution;
      const NodeKernel kernel =
          kernels.node(first.kind, first.inputs.empty() ? first.output.dtype : first.inputs[0].dtype);
      steps_.emplace_back(KernelCall{kernel, std::move(first)});
    }
  }
}

// Gives each temporary a range of the arena from its first step to its last, and makes all steps refer to bases.
void Plan::place_buffers(const NodeGraph& graph) {
  constexpr int64_t kUnplaced = -1;
  std::vector<size_t> last_step(graph.buffers.size());
  for (size_t i = 0; i < steps_.size(); ++i) {
    for_buffers(steps_[i], [&](int32_t buffer, int64_t, int64_t) { last_step[buffer] = i; });
  }
  for (const Undo& undo : undos_) {
    last_step[undo.saved.buffer] = steps_.size();
    if (undo.mask) last_step[undo.mask.buffer] = steps_.size();
  }

  ArenaPlanner arena;
  std::vector<int64_t> places(graph.buffers.size(), kUnplaced);
  std::vector<int32_t> used;
  const auto relocate = [&](int32_t& index, int64_t& offset, int64_t unit) {
    const Buffer& buffer = graph.buffers[index];
    if (buffer.home == Buffer::Home::kArgument) {
      index = kOwnBases + buffer.index;
    } else if (buffer.home == Buffer::Home::kConstant) {
      offset += buffer.index * int64_t{sizeof(uint64_t)} / unit;
      index = kConstantBase;
    } else {
      if (places[index] == kUnplaced) places[index] = arena.take(buffer.bytes);
      used.push_back(index);
      offset += places[index] / unit;
      index = kArenaBase;
    }
  };
  ends_of_use_.resize(kOwnBases + graph.arguments);
  for (size_t i = 0; i < steps_.size(); ++i) {
    used.clear();
    for_buffers(steps_[i], [&](int32_t& index, int64_t& offset, int64_t unit) {
      relocate(index, offset, unit);
      ends_of_use_[index] = i + 1;
    });
    for (const int32_t buffer : used) {
      if (last_step[buffer] != i) continue;
      arena.give_back(places[buffer], graph.buffers[buffer].bytes);
      last_step[buffer] = steps_.size();  // the step may name it again
    }
  }
  for (Undo& undo : undos_) {
    for (View* view : {&undo.written, &undo.saved, &undo.mask}) {
      if (*view) relocate(view->buffer, view->offset, size_of(view->dtype));
    }
  }

  temporary_bytes_ = arena_bytes_ = arena.size();
  for (const Step& step : steps_) {
    const Loop* loop = std::get_if<Loop>(&step);
    if (loop != nullptr) arena_bytes_ = std::max(arena_bytes_, temporary_bytes_ + loop->memory_bytes());
  }
}

}  // namespace legato::native
