#include "runtime/ledger.h"

#include <algorithm>
#include <numeric>

#include "adapter/memory.h"
#include "runtime/profiler.h"
#include "runtime/segment_cache.h"

namespace legato::runtime {
namespace {

// In nanoseconds.
constexpr int64_t kOperationInCPython = 10;
constexpr int64_t kClockReadings = 100;  // of one interval
constexpr int64_t kSmallestLoss = 10'000;
// Verdicts go by the least that Python and the call of an op can cost. Reports go by this many times as much.
constexpr int64_t kUsualFactor = 3;

// What the regions have saved in a replay of this length. The recording's ops ran cold, and perhaps on larger tensors.
int64_t spared_by_regions(const Segment& segment, int64_t nanoseconds) {
  constexpr int64_t kFirstUseOfAnOp = 1'000'000;
  constexpr int64_t kMostKindsOfOps = 30;
  const int64_t cold = kFirstUseOfAnOp * std::min<int64_t>(std::ssize(segment.graph.body.statements), kMostKindsOfOps);
  const int64_t warm = std::min(segment.op_nanoseconds * 4 / 5 - cold, 4 * nanoseconds);
  return std::max(kUsualFactor * segment.fused_nanoseconds, warm - nanoseconds);
}

int64_t count_of(const graph::TensorType& type) {
  return std::accumulate(type.sizes.begin(), type.sizes.end(), int64_t{1}, std::multiplies());
}

// Then the time that the recording took says nothing of the replay's.
bool has_larger_inputs(const Segment& segment, const Registers& registers) {
  return std::ranges::any_of(segment.graph.inputs, [&](graph::ValueId id) {
    const graph::Value& recorded = segment.graph.value(id);
    return recorded.is_tensor && registers[id] != nullptr &&
           count_of(adapter::describe(registers[id])) > 2 * count_of(recorded.tensor);
  });
}

}  // namespace

int64_t Ledger::python_of(const record::Recording& recording) { return kOperationInCPython * recording.operations; }

Ledger::Ledger(uint64_t call) : call_(call), last_(profiler::now()) {}

void Ledger::add_replay(const Segment& segment, const Registers& registers, int64_t nanoseconds) {
  work_ += nanoseconds;
  saved_ += python_of(segment) + segment.fused_nanoseconds;
  frames_before_op_ = segment.frames_before_op;
  has_had_ops_ = segment.has_tensor_work;
  totals_.spared += kUsualFactor * python_of(segment);
  ++totals_.replays;
  if (segment.regions.empty()) return;
  totals_.spared += spared_by_regions(segment, nanoseconds);
  // Fused kernels also save passes over memory. The recording has timed the framework's own, on cold caches.
  saved_ += nanoseconds / 4;
  const bool is_slow = segment.op_nanoseconds > 0 && nanoseconds > segment.op_nanoseconds + kSmallestLoss &&
                       !has_larger_inputs(segment, registers);
  totals_.may_hide_loss = totals_.may_hide_loss || is_slow;
}

void Ledger::add_turns(uint64_t turns) {
  constexpr int64_t kOperationsOfATurn = 20;
  const int64_t saved = static_cast<int64_t>(turns) * kOperationsOfATurn * kOperationInCPython;
  saved_ += saved;
  totals_.spared += saved;
  totals_.turns += static_cast<int64_t>(turns);
  totals_.in_loops += work_;
}

void Ledger::add_recording(const record::Recording& recording) {
  constexpr size_t kFewestStatements = 16;
  work_ += recording.op_nanoseconds;
  saved_ += python_of(recording);
  totals_.spared += kUsualFactor * python_of(recording);
  is_recording_ = true;
  is_investment_ = recording.has_tensor_work && recording.graph.body.statements.size() >= kFewestStatements;
}

void Ledger::end_interval() {
  constexpr int64_t kLongestCounted = 200'000;  // anything more may be the scheduler's doing
  const int64_t elapsed = profiler::now() - last_;
  last_ += elapsed;
  const int64_t overhead = std::max<int64_t>(elapsed - work_ - kClockReadings, 0);
  elapsed_before_ = totals_.elapsed;
  totals_.elapsed += elapsed;
  totals_.saved += saved_;
  (is_recording_ ? totals_.recording : totals_.overhead) += overhead;
  if (!is_investment_) balance_ += saved_ - overhead;
  if (!is_recording_) {
    window_.overhead += std::min(overhead, kLongestCounted);
    window_.useful += work_ + saved_;
    ++window_.positions;
  }
  work_ = saved_ = 0;
  is_recording_ = is_investment_ = false;
}

// A frame that had returned before the last segment's first op has no share in what that segment saved, nor in what
// it cost.
void Ledger::end_frames(size_t kept, int64_t balance_without_ops) {
  for (; peaks_.size() > kept; peaks_.pop_back()) {
    const Peak& peak = peaks_.back();
    const bool has_ops = peaks_.size() <= frames_before_op_;
    const int64_t without_ops = has_had_ops_ ? balance_without_ops : std::min(balance_, balance_without_ops);
    const int64_t loss = peak.balance - (has_ops ? balance_ : without_ops);
    const int64_t elapsed = (has_ops ? totals_.elapsed : elapsed_before_) - peak.elapsed;
    if (peak.position == nullptr || loss < kSmallestLoss || 4 * loss < elapsed) continue;
    std::erase_if(losses_, [&](const Loss& inner) { return inner.position == peak.position; });
    losses_.push_back({peak.position, peaks_.size(), loss, elapsed});
  }
  frames_before_op_ = SIZE_MAX;
}

void Ledger::arrive(Position* position, const interp::Machine& machine) {
  const int64_t before = balance_;
  end_interval();
  const std::span<interp::Activation> stack = machine.stack();
  const auto differing = std::ranges::mismatch(peaks_, stack, {}, &Peak::frame, &interp::Activation::frame).in1;
  end_frames(differing - peaks_.begin(), before);
  window_.depth = std::min(window_.depth, std::max<size_t>(peaks_.size(), 1));
  while (peaks_.size() < stack.size()) peaks_.push_back({stack[peaks_.size()].frame, nullptr});
  if (position == nullptr) return;
  position->visits = std::exchange(position->last_call, call_) == call_ ? position->visits + 1 : 1;
  // A mark on a position takes effect at a call's first visit to it, so only that visit can be a peak.
  if (position->visits > 1) return;
  const bool is_entry = stack.size() == 1 && stack[0].frame->state.next == 0;
  for (Peak& peak : peaks_) {
    if (!is_entry && (peak.position == nullptr || balance_ > peak.balance))
      peak = {peak.frame, position, balance_, totals_.elapsed};
  }
}

void Ledger::close() {
  const int64_t before = balance_;
  end_interval();
  end_frames(0, before);
}

size_t Ledger::runaway_depth() {
  constexpr size_t kFewestPositions = 32;
  constexpr int64_t kCostlyGuards = 3'000;
  if (window_.positions < kFewestPositions) return 0;
  const auto excess = window_.overhead - kCostlyGuards * static_cast<int64_t>(window_.positions) - 3 * window_.useful;
  if (excess > 0) return std::exchange(window_, {}).depth;
  // The next window starts with the gain of this one. Guards that were merely cheap earn it nothing.
  window_ = {.useful = std::max<int64_t>(window_.useful - window_.overhead, 0)};
  return 0;
}

}  // namespace legato::runtime
