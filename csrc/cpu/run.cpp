#include "cpu/run.h"

#include <chrono>
#include <cstring>

#include "cpu/float_flags.h"
#include "cpu/threads.h"

namespace legato::cpu {

Run::Run(const BoundPlan& bound, char** bases)
    : bound_(bound), plan_(bound.plan()), bases_(bases), arena_(bound.arena_bytes_) {
  bases[kArenaBase] = arena_.data();
  bases[kConstantBase] = const_cast<char*>(reinterpret_cast<const char*>(plan_.constants_.data()));
  bases[kSizeBase] = const_cast<char*>(reinterpret_cast<const char*>(bound.sizes_.data()));
  char** next = bases + plan_.bases() - bound.offsets_.size();
  for (const int64_t offset : bound.offsets_) *next++ = arena_.data() + offset;
}

bool Run::execute(unsigned watched, Host* host) noexcept {
  host_ = host;
  const unsigned earlier = float_errors();
  set_float_errors(0);
  bool done = false;
  try {
    done = reach_commit(watched);
  } catch (const std::bad_alloc&) {
    lacked_memory_ = true;
  }
  while (done && finished_ < bound_.steps_.size()) run_next_step();
  set_float_errors(earlier);
  if (!done) undo();
  if (bound_.uses_scratch_) release_scratch();
  return done;
}

void Run::insist() {
  struct Cleanup {
    ~Cleanup() {
      set_float_errors(earlier);
      release_scratch();
    }
    unsigned earlier = float_errors();
  } const cleanup;
  while (finished_ < bound_.steps_.size()) run_next_step();
}

bool Run::reach_commit(unsigned watched) {
  using Clock = std::chrono::steady_clock;
  constexpr auto kInterval = std::chrono::milliseconds(30);
  constexpr int64_t kLongWork = 20'000'000;  // about a millisecond
  const bool asks = bound_.work_ > kLongWork && host_ != nullptr;
  Clock::time_point asked = asks ? Clock::now() : Clock::time_point();
  while (finished_ < plan_.commit_) {
    if (!tripwires_.empty() && has_next_steps_memory_moved()) return false;
    if (!run_next_step() || (watched != 0 && (float_errors() & watched) != 0)) return false;
    if (asks && finished_ < bound_.steps_.size() && Clock::now() - asked > kInterval) {
      if (!host_->may_go_on()) return false;
      set_float_errors(0);
      asked = Clock::now();
    }
  }
  return tripwires_.empty() || !has_needed_memory_moved();
}

bool Run::run_next_step() {
  if (finished_ == plan_.first_atomic_step_ && host_ != nullptr) {
    host_->exclude_others();
    set_float_errors(0);
  }
  if (const int count = plan_.companions_[finished_] + 1; count > 1 && can_share_threads()) return run_stage(count);
  const auto& step = bound_.steps_[finished_]->code;
  const auto* call = std::get_if<KernelCall>(&step);
  const bool done = call != nullptr ? call->kernel(call->node, bases_)
                                    : std::get<Loop>(step).run(bases_, arena_.data() + bound_.temporary_bytes_);
  ++finished_;
  return done;
}

bool Run::run_stage(int count) {
  const std::span steps = std::span(bound_.steps_).subspan(finished_, count);
  int64_t work = 0;
  for (const Step* step : steps) work += step->work;
  const bool done = run_side_by_side(count, work, [&](int64_t index) {
    const auto& call = std::get<KernelCall>(steps[index]->code);
    return call.kernel(call.node, bases_);
  });
  finished_ += count;
  return done;
}

bool Run::has_moved(int32_t base) const {
  return !tripwires_.empty() && std::ranges::any_of(tripwires_[base], &Tripwire::is_tripped);
}

bool Run::has_next_steps_memory_moved() const {
  bool moved = false;
  for (const Step& step : std::span(plan_.steps_).subspan(finished_, plan_.companions_[finished_] + 1))
    Step::for_buffers(step, [&](int32_t base, int64_t, int64_t) { moved |= has_moved(base); });
  return moved;
}

bool Run::has_needed_memory_moved() const {
  for (int32_t base = 0; base < std::ssize(tripwires_); ++base) {
    if (needs(base) && has_moved(base)) return true;
  }
  return false;
}

// The offsets count elements, and belong to `written`, `saved` and `chosen`. This is the rare path, so it is plain.
void Run::restore(const BoundPlan::FixedUndo& undo, int axis, std::array<int64_t, 3> offsets) {
  const FixedView& written = undo.written;
  const bool is_one_run =
      axis == written.rank() - 1 && !undo.chosen && written.strides[axis] == 1 && undo.saved.strides[axis] == 1;
  if (axis == written.rank() || is_one_run) {
    if (undo.chosen && bases_[undo.chosen.buffer][offsets[2]] == 0) return;
    const int64_t width = size_of(written.dtype);
    std::memcpy(bases_[written.buffer] + offsets[0] * width, bases_[undo.saved.buffer] + offsets[1] * width,
                is_one_run ? written.sizes[axis] * width : width);
    return;
  }
  for (int64_t i = 0; i < written.sizes[axis]; ++i) {
    restore(undo, axis + 1, offsets);
    offsets[0] += written.strides[axis];
    offsets[1] += undo.saved.strides[axis];
    if (undo.chosen) offsets[2] += undo.chosen.strides[axis];
  }
}

void Run::undo() noexcept {
  for (size_t i = bound_.undos_.size(); i-- > 0;) {
    const BoundPlan::FixedUndo& undo = bound_.undos_[i];
    if (undo.step >= finished_ || has_moved(undo.written.buffer)) continue;
    if (undo.chosen && undo.chosen.dtype == DType::kInt64) {
      plan_.kernels_.node(Op::kPut, undo.written.dtype)({Op::kPut, undo.written, {undo.saved, undo.chosen}}, bases_);
    } else {
      restore(undo, 0, {undo.written.offset, undo.saved.offset, undo.chosen.offset});
    }
  }
}

}  // namespace legato::cpu
