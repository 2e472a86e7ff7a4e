#include "record/dying.h"

#include <algorithm>
#include <unordered_set>

#include "adapter/memory.h"
#include "base/helpers.h"
#include "interp/finalizers.h"
#include "interp/ownership.h"
#include "record/frames.h"
#include "record/heap.h"

namespace legato::record {
namespace {

constexpr size_t kFewestBytesWatched = size_t{16} << 10U;
// An object that holds more than these is taken to hold something whose death can be seen.
constexpr size_t kMostSearched = 4096;

interp::Deaths deaths_with(PyObject* object, const Trace& trace) {
  interp::Ownership ownership([&](PyObject* part) { return trace.origins.holds(part) ? 1 : 0; }, kMostSearched);
  ownership.assume_dead(object);
  return interp::Deaths(ownership);
}

}  // namespace

Dying::Dying(interp::Machine& machine, Trace& trace) : trace_(trace) {
  // The caller holds the arguments of a call.
  if (machine.depth() == 1 && machine.top().state.next == 0) return;
  interp::Ownership ownership;
  for (const interp::Activation& activation : machine.stack()) ownership.drop_slots(*activation.frame);
  const Args all = ownership.owned();
  const std::unordered_set<PyObject*> owned(all.begin(), all.end());
  for (Py_ssize_t depth = 0; const interp::Activation& activation : machine.stack()) {
    const interp::Frame& frame = *activation.frame;
    const Source root = trace.guards.load({.load = guard::Load::kRoot, .word = depth++});
    for (int slot = bytecode::kHandledSlot; slot < frame.state.top; ++slot) {
      PyObject* value = frame.slots[slot];
      if (owned.contains(value)) variables_.emplace_back(value, slot_step(frame, root, slot));
    }
  }
}

void Dying::watch_variables() {
  std::erase_if(variables_, [&](const auto& variable) { return !watch(variable.first, true); });
}

bool Dying::watch(PyObject* object) { return watch(object, false); }

bool Dying::watch(PyObject* object, bool is_variable) {
  if (object == nullptr || is_atom(object) || is_watched_.get(object) || trace_.origins.is_fixed(object)) return false;
  const Origin* origin = trace_.origins.find(object);
  if (origin != nullptr && !origin->place.at_entry()) return false;
  const interp::Deaths deaths = deaths_with(object, trace_);
  if (!deaths.can_be_seen && deaths.bytes < kFewestBytesWatched) return false;
  is_watched_.set(object, true);
  if (deaths.can_be_seen) {
    trace_.origins.hold_finalizable(object);
  } else {
    trace_.origins.hold(object);
  }
  if (deaths.bytes >= kFewestBytesWatched) large_.push_back({object, deaths.bytes, is_variable});
  return deaths.can_be_seen;
}

// The trace keeps a copy of a deque's or a set's items, so their counts of references say nothing.
void Dying::watch_hidden(PyObject* container, Args items) {
  Recording& recording = trace_.recording;
  for (PyObject* item : items) {
    if (is_atom(item) || trace_.origins.is_fixed(item)) continue;
    const interp::Deaths deaths = deaths_with(item, trace_);
    recording.dead_bytes += deaths.bytes;
    if (deaths.can_be_seen) recording.emptied = trace_.statements.value_of(*trace_.origins.find(container));
  }
}

void Dying::watch_items(PyObject* container, AccessLog& access_log) {
  const bool is_deque = container_type(container) == as_type(LEGATO_HELPER("deque"));
  if (is_deque && !access_log.expanded && Py_SIZE(container) > 0) {
    const Ref bound = checked(invoke(LEGATO_HELPER("deque_maxlen"), {&container, 1}, nullptr));
    if (bound.get() == Py_None || PyLong_AsSsize_t(bound.get()) > Py_SIZE(container)) return;
    const ssizeargfunc item_at = as_type(LEGATO_HELPER("deque"))->tp_as_sequence->sq_item;
    const Ref ends[] = {checked(item_at(container, 0)), checked(item_at(container, Py_SIZE(container) - 1))};
    return watch_hidden(container, {{ends[0].get(), ends[1].get()}});
  }
  if (!access_log.expanded || std::exchange(access_log.are_items_watched, true)) return;
  Items& items = changed_.emplace_back(Items{container});
  const Ref contents = contents_of(container);
  for (PyObject* item : items_of(contents.get())) {
    PyObject* value = PyDict_Check(container) ? PyDict_GetItem(container, item) : item;
    const Origin* origin = value != nullptr && !is_atom(value) ? trace_.origins.find(value) : nullptr;
    if (origin == nullptr || !origin->place.at_entry()) continue;
    items.at_entry.emplace_back(PyDict_Check(container) ? item : nullptr, value);
    if (PyDict_Check(container) || PyList_Check(container)) {
      watch(value);
    } else {
      watch_hidden(container, {&value, 1});
    }
  }
}

bool Dying::is_idle(PyObject* finalizable) const {
  return interp::is_finalizable(finalizable) && !interp::runs_code_on_death(finalizable) &&
         !deaths_with(finalizable, trace_).can_be_seen;
}

void Dying::note_result(PyObject* result) {
  if (!large_.empty()) last_result_ = adapter::bytes_of(result);
}

// In `x = f(x)` the result takes the variable's place. To end the segment there would only leave the next one with
// another such variable, and each op would be a segment of its own. So one such tensor is allowed for.
void Dying::count_the_dead() {
  std::erase_if(large_, [&](const Large& large) {
    if (Py_REFCNT(large.object) > 1) return false;
    trace_.recording.dead_bytes += large.bytes;
    if (large.is_variable) allowance_ = std::max(allowance_, std::min(large.bytes, last_result_));
    return true;
  });
}

bool Dying::holds_too_much() {
  constexpr size_t kMostCountedPerOp = 64;
  if (!large_.empty()) trace_.guards.stop_verifying();  // which holds references of its own
  if (++looks_ > large_.size() / kMostCountedPerOp) {
    looks_ = 0;
    count_the_dead();
  }
  return trace_.recording.dead_bytes >= kMostDeadBytes + allowance_;
}

void Dying::list_removed(const Items& items) {
  Origin& container = *trace_.origins.find(items.container);
  if (items.at_entry.empty() || trace_.statements.value_of(container) == trace_.recording.emptied) return;
  const Ref contents = contents_of(items.container);
  const Args now = items_of(contents.get());
  std::unordered_multiset<PyObject*> kept(now.begin(), now.end());
  PyObject* written_keys = container.access_log->written_keys.get();
  for (const auto& [key, value] : items.at_entry) {
    if (key != nullptr) {
      // A replay finds what a store of one key replaces by itself.
      const bool is_stored = written_keys != nullptr && PyDict_Contains(written_keys, key) == 1;
      if (is_stored || PyDict_GetItem(items.container, key) == value) continue;
    } else if (const auto place = kept.find(value); place != kept.end()) {
      kept.erase(place);
      continue;
    }
    const ValueId id = trace_.statements.value_of(*trace_.origins.find(value));
    if (!graph::is_constant(id)) trace_.recording.removed.push_back(id);
  }
}

// Each object that dies at the segment's end becomes an input. So its finalizer runs only after the whole exit, which
// matters if it closes a generator whose state the exit writes.
void Dying::finish() {
  count_the_dead();
  for (const Items& items : changed_) list_removed(items);
  for (PyObject* finalizable : trace_.origins.finalizables()) {
    if (Py_REFCNT(finalizable) > 1 || is_idle(finalizable)) continue;
    const auto variable = std::ranges::find(variables_, finalizable, &std::pair<PyObject*, guard::Step>::first);
    if (const Origin* origin = trace_.origins.find(finalizable)) {
      trace_.recording.dying.push_back(trace_.statements.input(origin->place.source));
    } else if (variable != variables_.end()) {
      trace_.recording.dying.push_back(trace_.statements.input(trace_.guards.load(variable->second)));
    }
  }
}

}  // namespace legato::record
