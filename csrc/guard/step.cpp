#include "guard/step.h"

#include <algorithm>

#include "base/hash.h"
#include "base/interruptions.h"
#include "base/values.h"

namespace legato::guard {
namespace {

bool same_constant(const Ref& left, const Ref& right) {
  return left.get() == right.get() || (left && same_value(left.get(), right.get()));
}

bool is_dead_reference(const Ref& weak) { return referent(weak.get()) == nullptr; }

// False if the look-up raised.
bool dict_item(PyObject* dict, PyObject* key, PyObject*& value) {
  value = Py_XNewRef(PyDict_GetItemWithError(dict, key));
  return value != nullptr || PyErr_Occurred() == nullptr;
}

template <class Operand>
[[gnu::always_inline]] inline bool load_with(const Step& step, PyObject* from, Operand operand, PyObject*& value) {
  switch (step.load) {
    case Load::kRoot:
      return false;
    case Load::kConstant:
      value = Py_NewRef(step.key.get());
      return true;
    case Load::kWeak:
      value = Py_XNewRef(referent(step.key.get()));
      return value != nullptr;
    case Load::kAgain:
      value = Py_XNewRef(from);
      return true;
    case Load::kField:
      value = Py_XNewRef(field_at(from, step.word));
      return true;
    case Load::kDict:
      value = PyObject_GenericGetDict(from, nullptr);
      return value != nullptr;
    case Load::kDictItem:
      return dict_item(from, step.key.get(), value);
    case Load::kDictItemAt:
      return dict_item(from, operand(0), value);
    case Load::kItem: {
      const Args items = items_of(from);
      const auto index = static_cast<size_t>(step.word < 0 ? step.word + Py_SIZE(from) : step.word);
      value = index < items.size() ? Py_NewRef(items[index]) : nullptr;
      return true;
    }
    case Load::kLookup:
      value = Py_XNewRef(_PyType_Lookup(as_type(from), step.key.get()));
      return true;
    case Load::kApply: {
      SmallVector<PyObject*, 8> args;
      for (size_t i = 0; i < step.operands.size(); ++i) args.push_back(operand(i));
      value = invoke(from, args, step.key.get());
      return value != nullptr;
    }
  }
  return false;
}

}  // namespace

bool Step::loads_as(const Step& other) const {
  if (load != other.load || from != other.from || word != other.word || operands != other.operands) return false;
  return load == Load::kApply ? same_constant(key, other.key) : key.get() == other.key.get();
}

bool Step::operator==(const Step& other) const {
  if (!loads_as(other) || test != other.test || number != other.number) return false;
  return test == Test::kEqual ? same_constant(expected, other.expected) : expected.get() == other.expected.get();
}

uint64_t Step::load_hash() const {
  uint64_t hash = mix(mix(static_cast<uint64_t>(load) << 32U | from, word), load == Load::kApply ? nullptr : key.get());
  for (const Source operand : operands) hash = mix(hash, operand);
  return hash;
}

bool Step::is_dead() const {
  return (load == Load::kWeak && is_dead_reference(key)) ||
         ((test == Test::kIsWeak || test == Test::kType) && is_dead_reference(expected));
}

void Loaded::truncate(size_t size) {
  while (values_.size() > size) {
    PyObject* value = values_.back();
    values_.pop_back();
    Py_XDECREF(value);
  }
}

[[gnu::always_inline]] inline bool Loaded::load(const Step& step, PyObject*& value) const {
  if (step.load == Load::kRoot) {
    value = Py_NewRef(roots_[step.word]);
    return true;
  }
  const auto operand = [&](size_t i) { return values_[step.operands[i]]; };
  return load_with(step, step.from != kNoSource ? values_[step.from] : nullptr, operand, value);
}

bool load_from(const Step& step, PyObject* from, Args operands, PyObject*& value) {
  return load_with(step, from, [&](size_t i) { return operands[i]; }, value);
}

[[gnu::always_inline]] inline bool Loaded::passes(const Step& step, PyObject* value) const {
  switch (step.test) {
    case Test::kNone:
      return true;
    case Test::kAbsent:
      return value == nullptr;
    case Test::kIs:
      return value == step.expected.get();
    case Test::kIsWeak:
      return value != nullptr && value == referent(step.expected.get());
    case Test::kType:
      return value != nullptr && as_object(Py_TYPE(value)) == referent(step.expected.get());
    case Test::kEqual:
      return value == step.expected.get() || same_value(step.expected.get(), value);
    case Test::kLength:
      return Py_SIZE(value) == static_cast<Py_ssize_t>(step.number);
    case Test::kWord:
      return reinterpret_cast<uintptr_t>(field_at(value, step.word)) == step.number;
    case Test::kSame:
      return value == values_[step.number];
    case Test::kDifferent:
      return value != values_[step.number];
    case Test::kSubtype:
    case Test::kNotSubtype:
      return (PyType_IsSubtype(as_type(value), as_type(values_[step.number])) != 0) == (step.test == Test::kSubtype);
    case Test::kDistinct:
      return are_distinct(step);
  }
  return false;
}

bool Loaded::are_distinct(const Step& step) const {
  SmallVector<PyObject*, 16> written;
  for (size_t i = 0; i < step.number; ++i) written.push_back(values_[step.operands[i]]);
  std::ranges::sort(written);
  if (std::ranges::adjacent_find(written) != written.end()) return false;
  return std::none_of(step.operands.begin() + static_cast<Py_ssize_t>(step.number), step.operands.end(),
                      [&](Source other) { return std::ranges::binary_search(written, values_[other]); });
}

bool Loaded::run(std::span<const Step> steps) {
  values_.reserve(steps.size());
  constexpr ptrdiff_t kAhead = 8;  // steps: a large model's call has pushed their objects out of the cache
  for (const Step& step : steps.subspan(values_.size())) {
    if (steps.data() + steps.size() - &step > kAhead) {
      __builtin_prefetch((&step)[kAhead].key.get());
      __builtin_prefetch((&step)[kAhead].expected.get());
    }
    PyObject* value = nullptr;
    const bool loaded = load(step, value);
    values_.push_back(value);
    if (!loaded) {
      // A signal's exception, raised in Python that a step ran, is not the step's to swallow.
      if (is_interrupted()) throw PythonError{};
      PyErr_Clear();
      return false;
    }
    if (!passes(step, value)) return false;
  }
  return true;
}

}  // namespace legato::guard
