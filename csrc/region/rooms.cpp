#include "region/rooms.h"

#include <algorithm>
#include <cstring>

#include "adapter/registry.h"
#include "cpu/aligned_memory.h"
#include "interp/ownership.h"

namespace legato::region {
namespace {

// To move into a room and out again costs one more copy, which would be lost on a tensor that is seen every few steps.
constexpr int kStepsBeforeARoom = 3;

void copy_rows(char* to, int64_t to_pitch, const char* from, int64_t from_pitch, const Rooms::Rows& rows) {
  for (int64_t i = 0; i < rows.count; ++i) std::memcpy(to + i * to_pitch, from + i * from_pitch, rows.bytes);
}

}  // namespace

bool Rooms::is_worth_a_room(PyObject* tensor, int64_t rows) const {
  const auto known = grown_.find(tensor);
  return known != grown_.end() && known->second.steps == kStepsBeforeARoom && known->second.rows.count == rows;
}

std::shared_ptr<Rooms::Room> Rooms::extend(PyObject* tensor, int64_t row, int64_t pitch) {
  const Grown& old = grown_.at(tensor);
  if (old.room && old.room->pitch == pitch && old.room->used == old.rows.bytes) {
    old.room->used = row;
    saved_bytes_ += old.rows.count * old.rows.bytes;
    ++copies_saved;
    return old.room;
  }
  auto room = std::make_shared<Room>(Room{.pitch = pitch, .used = row});
  room->data.reset(static_cast<char*>(std::aligned_alloc(cpu::kCacheLine, old.rows.count * pitch)));
  if (!room->data) throw std::bad_alloc();
  copy_rows(room->data.get(), pitch, old.room ? old.room->data.get() : old.rows.data,
            old.room ? old.room->pitch : old.rows.bytes, old.rows);
  return room;
}

void Rooms::add(PyObject* tensor, const Rows& rows, std::shared_ptr<Room> room, PyObject* old) {
  is_used_ = true;
  const auto before = grown_.find(old);
  const int steps = before != grown_.end() ? std::min(before->second.steps + 1, kStepsBeforeARoom) : 1;
  const Grown& grown = grown_.emplace(tensor, Grown{Ref::borrow(tensor), rows, std::move(room), steps}).first->second;
  if (grown.room) cpu::return_pages(rows.data, rows.count * rows.bytes);
}

void Rooms::fill(const Grown& grown) {
  if (grown.room) copy_rows(grown.rows.data, grown.rows.bytes, grown.room->data.get(), grown.room->pitch, grown.rows);
}

void Rooms::settle(Grown& grown) {
  fill(grown);
  grown.room.reset();
  grown.steps = 0;
}

void Rooms::show(PyObject* tensor) const {
  if (const auto known = grown_.find(tensor); known != grown_.end()) fill(known->second);
}

// No tensor dies here, which in the middle of an exit could let another thread in.
void Rooms::settle_through(PyObject* object) {
  constexpr int kMostObjects = 256;
  if (int left = kMostObjects; search(object, left)) return;
  for (auto& [tensor, grown] : grown_) settle(grown);
  private_.clear();
}

// False if it has not come to an end within so many objects. No tensor's attributes are private, nor any class's.
bool Rooms::search(PyObject* object, int& left) {
  if (--left < 0) return false;
  if (const auto known = grown_.find(object); known != grown_.end()) {
    fill(known->second);
    grown_.erase(known);
  }
  if (PyObject_IS_GC(object) == 0 || adapter::is_tensor(object)) return true;
  if (const auto at = std::ranges::lower_bound(private_, object); at != private_.end() && *at == object)
    private_.erase(at);
  auto visit = [&](PyObject* part) { return part == as_object(Py_TYPE(object)) || search(part, left) ? 0 : 1; };
  const visitproc forward = [](PyObject* part, void* self) { return (*static_cast<decltype(visit)*>(self))(part); };
  return Py_TYPE(object)->tp_traverse(object, forward, &visit) == 0;
}

// No tensor dies before all are settled, since a death may run Python or let another thread in. Nothing here allocates.
void Rooms::keep_only(std::vector<PyObject*> private_objects) noexcept {
  private_ = std::move(private_objects);
  std::ranges::sort(private_);
  for (auto& [tensor, grown] : grown_) {
    if (is_private(tensor)) continue;
    if (Py_REFCNT(tensor) > 1 || interp::is_weakly_held(tensor)) fill(grown);
    grown.room.reset();
  }
  std::erase_if(grown_, [&](const auto& entry) { return !is_private(entry.first); });
}

bool Rooms::watches_stores() const {
  return !private_.empty() ||
         std::ranges::any_of(grown_, [](const auto& entry) { return entry.second.room != nullptr; });
}

bool Rooms::is_private(PyObject* object) const { return std::ranges::binary_search(private_, object); }

}  // namespace legato::region
