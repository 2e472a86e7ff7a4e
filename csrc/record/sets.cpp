#include "record/sets.h"

#include <algorithm>

#include "base/helpers.h"
#include "compat/sets.h"

namespace legato::record {

Sets::History& Sets::history_of(PyObject* set) {
  History* history = by_address_.get(set);
  if (history == nullptr) by_address_.set(set, history = &histories_.emplace_back());
  if (!history->set || referent(history->set.get()) != set) *history = {weak_reference(set)};
  return *history;
}

void Sets::note_new(PyObject* set) {
  note_changed(set);
  history_of(set).has_only_grown = true;
}

void Sets::note_added(PyObject* set, Args items) {
  if (trace_.origins.find(set) != nullptr || !history_of(set).has_only_grown) return;
  if (!std::ranges::all_of(items, [&](PyObject* item) { return trace_.sources.is_at_entry(item); }))
    return note_changed(set);
  for (PyObject* item : items) history_of(set).additions.push_back(Ref::borrow(item));
}

void Sets::note_changed(PyObject* set) {
  if (trace_.origins.find(set) != nullptr) return;
  History& history = history_of(set);
  history.has_only_grown = false;
  history.additions.clear();
}

void Sets::guard_layout(PyObject* set) {
  const AccessLog* access_log = heap_.touch(set);
  if (access_log == nullptr) return;
  trace_.adopter.adopt_once(
      trace_.sources.apply(LEGATO_HELPER("layout_of"), {&set, 1}),
      [&] { return access_log->written ? access_log->entry_layout : compat::layout_of(set); }, Adopt::kConstant);
}

void Sets::add_addresses(PyObject* item, Addresses& addresses) {
  const Origin* origin = trace_.origins.find(item);
  const auto add = [&](bool is_outside) {
    if (is_outside) addresses.outside.push_back(item);
    addresses.has_new = addresses.has_new || !is_outside;
  };
  if (PyTuple_Check(item) || PyFrozenSet_Check(item)) {
    const Ref parts = contents_of(item);
    for (PyObject* part : items_of(parts.get())) add_addresses(part, addresses);
  } else if (PyWeakref_CheckRef(item) && referent(item) != nullptr) {
    add_addresses(referent(item), addresses);
  } else if (holds_nan(item)) {
    add(trace_.plain.locate(item) != guard::kNoSource);
  } else if ((origin != nullptr && origin->is_address) ||
             !(is_atom(item) || PyLong_Check(item) || PyUnicode_Check(item) || trace_.origins.is_fixed(item))) {
    add(origin != nullptr && origin->place.at_entry());
  }
}

Sets::Addresses Sets::addresses_in(PyObject* set) {
  Addresses addresses;
  const Ref items = contents_of(set);
  for (PyObject* item : items_of(items.get())) add_addresses(item, addresses);
  return addresses;
}

void Sets::guard_addresses(PyObject* set, Addresses addresses) {
  if (addresses.outside.empty()) return;
  // A key that was added and removed again may have moved another to a different slot, so its address matters too.
  for (size_t i = 0; !history_of(set).has_only_grown && i < trace_.origins.all().size(); ++i) {
    const Origin& origin = trace_.origins.all()[i];
    if (origin.compared && origin.place.at_entry()) addresses.outside.push_back(origin.object);
  }
  for (PyObject* object : addresses.outside) {
    if (guarded_.get(object)) continue;
    guarded_.set(object, true);
    if (Origin* token = trace_.origins.find(object); token != nullptr && token->is_address) {
      trace_.adopter.pin(*token);
      continue;
    }
    const Source source = holds_nan(object) ? trace_.plain.locate(object) : trace_.origins.find(object)->place.source;
    const Source address = trace_.guards.load_call(LEGATO_HELPER("id"), {source});
    trace_.guards.test(address, guard::Test::kEqual, checked(PyLong_FromVoidPtr(trace_.origins.real(object))).get());
  }
}

void Sets::observe(PyObject* set) {
  // The guard on an outside set's items has their order too, until the segment changes it.
  const AccessLog* access_log = heap_.touch(set);
  if (access_log != nullptr && !access_log->written) return;
  guard_layout(set);
  if (PySet_GET_SIZE(set) < 2) return;
  Addresses addresses = addresses_in(set);
  if (addresses.has_new && access_log != nullptr)
    throw Stop{.reason = "the order of a set is read, which depends on the addresses of objects made in this call"};
  history_of(set).is_observed = true;
  guard_addresses(set, std::move(addresses));
}

Sets::Rebuilding Sets::prepare_exit(PyObject* set) {
  Addresses addresses = addresses_in(set);
  if (addresses.has_new) return history_of(set).is_observed ? Rebuilding::kImpossible : Rebuilding::kByLayout;
  if (!addresses.outside.empty() && history_of(set).has_only_grown) return Rebuilding::kByAdding;
  guard_addresses(set, std::move(addresses));
  return Rebuilding::kByLayout;
}

}  // namespace legato::record
