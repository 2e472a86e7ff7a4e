#include "lower/growing.h"

#include "base/limits.h"

namespace legato::lower {

Growths::Growths(std::span<const GrowingResult> results, const tensor::Bindings& bindings) {
  int64_t bytes = 0;
  for (const auto& [growth, argument, slot, width] : results)
    bytes += bindings(growth.rows) * bindings(growth.old_row) * width;
  if (results.empty() || std::cmp_less(bytes, limits.growing_bytes)) return;
  results_ = results;
  bindings_ = bindings;
  for (const GrowingResult& result : results) fixed_.push_back(fix(result.growth, bindings));
}

// A tensor that is also another argument is settled for that one's sake, before any is chosen.
void Growing::choose() {
  region::Rooms& rooms = *arguments_.rooms;
  std::vector<bool> grows(arguments_.size());
  for (const GrowingResult& result : growths_.results_) grows[result.argument] = true;
  for (size_t i = 0; i < arguments_.size(); ++i) {
    if (!grows[i]) rooms.expose(arguments_[i]);
  }

  results_.resize(growths_.results_.size());
  std::vector<cpu::FixedGrowth> chosen;
  for (size_t i = 0; i < results_.size(); ++i) {
    const cpu::FixedGrowth& growth = growths_.fixed_[i];
    results_[i].has_room = rooms.is_worth_a_room(arguments_[growths_.results_[i].argument], growth.rows);
    if (results_[i].has_room) chosen.push_back(growth);
  }
  try {
    if (!chosen.empty()) roomy_ = std::make_unique<cpu::BoundPlan>(plain_.plan(), growths_.bindings_, chosen);
  } catch (const tensor::Unsupported&) {
    results_.assign(results_.size(), {});
  }
  for (size_t i = 0; i < results_.size(); ++i) {
    if (!results_[i].has_room) rooms.show(arguments_[growths_.results_[i].argument]);
  }
}

void Growing::take_rooms(char** bases) {
  results_.resize(growths_.results_.size());
  for (size_t i = 0; i < results_.size(); ++i) {
    const cpu::FixedGrowth& growth = growths_.fixed_[i];
    const GrowingResult& known = growths_.results_[i];
    Result& result = results_[i];
    char*& base = bases[cpu::kOwnBases + growth.target_argument];
    result.data = base;
    if (!result.has_room) continue;
    result.room =
        arguments_.rooms->extend(arguments_[known.argument], growth.row * known.width, growth.pitch() * known.width);
    base = result.room->data.get();
  }
}

void Growing::finish(bool is_checked) {
  for (size_t i = 0; i < results_.size(); ++i) {
    const cpu::FixedGrowth& growth = growths_.fixed_[i];
    const GrowingResult& known = growths_.results_[i];
    if (growth.rows == 0 || growth.row == 0) continue;
    PyObject* const old = arguments_[known.argument];
    PyObject* const grown = arguments_.values[known.slot];
    region::Rooms& rooms = *arguments_.rooms;
    rooms.add(grown, {results_[i].data, growth.rows, growth.row * known.width}, std::move(results_[i].room), old);
    if (!is_checked) continue;
    rooms.show(old);
    rooms.show(grown);
  }
}

}  // namespace legato::lower
