#include "lower/growing.h"

#include "base/limits.h"

namespace legato::lower {

SizedPlan::SizedPlan(const cpu::Plan& plan, std::span<const GrowingResult> results, const tensor::Bindings& bindings,
                     const region::Arguments& arguments)
    : bindings_(bindings) {
  int64_t bytes = 0;
  for (const GrowingResult& known : results) {
    const cpu::FixedGrowth growth = fix(known.growth, bindings);
    const int64_t copied = growth.rows * growth.old_row * known.width;
    if (copied > 0) results_.push_back({known, growth});
    bytes += copied;
  }
  if (std::cmp_less(bytes, limits.growing_bytes)) results_ = std::vector<Result>();
  binding_ = bind(plan, choose_rooms(arguments));
}

std::vector<bool> SizedPlan::choose_rooms(const region::Arguments& arguments) const {
  std::vector<bool> has_room(results_.size());
  for (size_t i = 0; arguments.rooms != nullptr && i < results_.size(); ++i)
    has_room[i] = arguments.rooms->is_worth_a_room(arguments[results_[i].known.argument], results_[i].growth.rows);
  return has_room;
}

SizedPlan::Binding SizedPlan::bind(const cpu::Plan& plan, std::vector<bool> has_room) const {
  std::vector<cpu::FixedGrowth> roomy;
  for (size_t i = 0; i < results_.size(); ++i) {
    if (has_room[i]) roomy.push_back(results_[i].growth);
  }
  try {
    return {std::move(has_room), std::make_unique<cpu::BoundPlan>(plan, bindings_, roomy)};
  } catch (const tensor::Unsupported&) {
    if (roomy.empty()) throw;
    return bind(plan, std::vector<bool>(results_.size()));
  }
}

// A tensor that is also another argument is settled for that one's sake, before any is chosen.
void Growing::prepare() {
  region::Rooms* const rooms = arguments_.rooms;
  const std::vector<SizedPlan::Result>& results = sized_.results_;
  if (rooms != nullptr && !rooms->is_empty()) {
    std::vector<bool> grows(arguments_.size());
    for (const SizedPlan::Result& result : results) grows[result.known.argument] = true;
    for (size_t i = 0; i < arguments_.size(); ++i) {
      if (!grows[i]) rooms->expose(arguments_[i]);
    }
  }
  if (std::vector<bool> chosen = sized_.choose_rooms(arguments_); chosen != sized_.binding_.has_room)
    own_ = sized_.bind(sized_->plan(), std::move(chosen));
  for (size_t i = 0; rooms != nullptr && i < results.size(); ++i) {
    if (!binding().has_room[i]) rooms->show(arguments_[results[i].known.argument]);
  }
}

void Growing::move_in(char** bases) {
  for (size_t i = 0; arguments_.rooms != nullptr && i < sized_.results_.size(); ++i) {
    const auto& [known, growth] = sized_.results_[i];
    char*& base = bases[cpu::kOwnBases + growth.target_argument];
    Place& place = places_.emplace_back(Place{base});
    if (!binding().has_room[i]) continue;
    place.room =
        arguments_.rooms->extend(arguments_[known.argument], growth.row * known.width, growth.pitch() * known.width);
    base = place.room->data.get();
  }
}

void Growing::finish(bool is_checked) {
  for (size_t i = 0; i < places_.size(); ++i) {
    const auto& [known, growth] = sized_.results_[i];
    PyObject* const old = arguments_[known.argument];
    PyObject* const grown = arguments_.values[known.slot];
    region::Rooms& rooms = *arguments_.rooms;
    rooms.add(grown, {places_[i].data, growth.rows, growth.row * known.width}, std::move(places_[i].room), old);
    if (!is_checked) continue;
    rooms.show(old);
    rooms.show(grown);
  }
}

}  // namespace legato::lower
