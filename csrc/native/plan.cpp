#include "native/plan.h"

#include <chrono>

#include "native/arena_planner.h"
#include "native/float_flags.h"
#include "native/fusion.h"
#include "native/limits.h"
#include "native/simplify.h"

namespace legato::native {
namespace {

constexpr int32_t kArenaBase = 0;
constexpr int32_t kConstantBase = 1;
constexpr size_t kListedNodes = 400;

thread_local AlignedMemory spare_arena;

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

// A backup of a large input costs about as much as three passes in place do.
bool are_backups_dominant(const Program& program) {
  constexpr int64_t kFitsTheCache = 32 << 10;
  constexpr int64_t kCostOfACall = 2000;  // of the framework, in elements
  int64_t saved = 0;
  for (const Backup& backup : program.backups) saved += backup.copy.count();
  if (saved < kFitsTheCache) return false;
  int64_t computed = 0;
  for (const Node& node : program.nodes) {
    if (!is_plain_copy(node)) computed += kCostOfACall + (is_loop(node) ? node.output.count() : work_of(node) / 8);
  }
  return computed < 4 * saved;
}

// Whether it may take some milliseconds.
bool is_long(const Program& program) {
  constexpr int64_t kLongWork = 20'000'000;
  int64_t work = 0;
  for (const Node& node : program.nodes) work += is_loop(node) ? node.output.count() : work_of(node);
  return work > kLongWork;
}

std::string list_groups(const Program& program, const std::vector<Group>& groups) {
  std::string text;
  size_t count = 0;
  for (const Group& group : groups) {
    for (const Node& node : group) {
      if (++count > kListedNodes) continue;
      text += (&node != group.data() ? "     | " : is_loop(node) ? "loop | " : "call | ") + print(program, node) + "\n";
    }
  }
  return count > kListedNodes ? text + "and " + std::to_string(count - kListedNodes) + " more\n" : text;
}

}  // namespace

template <class Visit>
void Plan::for_buffers(Step& step, const Visit& visit) {
  if (Loop* loop = std::get_if<Loop>(&step)) {
    for (Loop::Operand& operand : loop->operands) visit(operand.buffer, operand.offset, 1);
    return;
  }
  Node& node = std::get<KernelCall>(step).node;
  visit(node.output.buffer, node.output.offset, size_of(node.output.dtype));
  for (View& input : node.inputs) {
    if (input) visit(input.buffer, input.offset, size_of(input.dtype));
  }
}

Plan::Plan(Program program, const Kernels& kernels, PlanOptions options)
    : constants_(program.constants), is_long_(is_long(program)) {
  // Kernels that allocate scratch memory can run out of it, so only programs of loops cannot fail at all.
  is_undoable_ =
      options.float_errors || options.undoable || is_long_ ||
      std::ranges::any_of(program.nodes, [](const Node& node) { return may_give_up(node) || !is_loop(node); });
  if (!is_undoable_) program.backups.clear();
  keep_channels_first(program);
  forward_copies(program);
  merge_repeated_nodes(program);
  remove_dead_nodes(program, options.float_errors);
  fuse_attention(program);
  fuse_epilogues(program, !options.float_errors);  // an activation may hide an infinite product
  backups_dominate_ = are_backups_dominant(program);
  if (options.float_errors) flag_nans_in_sums(program);
  std::vector<Group> groups = group_nodes(program);
  if (options.listed) listing_ = list_groups(program, groups);
  add_steps(program, groups, kernels);
  place_buffers(program);
  if (arena_bytes_ > kMostArenaBytes) throw Unsupported("its temporaries would pass the limit on the arena");
}

int64_t Plan::bytes() const {
  int64_t total = bytes_of(steps_) + bytes_of(undos_) + bytes_of(constants_) + std::ssize(listing_);
  const auto add = [&](const Step& step) {
    const Loop* loop = std::get_if<Loop>(&step);
    total += loop == nullptr ? bytes_of(std::get<KernelCall>(step).node.inputs)
                             : bytes_of(loop->operands) + bytes_of(loop->totals) + bytes_of(loop->loads) +
                                   bytes_of(loop->instructions) + bytes_of(loop->stores);
  };
  std::ranges::for_each(steps_, add);
  std::ranges::for_each(undos_, add, &Undo::step);
  return total;
}

void Plan::add_steps(const Program& program, std::vector<Group>& groups, const Kernels& kernels) {
  std::vector<size_t> last_reader(program.buffers.size());
  std::vector<size_t> last_writer(program.buffers.size());
  for (size_t i = 0; i < groups.size(); ++i) {
    for (const Node& node : groups[i]) {
      last_writer[node.output.buffer] = i;
      for (const View& input : node.inputs) {
        if (input) last_reader[input.buffer] = i;
      }
    }
  }
  for (const auto& [original, copy] : program.backups) {
    last_reader[copy.buffer] = groups.size();
    undos_.push_back({last_writer[copy.buffer], compile_loop({{Kind::kMap, Op::kCopy, original, {copy}}}, kernels,
                                                             [](int32_t) { return true; })});
  }

  steps_.reserve(groups.size());
  for (size_t i = 0; i < groups.size(); ++i) {
    Node& first = groups[i].front();
    if (is_loop(first)) {
      Loop loop = compile_loop(groups[i], kernels, [&](int32_t buffer) {
        return program.buffers[buffer].home != Buffer::Home::kTemporary || last_reader[buffer] > i;
      });
      work_ += loop.work;
      steps_.emplace_back(std::move(loop));
    } else {
      work_ += work_of(first);
      convolves_ |= first.kind == Kind::kConvolution;
      const NodeKernel kernel =
          kernels.node(first.kind, first.inputs.empty() ? first.output.dtype : first.inputs[0].dtype);
      steps_.emplace_back(KernelCall{kernel, std::move(first)});
    }
  }
}

// Gives each temporary a range of the arena from its first step to its last, and makes all steps refer to bases.
void Plan::place_buffers(const Program& program) {
  constexpr int64_t kUnplaced = -1;
  std::vector<size_t> last_step(program.buffers.size());
  for (size_t i = 0; i < steps_.size(); ++i) {
    for_buffers(steps_[i], [&](int32_t buffer, int64_t, int64_t) { last_step[buffer] = i; });
  }
  for (const Backup& backup : program.backups) last_step[backup.copy.buffer] = steps_.size();

  ArenaPlanner arena;
  std::vector<int64_t> places(program.buffers.size(), kUnplaced);
  std::vector<int32_t> used;
  const auto relocate = [&](int32_t& index, int64_t& offset, int64_t unit) {
    const Buffer& buffer = program.buffers[index];
    if (buffer.home == Buffer::Home::kArgument) {
      index = Run::kOwnBases + buffer.index;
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
  for (size_t i = 0; i < steps_.size(); ++i) {
    used.clear();
    for_buffers(steps_[i], relocate);
    for (const int32_t buffer : used) {
      if (last_step[buffer] != i) continue;
      arena.give_back(places[buffer], program.buffers[buffer].bytes);
      last_step[buffer] = steps_.size();  // the step may name it again
    }
  }
  for (Undo& undo : undos_) for_buffers(undo.step, relocate);

  temporary_bytes_ = arena_bytes_ = arena.size();
  const auto make_room = [&](const Step& step) {
    const Loop* loop = std::get_if<Loop>(&step);
    if (loop != nullptr) arena_bytes_ = std::max(arena_bytes_, temporary_bytes_ + loop->memory_bytes());
  };
  std::ranges::for_each(steps_, make_room);
  std::ranges::for_each(undos_, make_room, &Undo::step);
}

Run::Run(const Plan& plan, char** bases) : plan_(plan), bases_(bases) {
  arena_.swap(spare_arena);
  bases[kArenaBase] = arena_.reserve(plan.arena_bytes_);
  bases[kConstantBase] = const_cast<char*>(reinterpret_cast<const char*>(plan.constants_.data()));
}

char* Run::loop_memory() const { return bases_[kArenaBase] + plan_.temporary_bytes_; }

Run::~Run() {
  if (arena_.capacity() <= kKeptArenaBytes) arena_.swap(spare_arena);
}

bool Run::execute(unsigned watched, const std::function<bool()>& may_go_on) noexcept {
  using Clock = std::chrono::steady_clock;
  constexpr auto kInterval = std::chrono::milliseconds(30);
  const bool asks = plan_.is_long_ && may_go_on;
  Clock::time_point asked = asks ? Clock::now() : Clock::time_point();
  const unsigned earlier = float_errors();
  set_float_errors(0);
  bool done = true;
  try {
    for (const Plan::Step& step : plan_.steps_) {
      const auto* call = std::get_if<Plan::KernelCall>(&step);
      done = call != nullptr ? call->kernel(call->node, bases_) : std::get<Loop>(step).run(bases_, loop_memory());
      ++finished_;
      done = done && (watched == 0 || (float_errors() & watched) == 0);
      if (done && asks && finished_ < plan_.steps_.size() && Clock::now() - asked > kInterval) {
        done = may_go_on();
        set_float_errors(0);
        asked = Clock::now();
      }
      if (!done) break;
    }
  } catch (const std::bad_alloc&) {
    done = false;
    lacked_memory_ = true;
  }
  set_float_errors(earlier);
  if (!done) undo();
  return done;
}

void Run::undo() noexcept {
  for (size_t i = plan_.undos_.size(); i-- > 0;) {
    if (plan_.undos_[i].after < finished_) std::get<Loop>(plan_.undos_[i].step).run(bases_, loop_memory());
  }
}

}  // namespace legato::native
