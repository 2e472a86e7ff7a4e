#include "guard/shortcut.h"

#include <algorithm>

#include "base/hash.h"
#include "base/helpers.h"
#include "base/values.h"
#include "compat/objects.h"

namespace legato::guard {
namespace {

uint64_t word_at(const void* address) { return *static_cast<const uint64_t*>(address); }

uint64_t stamp_of(PyObject* value) {
  const void* stamp = value != nullptr && PyDict_Check(value) ? compat::dict_stamp(value) : nullptr;
  return stamp != nullptr ? word_at(stamp) : 0;
}

// Plain data that cannot change while it is kept.
bool is_frozen(PyObject* value) {
  if (PyList_Check(value)) return false;
  return (!PyTuple_Check(value) && !PySlice_Check(value)) || std::ranges::all_of(parts_of(value), is_frozen);
}

}  // namespace

Snapshot::Snapshot(const Steps& steps, const Loaded& loaded) {
  for (Source i = 0; i < steps.size(); ++i) {
    values.push_back(loaded[i]);
    stamps.push_back(stamp_of(loaded[i]));
  }
}

void Snapshot::blur(const Snapshot& earlier) {
  static constexpr char kNoObject = 0;
  for (size_t i = 0; i < earlier.values.size(); ++i) {
    if (values[i] != earlier.values[i]) values[i] = &kNoObject;
    if (stamps[i] != earlier.stamps[i]) stamps[i] = 0;
  }
}

class ShortcutPlanner {
 public:
  ShortcutPlanner(Shortcut& shortcut, const Steps& steps, const Snapshot& before, const Loaded& now)
      : shortcut_(shortcut), steps_(steps), before_(before), now_(now), fixed_(steps.size()) {}

  void plan(std::span<const Source> wanted) {
    std::vector<Step> rest;
    std::vector<Source> origins;
    for (Source i = 0; i < steps_.size(); ++i) {
      const Step& step = steps_[i];
      fixed_[i] = before_.values[i] == now_[i] && fix_load(step, now_[i]);
      if (fixed_[i] && fix_test(step, now_[i])) continue;
      rest.push_back(step);
      origins.push_back(i);
      if (fixed_[i] && step.load != Load::kAgain) {
        rest.back().load = Load::kAgain;
        rest.back().from = i;
        rest.back().operands.clear();
      }
    }
    renumber(std::move(rest), origins, wanted);
  }

 private:
  void word(const void* address) {
    if (probed_.get(address)) return;
    probed_.set(address, true);
    shortcut_.words_.push_back({address, word_at(address)});
  }

  void look_up(Shortcut::Lookup lookup) {
    lookup.words_before = shortcut_.words_.size();
    shortcut_.lookups_.push_back(lookup);
  }

  bool stamp(PyTypeObject* type) {
    const void* address = compat::type_stamp(type);
    if (address != nullptr) word(address);
    return address != nullptr;
  }

  void alive(const Ref& weak) { word(&reinterpret_cast<PyWeakReference*>(weak.get())->wr_object); }

  bool is_unchanged(Source dict) const {
    return before_.stamps[dict] != 0 && stamp_of(now_[dict]) == before_.stamps[dict];
  }

  // Adds the probes that prove that the step loads `value` again.
  bool fix_load(const Step& step, PyObject* value) {
    if (step.load == Load::kField && steps_[step.from].load == Load::kRoot) {
      look_up({.root = static_cast<uint32_t>(steps_[step.from].word), .offset = step.word, .expected = value});
      return true;
    }
    if (step.from != kNoSource && !fixed_[step.from]) return false;
    PyObject* from = step.from != kNoSource ? now_[step.from] : nullptr;
    switch (step.load) {
      case Load::kConstant:
      case Load::kAgain:
        return true;
      case Load::kWeak:
        alive(step.key);
        return true;
      case Load::kField:
        word(&field_at(from, step.word));
        return true;
      case Load::kDict: {
        PyObject** place = compat::dict_place(from);
        if (place != nullptr) word(place);
        return place != nullptr;
      }
      case Load::kDictItem:
        if (is_unchanged(step.from)) {
          word(compat::dict_stamp(from));
        } else if (PyUnicode_CheckExact(step.key.get())) {
          look_up({.dict = from, .key = step.key.get(), .expected = value});
        } else {
          return false;
        }
        return true;
      case Load::kItem:
        word(&reinterpret_cast<PyVarObject*>(from)->ob_size);
        if (PyList_Check(from)) word(&reinterpret_cast<PyListObject*>(from)->ob_item);
        if (value != nullptr) word(&items_of(from)[step.word < 0 ? step.word + Py_SIZE(from) : step.word]);
        return true;
      case Load::kLookup:
        return stamp(as_type(from));
      case Load::kApply:
        return from == LEGATO_HELPER("size_of") && fix_size(step.operands[0]);
      default:
        return false;
    }
  }

  // Each module has a few dicts of hooks, of which only the size is read. A small size is always the same object.
  bool fix_size(Source container) {
    constexpr Py_ssize_t kLargestShared = 256;
    PyObject* dict = now_[container];
    if (!fixed_[container] || !PyDict_Check(dict) || PyDict_GET_SIZE(dict) > kLargestShared) return false;
    word(&reinterpret_cast<PyDictObject*>(dict)->ma_used);
    return true;
  }

  // The address is the same, but unless a stamped dict holds the object it may be a new one's. So whatever a test reads
  // must be probed too.
  bool fix_test(const Step& step, PyObject* value) {
    if (step.compares_registers() && !fixed_[step.number]) return false;
    switch (step.test) {
      case Test::kType:
        if (step.load == Load::kDictItem && is_unchanged(step.from) && is_immutable(Py_TYPE(value)) &&
            !PyModule_Check(value))
          return true;
        word(&value->ob_type);
        [[fallthrough]];
      case Test::kIsWeak:
        alive(step.expected);
        return true;
      case Test::kEqual:
        if (!is_frozen(value)) return false;
        if (value != step.expected.get()) shortcut_.kept_.push_back(Ref::borrow(value));
        return true;
      case Test::kLength:
        word(&reinterpret_cast<PyVarObject*>(value)->ob_size);
        return true;
      case Test::kWord:
        word(&field_at(value, step.word));
        return true;
      case Test::kSubtype:
      case Test::kNotSubtype:
        return stamp(as_type(value));
      case Test::kDistinct:
        return std::ranges::all_of(step.operands, [&](Source source) { return fixed_[source]; });
      default:
        return true;
    }
  }

  // Gives the fixed values that are still needed the first registers, and the remaining steps the next.
  void renumber(std::vector<Step> rest, const std::vector<Source>& origins, std::span<const Source> wanted) {
    std::vector<Source> places(steps_.size(), kNoSource);
    const auto for_each_use = [&](auto&& visit) {
      for (Step& step : rest) {
        if (step.from != kNoSource) visit(step.from);
        if (step.compares_registers()) visit(step.number);
        for (Source& operand : step.operands) visit(operand);
      }
      for (Source& output : shortcut_.outputs_) visit(output);
    };
    shortcut_.outputs_.assign(wanted.begin(), wanted.end());
    for_each_use([&](auto& source) {
      if (!fixed_[source] || places[source] != kNoSource) return;
      places[source] = shortcut_.fixed_.size();
      shortcut_.fixed_.push_back(now_[source]);
    });
    for (size_t i = 0; i < origins.size(); ++i) {
      if (!fixed_[origins[i]]) places[origins[i]] = shortcut_.fixed_.size() + i;
    }
    for_each_use([&](auto& source) { source = places[source]; });
    shortcut_.rest_.resize(shortcut_.fixed_.size());
    std::ranges::move(rest, std::back_inserter(shortcut_.rest_));
    shortcut_.varying_ = origins;
    place_the_unneeded(std::move(places));
  }

  void place_the_unneeded(std::vector<Source> places) {
    AddressMap<Source> known;
    for (Source i = 0; i < places.size(); ++i) {
      if (places[i] != kNoSource) continue;
      const void* key = now_[i] != nullptr ? static_cast<const void*>(now_[i]) : this;
      if (known.get(key) == 0) {
        shortcut_.unneeded_.push_back(now_[i]);
        known.set(key, shortcut_.rest_.size() + shortcut_.unneeded_.size());
      }
      places[i] = known.get(key) - 1;
    }
    shortcut_.places_ = std::move(places);
  }

  Shortcut& shortcut_;
  const Steps& steps_;
  const Snapshot& before_;
  const Loaded& now_;
  std::vector<bool> fixed_;
  AddressMap<bool> probed_;
};

Shortcut::Shortcut(const Steps& steps, std::span<const Source> wanted, const Snapshot& before, const Loaded& now) {
  ShortcutPlanner(*this, steps, before, now).plan(wanted);
}

bool Shortcut::words_pass(size_t first, size_t last) const {
  // The call before has pushed these scattered words out of the cache. To prefetch even a stale address is harmless.
  constexpr size_t kAhead = 32;
  for (size_t i = first; i < last; ++i) {
    __builtin_prefetch(words_[std::min(i + kAhead, words_.size() - 1)].address);
    if (word_at(words_[i].address) != words_[i].expected) return false;
  }
  return true;
}

bool Shortcut::probes_pass(Args roots) const {
  size_t done = 0;
  for (const Lookup& lookup : lookups_) {
    if (!words_pass(std::exchange(done, lookup.words_before), lookup.words_before)) return false;
    PyObject* found =
        lookup.dict != nullptr ? PyDict_GetItem(lookup.dict, lookup.key) : field_at(roots[lookup.root], lookup.offset);
    if (found != lookup.expected) return false;
  }
  return words_pass(done, words_.size());
}

void Shortcut::load_the_rest(Loaded& loaded) const {
  for (PyObject* value : unneeded_) loaded.push(Py_XNewRef(value));
}

bool Shortcut::run(Loaded& loaded) const {
  if (!probes_pass(loaded.roots())) return false;
  for (PyObject* value : fixed_) loaded.push(Py_XNewRef(value));
  if (loaded.run(rest_)) return true;
  loaded.truncate(0);
  return false;
}

}  // namespace legato::guard
