#include "stitch/terms.h"

#include <algorithm>

#include "adapter/memory.h"
#include "adapter/registry.h"
#include "base/helpers.h"
#include "base/values.h"
#include "compat/objects.h"
#include "record/heap.h"
#include "record/identity.h"

namespace legato::stitch {

using guard::Load;
using guard::Source;
using guard::Step;
using guard::Test;
using Kind = Node::Kind;

namespace {

constexpr int kDeepestData = 24;

}  // namespace

Term Terms::add(Node node) {
  const Term term = next();
  nodes_.push_back(std::move(node));
  return term;
}

// Immutable data with no symbol in it.
bool Terms::is_plain(PyObject* object, int depth) const {
  if (by_address_.get(object) != 0 || depth > kDeepestData) return false;
  if (is_atom(object)) return true;
  if (PyFrozenSet_CheckExact(object)) return is_plain(tuple_from(object).get(), depth + 1);
  return (PySlice_Check(object) || (is_plain_sequence(object) && PyTuple_Check(object))) &&
         std::ranges::all_of(parts_of(object), [&](PyObject* part) { return is_plain(part, depth + 1); });
}

Term Terms::constant(PyObject* object) {
  const bool by_value = is_plain(object);
  const uint64_t hash = !by_value           ? mix(0, object)
                        : is_scalar(object) ? mix(1, PyObject_Hash(object))
                                            : mix(2, Py_TYPE(object));
  for (auto [at, end] = interned_.equal_range(hash); at != end; ++at) {
    PyObject* known = (*this)[at->second].object.get();
    if (known == object || (by_value && known != nullptr && same_value(object, known))) return at->second;
  }
  return interned_.emplace(hash, add({Kind::kConstant, Ref::borrow(object)}))->second;
}

Term Terms::add_register(graph::Value value) { return add({.kind = Kind::kRegister, .value = std::move(value)}); }

Term Terms::computed(graph::Statement statement, Kind kind) {
  uint64_t hash = mix(static_cast<uint32_t>(statement.callee), statement.index);
  for (const Term operand : statement.operands) hash = mix(hash, static_cast<uint32_t>(operand));
  for (auto [at, end] = interned_.equal_range(hash); at != end; ++at) {
    const Node& known = (*this)[at->second];
    const graph::Statement& other = known.statement;
    if (known.kind == kind && other.kind == statement.kind && other.callee == statement.callee &&
        other.index == statement.index && other.operands == statement.operands &&
        other.keywords.get() == statement.keywords.get()) {
      return at->second;
    }
  }
  const bool is_data = std::ranges::any_of(statement.operands, [&](Term operand) { return (*this)[operand].is_data; });
  return interned_.emplace(hash, add({.kind = kind, .statement = std::move(statement), .is_data = is_data}))->second;
}

Term Terms::call(graph::Kind kind, PyObject* callee, std::vector<Term> operands) {
  return computed({.kind = kind, .callee = constant(callee), .operands = std::move(operands)});
}

Source Terms::run(Step step) {
  steps_.push_back(std::move(step));
  if (loaded_.run(steps_)) return steps_.size() - 1;
  steps_.pop_back();
  loaded_.truncate(steps_.size());
  throw Unfit{};
}

void Terms::test(Step step) {
  const uint64_t hash = mix(mix(step.load_hash(), static_cast<uint64_t>(step.test)), step.number);
  for (auto [at, end] = tests_.equal_range(hash); at != end; ++at) {
    if (steps_[at->second] == step) return;
  }
  tests_.emplace(hash, run(std::move(step)));
}

Term Terms::guard(Step step) {
  if (step.load == Load::kAgain) {
    test(std::move(step));
    return graph::kNoValue;
  }
  const uint64_t hash = step.load_hash();
  for (auto [at, end] = loads_.equal_range(hash); at != end; ++at) {
    const auto [source, term] = at->second;
    if (!steps_[source].loads_as(step)) continue;
    if (step.test != Test::kNone && !(steps_[source] == step))
      test({.test = step.test, .from = source, .number = step.number, .expected = step.expected});
    return term;
  }
  const Source source = run(std::move(step));
  PyObject* object = loaded_[source];
  Term term = object != nullptr ? Term{by_address_.get(object) - 1} : graph::kNoValue;
  if (term != graph::kNoValue) {
    const Step& last = steps_[source];
    if (last.test != Test::kSame || last.number != (*this)[term].source)
      test({.test = Test::kSame, .from = source, .number = (*this)[term].source});
  } else if (object != nullptr) {
    term = add({Kind::kSource, Ref::borrow(object), source});
    Node& node = (*this)[term];
    if (adapter::is_tensor(object))
      node.value = {.type = Ref::borrow(Py_TYPE(object)), .tensor = adapter::describe(object), .is_tensor = true};
    if (!is_plain(object)) {
      node.symbol = node.object;
      by_address_.set(object, static_cast<uint32_t>(term) + 1);
    }
  }
  if (object == nullptr && steps_[source].test == Test::kNone) steps_[source].test = Test::kAbsent;
  loads_.emplace(hash, std::pair(source, term));
  return term;
}

Source Terms::source_of(Term term) {
  Node& node = (*this)[term];
  LEGATO_ASSERT(node.is_static());
  if (node.source == guard::kNoSource) node.source = run({.load = Load::kConstant, .key = node.object});
  return node.source;
}

void Terms::pin(Term term) {
  const Node& node = (*this)[term];
  if (node.kind == Kind::kSource) test({.test = Test::kEqual, .from = node.source, .expected = node.object});
}

PyTypeObject* Terms::type_of(Term term) {
  const Node& node = (*this)[term];
  if (!node.is_static()) return as_type(node.value.type.get());
  PyTypeObject* type = Py_TYPE(node.object.get());
  if (node.kind == Kind::kSource)
    test({.test = Test::kType, .from = node.source, .expected = weak_reference(as_object(type))});
  return type;
}

// Makes an object that stands for the term at an address of its own. Null for a value that has no such copy.
Ref Terms::new_symbol(Term term) {
  const Node& node = (*this)[term];
  if (PyObject* object = node.object.get()) {
    if (is_scalar(object)) return compat::unshared_copy(object);
    return PyTuple_Check(object) && Py_SIZE(object) > 0 ? pack(Py_TYPE(object), items_of(object)) : Ref();
  }
  // A method can only be bound to an instance of its class.
  const adapter::TypeInfo info =
      node.value.type ? adapter::type_info(as_type(node.value.type.get())) : adapter::TypeInfo{};
  if (info.sort == adapter::Sort::kTensor)
    return legato::call(info.adapter->placeholder.get(), {node.value.type.get()});
  return legato::call(as_object(&PyBaseObject_Type), {});
}

PyObject* Terms::symbol(Term term) {
  if (term == graph::kNoValue) return nullptr;
  Node& node = (*this)[term];
  if (node.symbol) return node.symbol.get();
  if (node.kind == Kind::kConstant) {
    PyObject* object = node.object.get();
    if (!is_plain(object)) guard({.load = Load::kConstant, .key = node.object});
    return object;
  }
  node.symbol = new_symbol(term);
  if (!node.symbol) {
    pin(term);
    return node.object.get();
  }
  by_address_.set(node.symbol.get(), static_cast<uint32_t>(term) + 1);
  return node.symbol.get();
}

PyObject* Terms::copy_of(Term container) {
  Node& node = (*this)[container];
  if (node.copy) return node.copy.get();
  PyObject* object = node.object.get();
  if (node.kind != Kind::kSource || std::ranges::count(written_, container) > 0 ||
      !(PyDict_Check(object) || PyList_Check(object) || PyTuple_Check(object))) {
    throw Refusal{"an iterator over " + (object != nullptr ? brief(object) : "a result") +
                  " is in use across a branch"};
  }
  type_of(container);
  note_read_after_write(container);
  Ref copy;
  if (PyDict_Check(object)) {
    const Source read = source_of(constant(LEGATO_HELPER("contents_of")));
    const Term keys = guard({.load = Load::kApply, .from = read, .operands = {node.source}});
    if (!is_plain((*this)[keys].object.get())) throw Refusal{"a loop over a dict of objects holds a branch"};
    pin(keys);
    copy = checked(PyODict_Check(object) ? PyODict_New() : PyDict_New());
    for (PyObject* key : items_of((*this)[keys].object.get())) {
      const Term item = guard({.load = Load::kDictItem, .from = node.source, .key = Ref::borrow(key)});
      checked_status(PyObject_SetItem(copy.get(), key, symbol(item)));
    }
  } else {
    test({.test = Test::kLength, .from = node.source, .number = static_cast<uint64_t>(Py_SIZE(object))});
    std::vector<PyObject*> items;
    items.reserve(Py_SIZE(object));
    for (Py_ssize_t i = 0; i < Py_SIZE(object); ++i)
      items.push_back(symbol(guard({.load = Load::kItem, .from = node.source, .word = i})));
    copy = pack(PyList_Check(object) ? &PyList_Type : &PyTuple_Type, items);
  }
  if (copy.get() != make_tuple({}).get()) by_address_.set(copy.get(), static_cast<uint32_t>(container) + 1);
  return (node.copy = std::move(copy)).get();
}

Term Terms::term_of(PyObject* object) {
  if (const uint32_t known = by_address_.get(object)) return Term{known - 1};
  if (is_plain(object)) return constant(object);
  return record::goes_by_identity(object) ? guard({.load = Load::kConstant, .key = Ref::borrow(object)})
                                          : graph::kNoValue;
}

void Terms::note_write(Term target) {
  if ((*this)[target].copy) throw Refusal{"a container changes while a loop with a branch goes over it"};
  if (std::ranges::count(written_, target) == 0) written_.push_back(target);
}

void Terms::note_read_after_write(Term container) {
  if ((*this)[container].symbol.get() == (*this)[container].object.get()) read_.push_back(container);
}

guard::Steps Terms::finish() {
  std::ranges::sort(read_);
  read_.erase(std::ranges::unique(read_).begin(), read_.end());
  Step distinct{.test = Test::kDistinct, .number = written_.size()};
  for (const Term term : written_) distinct.operands.push_back(source_of(term));
  for (const Term term : read_) {
    const auto may_be = [&](Term other) {
      return record::family_of((*this)[other].object.get()) == record::family_of((*this)[term].object.get());
    };
    if (std::ranges::count(written_, term) == 0 && std::ranges::any_of(written_, may_be))
      distinct.operands.push_back(source_of(term));
  }
  if (distinct.operands.size() > 1) run(std::move(distinct));
  return steps_;
}

}  // namespace legato::stitch
