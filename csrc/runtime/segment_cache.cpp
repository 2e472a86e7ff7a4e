#include "runtime/segment_cache.h"

#include <algorithm>

#include "runtime/settings.h"

namespace legato::runtime {
namespace {

constexpr size_t kMostMissesKept = 200;
constexpr uint32_t kMostRefunded = 256;

bool stands_at(const interp::Machine& machine, const Position& position) {
  return std::ranges::equal(machine.stack(), position.stack, [](const interp::Activation& at, const auto& place) {
    return at.frame->slots[bytecode::kCodeSlot] == place.first.get() && at.frame->state.next == place.second;
  });
}

}  // namespace

bool Position::has_variant(const guard::Steps& steps) const {
  const std::shared_ptr<const guard::Tree<Segment>> held = tree;  // comparing may run Python
  return held && held->has(steps);
}

void Position::add(std::shared_ptr<Segment> segment) {
  const size_t freed = std::erase_if(
      variants, [](const auto& variant) { return std::ranges::any_of(variant->steps, &guard::Step::is_dead); });
  const uint32_t refund = std::min({recordings, static_cast<uint32_t>(freed), kMostRefunded - refunded});
  recordings -= refund;
  refunded += refund;
  has_private_writes = has_private_writes || !segment->private_inputs.empty();
  variants.push_back(std::move(segment));
  remove(nullptr);
}

void Position::remove(const Segment* segment) {
  std::erase_if(variants, [&](const auto& variant) { return variant.get() == segment; });
  tree = std::make_shared<guard::Tree<Segment>>(variants);
  last = nullptr;
}

void Position::clear() {
  const auto dropped = std::exchange(variants, {});
  remove(nullptr);
}

SegmentCache::SegmentCache(const Options& options) : options(options), backend(options.backend) {
  if (backend.native)
    marks.takes_loop = [this](interp::Machine& machine, record::Turn turn) { return loops.takes(machine, turn); };
}

Position* SegmentCache::find_position(interp::Machine& machine) {
  if (recent_ != nullptr && stands_at(machine, *recent_)) return recent_;
  for (auto [at, end] = positions_.equal_range(machine.site()); at != end; ++at) {
    if (stands_at(machine, at->second)) return recent_ = &at->second;
  }
  return nullptr;
}

Position& SegmentCache::position_of(interp::Machine& machine) {
  if (Position* known = find_position(machine)) return *known;
  Position position;
  for (const interp::Activation& at : machine.stack()) {
    position.stack.emplace_back(Ref::borrow(at.frame->slots[bytecode::kCodeSlot]), at.frame->state.next);
  }
  *bytes_ += sizeof(Position) + position.stack.size() * sizeof(position.stack[0]);
  return positions_.emplace(machine.site(), std::move(position))->second;
}

void SegmentCache::charge(Segment& segment) {
  const size_t bytes = segment.bytes();
  *bytes_ += bytes;
  segment.charge = std::shared_ptr<void>(nullptr, [total = bytes_, bytes](void*) { *total -= bytes; });
}

std::shared_ptr<const Boundary> SegmentCache::intern(Boundary boundary) {
  for (const auto& known : boundaries_) {
    if (known->line == boundary.line && known->reason == boundary.reason && known->file == boundary.file) return known;
  }
  auto made = boundaries_.emplace_back(std::make_shared<Boundary>(std::move(boundary)));
  log("boundaries", [&] { return made->file + ":" + std::to_string(made->line) + ": " + made->reason; });
  return made;
}

void SegmentCache::note(Miss miss) {
  log("misses", [&] { return miss.place.text() + ": " + miss.guard + " failed on " + miss.new_value; });
  if (misses.size() == kMostMissesKept) misses.pop_front();
  misses.push_back(std::move(miss));
}

void SegmentCache::forget(const Fork& fork) {
  const auto ends_so = [&](const auto& segment) { return segment->fork && segment->fork->site == fork.site; };
  std::vector<std::shared_ptr<Segment>> dropped;  // their finalizers must wait for the end of the loop
  for (auto& [site, position] : positions_) {
    for (Position* home : {&position, position.stitched.get()}) {
      for (const auto& variant : home != nullptr ? home->variants : decltype(dropped)()) {
        if (ends_so(variant) || std::ranges::any_of(variant->parts, ends_so))
          home->remove(dropped.emplace_back(variant).get());
      }
    }
  }
}

void SegmentCache::forget_calls_of(const void* module) {
  std::vector<std::shared_ptr<Segment>> dropped;  // their finalizers must wait for the end of the loop
  for (auto& [site, position] : positions_) {
    for (const auto& variant : std::vector(position.variants)) {
      if (std::ranges::count(variant->module_calls, module, &record::ModuleCall::module) > 0)
        position.remove(dropped.emplace_back(variant).get());
    }
  }
}

std::vector<std::shared_ptr<Segment>> SegmentCache::shown_at(const Position& position) const {
  std::vector<std::shared_ptr<Segment>> shown = position.variants;
  for (const auto& [site, other] : positions_) {
    if (!other.stitched) continue;
    for (const auto& segment : other.stitched->variants) {
      const auto is_part = [&](const auto& variant) { return segment->parts.contains(variant); };
      // Inside captured control flow, the other variants are only those that a more general one has replaced.
      if (position.history.is_joint && std::ranges::any_of(position.variants, is_part)) shown.clear();
      std::erase_if(shown, is_part);
    }
  }
  if (position.stitched) std::ranges::copy(position.stitched->variants, std::back_inserter(shown));
  return shown;
}

std::vector<std::shared_ptr<Segment>> SegmentCache::segments() const {
  std::vector<std::shared_ptr<Segment>> all;
  for (const auto& [site, position] : positions_) std::ranges::copy(shown_at(position), std::back_inserter(all));
  std::ranges::sort(all, {}, [](const auto& segment) { return segment->number; });
  for (const auto& unit : units) std::ranges::copy(unit->segments(), std::back_inserter(all));
  return all;
}

std::vector<SegmentCache::Recorded> SegmentCache::positions() const {
  std::vector<Recorded> all;
  for (const auto& [site, position] : positions_) {
    if (auto shown = shown_at(position); !shown.empty()) all.push_back({position.recordings, std::move(shown)});
  }
  std::ranges::sort(all, {}, [](const Recorded& one) { return one.variants.front()->number; });
  for (const auto& unit : units) std::ranges::copy(unit->positions(), std::back_inserter(all));
  return all;
}

}  // namespace legato::runtime
