#include "record/guards.h"

#include <functional>

#include "record/identity.h"

namespace legato::record {

using guard::Load;
using guard::Step;
using guard::Test;

Source Guards::add_step(Step step) {
  uint64_t path = mix(static_cast<uint64_t>(step.load), step.word);
  if (step.from != guard::kNoSource) path = mix(path, recording_.paths[step.from]);
  if (PyObject* key = step.key.get(); key != nullptr && step.load != Load::kApply) {
    if (step.load == Load::kWeak) key = referent(key);
    path = is_scalar(key) ? mix(path, PyObject_Hash(key)) : mix(path, key);
  }
  for (const Source operand : step.operands) path = mix(path, recording_.paths[operand]);
  recording_.paths.push_back(path);
  recording_.last_reads.emplace_back();
  recording_.step_sites.push_back(machine_.depth() > 0 ? machine_.site() : 0);
  recording_.steps.push_back(std::move(step));
  return recording_.steps.size() - 1;
}

template <class Same>
Source Guards::find_or_add(Step& step, uint64_t hash, Same same) {
  const auto key = [&] { return reinterpret_cast<const void*>(hash | 1U); };
  for (; const uint32_t known = loads_.get(key()); hash += 2) {
    if (std::invoke(same, recording_.steps[known - 1], step)) return known - 1;
  }
  const Source source = add_step(std::move(step));
  loads_.set(key(), source + 1);
  return source;
}

Source Guards::load(Step step) { return find_or_add(step, step.load_hash(), &Step::loads_as); }

Source Guards::constant_source(PyObject* object) {
  if (origins_.is_fixed(object) && !is_permanent(object)) {
    return load({.load = Load::kWeak, .key = weak_reference(object)});
  }
  return load({.load = Load::kConstant, .key = Ref::borrow(object)});
}

Source Guards::load_item(Source source, PyObject* sequence, size_t index) {
  if (!PySlice_Check(sequence))
    return load({.load = Load::kItem, .from = source, .word = static_cast<Py_ssize_t>(index)});
  const auto offset = static_cast<Py_ssize_t>(offsetof(PySliceObject, start) + index * sizeof(PyObject*));
  return load({.load = Load::kField, .from = source, .word = offset});
}

void Guards::start_verifying() {
  machine_.list_frames(roots_);
  verified_ = std::make_unique<guard::Loaded>(roots_);
}

void Guards::verify() {
  if (!verified_) return;
  if (!verified_->run(recording_.steps)) {
    const std::string guard = guard::describe_test(recording_.steps, verified_->size() - 1);
    verified_.reset();
    throw_error(PyExc_SystemError, "a bug in Legato: the guard `%s` fails on the call that made it", guard.c_str());
  }
  // Its references would keep the recorder from seeing an object die.
  if (!origins_.finalizables().empty()) verified_.reset();
}

void Guards::test(Source source, Test test, PyObject* expected, uint64_t number) {
  const bool joins = source + 1 == recording_.steps.size() && recording_.steps.back().test == Test::kNone;
  Step step = joins ? std::move(recording_.steps.back()) : Step{.from = source};
  step.test = test;
  step.expected = Ref::borrow(expected);
  step.number = number;
  if (joins) {
    recording_.steps.back() = std::move(step);
    return verify();
  }
  find_or_add(step, mix(mix(step.load_hash(), static_cast<uint64_t>(test)), number), std::equal_to());
  verify();
}

void Guards::test_word(Source source, PyObject* object, Py_ssize_t offset, PyObject* keep) {
  add_step({.test = Test::kWord,
            .from = source,
            .word = offset,
            .number = reinterpret_cast<uintptr_t>(field_at(object, offset)),
            .expected = Ref::borrow(keep)});
  verify();
}

void Guards::test_distinct(std::vector<Source> sources, size_t leading) {
  if (leading == 0 || sources.size() < 2) return;
  add_step({.test = Test::kDistinct, .number = leading, .operands = std::move(sources)});
}

}  // namespace legato::record
