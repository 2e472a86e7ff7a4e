#include "cpu/plan.h"

#include <ranges>
#include <set>

#include "cpu/arena_planner.h"
#include "cpu/columns.h"
#include "cpu/threads.h"

namespace legato::cpu {
namespace {

constexpr size_t kListedNodes = 400;

// It is rough, since it only decides whether to think of threads and of the GIL.
template <class AnyNode>
Size work_of(const AnyNode& node) {
  const Size count = node.output.count();
  switch (node.op) {
    case Op::kMatmul:
      return larger_now(count * node.inputs[0].sizes.back(), node.inputs[1].count() * 4);
    case Op::kGroupedMatmul:
    case Op::kQuantizedMatmul:
    case Op::kNibbleMatmul:
      return (count + 2 * node.output.sizes.back()) * node.inputs[0].sizes.back();
    case Op::kPut:
      return 20 * node.inputs[0].count();
    case Op::kPositions:
      return 4 * node.inputs[0].count();
    case Op::kArgSort:
      return 100 * node.inputs[0].count();
    case Op::kConvolution:
      return count * (8 + node.inputs[1].count() / node.inputs[1].sizes[0]);
    case Op::kFilterGradient:
      return node.inputs[1].count() * (8 + count / node.output.sizes[0]);
    case Op::kAttentionGradient:
      return node.inputs[0].count() * node.inputs[1].sizes[2] * 5;
    case Op::kAttention:
      return count * node.inputs[1].sizes[2] * 2;
    default:
      return 20 * (node.op == Op::kArgReduce ? node.inputs[0].count() : count);
  }
}

// It compares passes over one element. To save an element of a large input costs about as much as three passes in
// place do, and the framework would make one pass for each node.
bool is_overhead_dominant(const Schedule& schedule) {
  constexpr int64_t kFitsTheCache = 32 << 10;
  constexpr int64_t kCostOfACall = 2000;
  if (schedule.overhead < kFitsTheCache) return false;
  Size eager_cost;
  for (size_t i = 0; i < schedule.steps.size(); ++i) {
    for (const Node& node : schedule.steps[i]) {
      if (schedule.is_dry_run[i] || is_plain_copy(node)) continue;
      eager_cost += kCostOfACall + (is_loop(node) ? node.output.count() : work_of(node) / 8);
    }
  }
  return eager_cost < 4 * schedule.overhead;
}

// A dry run counts as a read, since the later step relies on what it found. An offset that varies may meet any other.
size_t find_first_update(const BufferGraph& graph, const std::vector<Group>& steps, int64_t most_elements) {
  if (most_elements == 0) return steps.size();
  std::set<std::pair<ValueId, int64_t>> written;  // buffers and constant offsets
  std::vector<bool> is_written(graph.buffers.size());
  std::vector<bool> is_written_anywhere(graph.buffers.size());
  size_t first = steps.size();
  for (size_t i = steps.size(); i-- > 0;) {
    for (const Node& node : steps[i] | std::views::reverse) {
      const View& output = node.output;
      const Size stored = node.op == Op::kPut ? node.inputs[0].count() : output.count();
      if (graph.buffers[output.value].is_input && stored <= most_elements) {
        written.emplace(output.value, output.offset.identity());
        is_written[output.value] = true;
        if (!output.offset.is_constant()) is_written_anywhere[output.value] = true;
      }
      if (node.op == Op::kPut && node.attributes.combiner == Op::kAdd && is_written[output.value]) first = i;
      for (const View& input : node.inputs) {
        if (!input || !is_written[input.value]) continue;
        const bool may_meet = is_written_anywhere[input.value] || !input.offset.is_constant() ||
                              written.contains({input.value, input.offset.identity()});
        if (may_meet && (node.op == Op::kGather ? output : input).count() <= most_elements) first = i;
      }
    }
  }
  return first;
}

std::string list_steps(const Graph& graph, const Schedule& schedule) {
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

bool has_constant_sizes(const Node& node) {
  const auto is_fixed = [](const View& view) { return view.offset.is_constant() && is_constant(view); };
  return is_fixed(node.output) && std::ranges::all_of(node.inputs, is_fixed);
}

}  // namespace

std::vector<FixedNode> fix(const Group& nodes, const Bindings& bindings) {
  std::vector<FixedNode> fixed;
  fixed.reserve(nodes.size());
  for (const Node& node : nodes) fixed.push_back(fix(node, bindings));
  return fixed;
}

bool is_large_product(const Node& node, bool float_errors) {
  constexpr int64_t kFewestElements = 4096;
  if (node.op == Op::kMatmul) return !float_errors && node.output.count().hint() >= kFewestElements;
  return node.op == Op::kConvolution || node.op == Op::kQuantizedMatmul || node.op == Op::kNibbleMatmul ||
         node.op == Op::kGroupedMatmul;
}

int64_t Step::bytes() const {
  const Loop* loop = std::get_if<Loop>(&code);
  if (loop == nullptr) return bytes_of(std::get<KernelCall>(code).node.inputs);
  return bytes_of(loop->operands) + bytes_of(loop->totals) + bytes_of(loop->loads) + bytes_of(loop->instructions) +
         bytes_of(loop->stores) + bytes_of(loop->masked_stores);
}

Plan::Plan(Graph graph, const Bindings& hints, const Kernels& kernels, const PlanOptions& options) : kernels_(kernels) {
  BufferGraph buffers = assign_buffers(std::move(graph));
  if (options.has_lists) sort_into_columns(buffers);
  if (!options.has_lists) growths_ = find_growths(buffers);
  Schedule schedule =
      make_schedule(buffers, group_nodes(buffers), {options.float_errors, options.undoable, options.most_held_bytes});
  options.poll();
  first_atomic_step_ = options.has_lists ? 0 : find_first_update(buffers, schedule.steps, options.most_atomic_elements);
  overhead_dominates_ = is_overhead_dominant(schedule);
  listing_ = list_steps(buffers, schedule);
  commit_ = schedule.commit;
  undos_ = std::move(schedule.undos);
  find_last_readers(buffers, schedule.steps);
  steps_.reserve(schedule.steps.size());
  for (size_t i = 0; i < schedule.steps.size(); ++i) {
    Group nodes = std::move(schedule.steps[i]);
    has_large_product_ |= is_large_product(nodes.front(), options.float_errors);
    steps_.push_back(compile_step(i, fix(nodes, hints), schedule.is_dry_run[i]));
    if (!std::ranges::all_of(nodes, has_constant_sizes))
      varying_steps_.push_back({i, std::move(nodes), schedule.is_dry_run[i]});
  }
  options.poll();
  find_stages(buffers);
  place_buffers(buffers);
  constants_ = std::move(buffers.constants);
  for (const Value& value : buffers.values) {
    if (value.origin == Value::Origin::kSize) sizes_.emplace_back(buffers.sizes[value.index], value.layout.dtype);
  }
  if (varying_steps_.empty() && undos_.empty()) places_ = std::vector<Place>();
}

int64_t Plan::bytes() const {
  int64_t total = bytes_of(steps_) + bytes_of(places_) + bytes_of(undos_) + bytes_of(ends_of_use_) +
                  bytes_of(companions_) + bytes_of(constants_) + std::ssize(listing_);
  for (const Step& step : steps_) total += step.bytes();
  for (const VaryingStep& step : varying_steps_) {
    for (const Node& node : step.nodes) total += int64_t{sizeof node} + bytes_of(node.inputs);
  }
  return total;
}

void Plan::find_last_readers(const BufferGraph& graph, const std::vector<Group>& groups) {
  places_.resize(graph.buffers.size());
  for (size_t i = 0; i < groups.size(); ++i) {
    for (const Node& node : groups[i]) {
      for (const View& input : node.inputs) {
        if (input) places_[input.value].kept_until = i;
      }
    }
  }
  for (size_t i = 0; i < places_.size(); ++i) {
    if (graph.buffers[i].home != Buffer::Home::kTemporary) places_[i].kept_until = groups.size();
  }
  for (const Undo& undo : undos_) {
    places_[undo.saved.value].kept_until = groups.size();
    if (undo.chosen) places_[undo.chosen.value].kept_until = groups.size();
  }
}

// The step still names buffers, not bases. Which of them it touches is the same for all sizes, since grouping has
// asked of any two views of a buffer that it writes whether they are equal.
Step Plan::compile_step(size_t index, std::vector<FixedNode> nodes, bool is_dry_run) const {
  if (!is_loop(nodes.front())) {
    FixedNode& node = nodes.front();
    const NodeKernel kernel = kernels_.node(node.op, node.inputs.empty() ? node.output.dtype : node.inputs[0].dtype);
    const int64_t work = work_of(node).hint();
    return {KernelCall{kernel, std::move(node)}, work};
  }
  Loop loop =
      compile_loop(nodes, kernels_, [&](int32_t buffer) { return !is_dry_run && places_[buffer].kept_until > index; });
  const int64_t work = loop.work;
  return {std::move(loop), work};
}

void Plan::relocate(int32_t& buffer, int64_t& offset, int64_t unit) const {
  offset += places_[buffer].offset / unit;
  buffer = places_[buffer].base;
}

// The steps still name buffers. A kernel that writes to an input, or that excludes others, stays alone.
void Plan::find_stages(const BufferGraph& graph) {
  companions_.resize(steps_.size());
  const auto kernel_at = [&](size_t index) -> const FixedNode* {
    const auto* call = std::get_if<KernelCall>(&steps_[index].code);
    const bool may_join =
        call != nullptr && index < first_atomic_step_ && !graph.buffers[call->node.output.buffer].is_input;
    return may_join ? &call->node : nullptr;
  };
  const auto touches = [](const FixedNode& node, const FixedView& written) {
    return node.output.buffer == written.buffer ||
           std::ranges::count(node.inputs, written.buffer, &FixedView::buffer) > 0;
  };
  for (size_t first = 0, next = 1; next < steps_.size(); ++next) {
    const FixedNode* const node = kernel_at(next);
    bool joins = node != nullptr && kernel_at(first) != nullptr && next - first < kMostInAStage;
    for (size_t i = first; joins && i < next; ++i)
      joins = !touches(*node, kernel_at(i)->output) && !touches(*kernel_at(i), node->output);
    if (!joins) first = next;
    for (size_t i = first; i < next; ++i) ++companions_[i];
  }
}

// Gives each temporary a range of the arena from its first step to the end of its last one's stage, and makes all steps
// refer to bases.
void Plan::place_buffers(const BufferGraph& graph) {
  std::vector<size_t> last_step(graph.buffers.size());
  for (size_t i = 0; i < steps_.size(); ++i) {
    Step::for_buffers(steps_[i], [&](int32_t buffer, int64_t, int64_t) { last_step[buffer] = i; });
  }
  for (const Undo& undo : undos_) {
    last_step[undo.saved.value] = steps_.size();
    if (undo.chosen) last_step[undo.chosen.value] = steps_.size();
  }

  const int32_t first_varying = kOwnBases + graph.arguments;
  ends_of_use_.resize(first_varying);
  ArenaPlanner arena;
  const auto take = [&](int32_t index) {
    Place& place = places_[index];
    const Buffer& buffer = graph.buffers[index];
    if (buffer.home == Buffer::Home::kArgument) {
      place.base = kOwnBases + buffer.index;
    } else if (buffer.home != Buffer::Home::kTemporary) {
      place.base = buffer.home == Buffer::Home::kConstant ? kConstantBase : kSizeBase;
      place.offset = buffer.index * int64_t{sizeof(uint64_t)};
    } else if (const Size bytes = graph.bytes_of(index); bytes.is_constant()) {
      place.base = kArenaBase;
      place.offset = arena.take(bytes.hint());
    } else {
      place.base = bases();
      ends_of_use_.emplace_back();
      varying_bytes_.push_back(bytes);
      arena_events_.push_back({place.base - first_varying, true});
    }
  };
  std::vector<int32_t> ending;
  for (size_t i = 0; i < steps_.size(); ++i) {
    Step::for_buffers(steps_[i], [&](int32_t& buffer, int64_t& offset, int64_t unit) {
      if (places_[buffer].base < 0) take(buffer);
      if (last_step[buffer] == i) {
        ending.push_back(buffer);
        last_step[buffer] = steps_.size();  // the step may name it again
      }
      relocate(buffer, offset, unit);
      ends_of_use_[buffer] = i + 1;
    });
    if (companions_[i] > 0) continue;
    for (const int32_t buffer : ending) {
      const Place& place = places_[buffer];
      if (place.base == kArenaBase) arena.give_back(place.offset, graph.bytes_of(buffer).hint());
      if (place.base >= first_varying) arena_events_.push_back({place.base - first_varying, false});
    }
    ending.clear();
  }
  constant_bytes_ = arena.size();
}

}  // namespace legato::cpu
