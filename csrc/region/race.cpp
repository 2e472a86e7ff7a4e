#include "region/race.h"

#include <bit>
#include <chrono>

#include "compat/concurrency.h"
#include "region/rooms.h"

namespace legato::region {
namespace {

constexpr int64_t kLeastWork = 50'000'000;  // about half a millisecond
constexpr int kRunsBefore = 7;              // so that the first calls cost no more, and the best time is a fair one
constexpr int kLossesToYield = 3;           // in a row
constexpr double kMargin = 1.1;

// Whether the framework gets through the body in that time. Each result is dropped after its last use.
bool finishes_within(double seconds, const Arguments& arguments) {
  const Subgraph& subgraph = arguments.subgraph;
  std::vector<size_t> last_use(subgraph.slots.size());
  for (size_t i = 0; i < subgraph.steps.size(); ++i) {
    for (const int32_t slot : subgraph.steps[i].operands) last_use[slot] = i;
  }
  std::vector<Ref> results(subgraph.slots.size());
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::duration<double>(seconds);
  for (size_t i = 0; i < subgraph.steps.size(); ++i) {
    const Step& step = subgraph.steps[i];
    if (step.result == kNoSlot || subgraph.slots[step.result].role != Slot::Role::kBody) continue;
    SmallVector<PyObject*, 12> operands;
    for (const int32_t slot : step.operands)
      operands.push_back(results[slot] ? results[slot].get() : arguments.values[slot]);
    results[step.result] = checked(step.operation.perform({operands.data(), operands.size()}).release());
    for (const int32_t slot : step.operands) {
      if (last_use[slot] == i) results[slot] = {};
    }
    if (std::chrono::steady_clock::now() > deadline || compat::has_pending_signal()) return false;
  }
  return true;
}

}  // namespace

bool Race::is_worth_running(const Estimate& estimate) {
  return estimate.has_large_product && estimate.is_pure && estimate.work >= kLeastWork;
}

size_t Race::size_of(const Estimate& estimate) {
  return std::min<size_t>(std::bit_width(static_cast<uint64_t>(estimate.work / kLeastWork)) / 2, kSizes - 1);
}

bool Race::has_won_any() const { return std::ranges::count(sizes_, Verdict::kWon, &Record::verdict) > 0; }

void Race::note_run(const Estimate& estimate, double seconds, const Arguments& arguments) {
  Record& record = sizes_[size_of(estimate)];
  if (record.verdict != Verdict::kOpen) return;
  const auto work = static_cast<double>(estimate.work);
  const auto pace = static_cast<float>(seconds / work);
  record.best = record.runs == 0 ? pace : std::min(record.best, pace);
  if (++record.runs <= kRunsBefore) return;
  // The framework's first turn may be slow, since it has to set its kernels up for these sizes. So it gets a second.
  bool is_faster = false;
  if (arguments.rooms != nullptr) arguments.rooms->settle_all();
  try {
    is_faster = finishes_within(record.best * work / kMargin, arguments);
  } catch (...) {
    reason_for_failure();
  }
  if (record.runs == kRunsBefore + 1) return;
  if (!is_faster) {
    record.verdict = Verdict::kWon;
  } else if (record.runs > kRunsBefore + kLossesToYield) {
    record.verdict = Verdict::kLost;
  }
}

}  // namespace legato::region
