#include "runtime/program.h"

#include <algorithm>

#include "runtime/settings.h"

namespace legato::runtime {
namespace {

constexpr size_t kMostMissesKept = 200;

bool stands_at(const interp::Machine& machine, const Position& position) {
  return std::ranges::equal(machine.stack(), position.stack, [](const interp::Activation& at, const auto& place) {
    return at.frame->slots[bytecode::kCodeSlot] == place.first.get() && at.frame->state.next == place.second;
  });
}

}  // namespace

void Position::add(std::shared_ptr<Segment> segment) {
  const size_t freed = std::erase_if(
      variants, [](const auto& variant) { return std::ranges::any_of(variant->steps, &guard::Step::is_dead); });
  recordings -= std::min<uint32_t>(recordings, freed);
  variants.push_back(std::move(segment));
  remove(nullptr);
}

void Position::remove(const Segment* segment) {
  std::erase_if(variants, [&](const auto& variant) { return variant.get() == segment; });
  tree = std::make_shared<guard::Tree<Segment>>(variants);
  last = nullptr;
}

Position& Program::position_of(interp::Machine& machine) {
  if (recent_ != nullptr && stands_at(machine, *recent_)) return *recent_;
  const uint64_t site = machine.site();
  for (auto [at, end] = positions_.equal_range(site); at != end; ++at) {
    if (stands_at(machine, at->second)) return *(recent_ = &at->second);
  }
  Position& position = positions_.emplace(site, Position{})->second;
  for (const interp::Activation& at : machine.stack()) {
    position.stack.emplace_back(Ref::borrow(at.frame->slots[bytecode::kCodeSlot]), at.frame->state.next);
  }
  return position;
}

std::shared_ptr<const Boundary> Program::intern(Boundary boundary) {
  for (const auto& known : boundaries_) {
    if (known->line == boundary.line && known->reason == boundary.reason && known->file == boundary.file) return known;
  }
  auto made = boundaries_.emplace_back(std::make_shared<Boundary>(std::move(boundary)));
  log("boundaries", [&] { return made->file + ":" + std::to_string(made->line) + ": " + made->reason; });
  return made;
}

void Program::note(Miss miss) {
  log("misses", [&] { return miss.place.text() + ": " + miss.guard + " failed on " + miss.new_value; });
  if (misses.size() == kMostMissesKept) misses.pop_front();
  misses.push_back(std::move(miss));
}

std::vector<std::shared_ptr<Segment>> Program::segments() const {
  std::vector<std::shared_ptr<Segment>> all;
  for (const auto& [site, position] : positions_)
    all.insert(all.end(), position.variants.begin(), position.variants.end());
  std::ranges::sort(all, {}, [](const auto& segment) { return segment->number; });
  return all;
}

std::vector<Program::Recorded> Program::positions() const {
  std::vector<Recorded> all;
  for (const auto& [site, position] : positions_) {
    if (!position.variants.empty()) all.push_back({position.recordings, position.variants});
  }
  std::ranges::sort(all, {}, [](const Recorded& one) { return one.variants.front()->number; });
  return all;
}

}  // namespace legato::runtime
