#include "stitch/fit.h"

#include <algorithm>

#include "adapter/registry.h"
#include "base/helpers.h"
#include "base/values.h"

namespace legato::stitch {

using guard::Load;
using guard::Step;
using guard::Test;
using Kind = Node::Kind;

namespace {

// They look at how a container or an iterator is made up, and not into its items.
bool reads_structure(PyObject* callee) {
  for (PyObject* reader : {LEGATO_HELPER("size_of"), LEGATO_HELPER("contents_of"), LEGATO_HELPER("peek"),
                           LEGATO_HELPER("held_by"), LEGATO_HELPER("reduced"), LEGATO_HELPER("set_contains"),
                           LEGATO_HELPER("deque_maxlen"), LEGATO_HELPER("layout_of"), LEGATO_HELPER("iterator_field"),
                           _PyType_Lookup(&PyList_Type, LEGATO_NAME("__getitem__"))}) {
    if (callee == reader) return true;
  }
  return false;
}

// Whether the callee is an operator, which gives a constant when it gets constants.
bool is_arithmetic(PyObject* callee) {
  return Py_IS_TYPE(callee, &PyWrapperDescr_Type) ||
         (PyCFunction_Check(callee) && PyCFunction_GET_SELF(callee) == PyCFunction_GET_SELF(LEGATO_HELPER("add")));
}

// Runs a step on objects, which take the places of its `from` and its operands.
Ref run_on(Step step, Args objects) {
  guard::Steps steps;
  for (Py_ssize_t i = 0; i < std::ssize(objects); ++i) steps.push_back({.load = Load::kRoot, .word = i});
  step.from = 0;
  for (size_t i = 0; i < step.operands.size(); ++i) step.operands[i] = i + 1;
  steps.push_back(std::move(step));
  guard::Loaded loaded(objects);
  if (!loaded.run(steps)) throw Unfit{};
  return Ref::borrow(loaded[objects.size()]);
}

void require(bool holds) {
  if (!holds) throw Unfit{};
}

class Fitter {
 public:
  Fitter(Terms& terms, const State& state, Fit& fit) : terms_(terms), state_(state), fit_(fit), model_(*fit.model) {}

  void take(const Step& step) {
    if (step.test == Test::kDistinct) {
      distinguish(step);
      fit_.found.emplace_back();
      return;
    }
    if (step.load != Load::kAgain && is_at_entry(step)) {
      fit_.found.emplace_back(hoist(step, step.test));
      return;
    }
    const Found found = load(step);
    test(step, found);
    fit_.found.push_back(found);
    // The part may use it as a key, for which a model needs its value.
    if (step.test == Test::kEqual && !found.built && !is_static(found))
      fit_.found[step.load == Load::kAgain ? step.from : fit_.found.size() - 1] = {
          terms_.constant(step.expected.get())};
  }

 private:
  [[noreturn]] void refuse() const {
    throw Refusal{"what follows a branch depends on " + guard::describe_source(fit_.part->steps, fit_.found.size())};
  }

  const Found& at(guard::Source source) const { return fit_.found[source]; }
  bool is(const Found& found, Kind kind) const {
    return found.term != graph::kNoValue && terms_[found.term].kind == kind;
  }
  bool is_static(const Found& found) const { return is(found, Kind::kSource) || is(found, Kind::kConstant); }
  PyObject* object_of(const Found& found) const {
    return found.built ? found.built.get() : terms_[found.term].object.get();
  }

  Found found_for(const Ref& object) const {
    const Term term = object ? terms_.term_of(object.get()) : graph::kNoValue;
    return term != graph::kNoValue ? Found{term} : Found{.built = object};
  }

  bool is_written(const Found& found) const {
    return std::ranges::any_of(model_.effects,
                               [&](const auto& effect) { return target_of(effect) == object_of(found); });
  }

  // Whether the step, load and test, gives the same at the stitched segment's entry as at the part's.
  bool is_at_entry(const Step& step) const {
    if (step.load == Load::kRoot || step.compares_registers()) return false;
    if (step.from == guard::kNoSource) return step.load == Load::kWeak;
    const auto is_unchanged = [&](guard::Source source) { return is_static(at(source)) && !is_written(at(source)); };
    return step.load != Load::kApply && is(at(step.from), Kind::kSource) && is_unchanged(step.from) &&
           std::ranges::all_of(step.operands, is_unchanged) && model_.effects.empty();
  }

  guard::Source source_of(const Found& found) {
    if (!is_static(found)) refuse();
    if (!model_.effects.empty()) terms_.note_read_after_write(found.term);
    return terms_.source_of(found.term);
  }

  Found hoist(Step step, Test test) {
    if (step.from != guard::kNoSource) step.from = source_of(at(step.from));
    for (guard::Source& operand : step.operands) operand = source_of(at(operand));
    step.test = test;
    if (test == Test::kNone) {
      step.expected = {};
      step.number = 0;
    }
    return {terms_.guard(std::move(step))};
  }

  Found load(const Step& step) {
    if (step.load == Load::kRoot) return {.built = Ref::borrow(model_.machine.stack()[step.word].frame)};
    if (step.load == Load::kAgain) return at(step.from);
    if (step.load == Load::kConstant) {
      const bool is_data = is_atom(step.key.get()) || has_parts(step.key.get());
      return is_data ? Found{terms_.constant(step.key.get())} : hoist(step, Test::kNone);
    }
    if (step.load == Load::kWeak) return hoist(step, Test::kNone);
    if (step.load == Load::kApply) return apply(step);
    const Found& from = at(step.from);
    if (from.built || is(from, Kind::kConstant)) return read_model(step, object_of(from));
    return is(from, Kind::kSource) ? read_outside(step) : read_result(step, terms_[from.term]);
  }

  Found read_model(Step step, PyObject* from) {
    std::vector<PyObject*> objects{from};
    for (const guard::Source operand : step.operands) {
      const Found& found = at(operand);
      if (!found.built && !is_static(found)) refuse();
      if (!found.built && is_atom(object_of(found))) terms_.pin(found.term);
      objects.push_back(object_of(found));
    }
    step.test = Test::kNone;
    return found_for(run_on(std::move(step), objects));
  }

  // Reads from an outside object. If a store to that place is being held back, the read gives the stored value.
  Found read_outside(const Step& step) {
    for (auto effect = model_.effects.rbegin(); effect != model_.effects.rend(); ++effect) {
      if (target_of(*effect) != object_of(at(step.from)) || step.load == Load::kDict) continue;
      const std::optional<Step> stored = stored_by(*effect);
      if (!stored || stored->load != step.load) refuse();
      if (stored->key && terms_.term_of(stored->key.get()) != terms_.constant(stored->key.get())) refuse();
      const bool same = stored->key
                            ? checked_status(PyObject_RichCompareBool(stored->key.get(), step.key.get(), Py_EQ)) == 1
                            : stored->word == step.word;
      if (same) return found_for(effect->operands.back());
    }
    return hoist(step, Test::kNone);
  }

  // An op's result has no attributes of its own, but an outside tensor in its place may.
  Found read_result(const Step& step, const Node& from) {
    const Term term = at(step.from).term;
    if (step.load == Load::kDict && from.kind == Kind::kRegister)
      return {terms_.computed({.operands = {term}}, Kind::kAttributes)};
    if (step.load == Load::kDictItem && from.kind == Kind::kAttributes) {
      for (const Term tensor : terms_[from.statement.operands[0]].sources) {
        const Term dict = terms_.guard({.load = Load::kDict, .from = terms_.source_of(tensor)});
        if (is_written({dict})) refuse();
        terms_.guard({.load = Load::kDictItem, .test = Test::kAbsent, .from = source_of({dict}), .key = step.key});
      }
      return {};
    }
    if (step.load != Load::kItem || step.word < 0 || step.word >= from.value.length) refuse();
    return {
        terms_.computed({.kind = graph::Kind::kItem, .index = static_cast<uint32_t>(step.word), .operands = {term}})};
  }

  // Gives the term for what was found. A tuple that the model has built is packed from its items.
  Term as_term(const Found& found) {
    if (!found.built) return found.term;
    if (!PyTuple_CheckExact(found.built.get())) refuse();
    std::vector<Term> items;
    for (PyObject* item : items_of(found.built.get())) items.push_back(as_term(found_for(Ref::borrow(item))));
    return result_of(terms_.constant(LEGATO_HELPER("tuple_of")), std::move(items), {});
  }

  Found apply(const Step& step) {
    if (!is_static(at(step.from))) refuse();
    PyObject* callee = object_of(at(step.from));
    if (!step.operands.empty() && at(step.operands[0]).built && reads_structure(callee))
      return read_model(step, callee);
    std::vector<Term> operands;
    for (const guard::Source operand : step.operands) {
      if (is_static(at(operand)) && is_written(at(operand))) refuse();
      operands.push_back(as_term(at(operand)));
    }
    return {result_of(at(step.from).term, std::move(operands), step.key)};
  }

  bool is_changed(adapter::Role role) const {
    using adapter::Role;
    if (role == Role::kStateRead) return state_.wrote_state;
    return state_.wrote_tensor && (role == Role::kMetadata || role == Role::kSizes || role == Role::kValueRead);
  }

  Term result_of(Term callee, std::vector<Term> operands, Ref keywords) {
    PyObject* function = terms_[callee].object.get();
    const adapter::Role role = adapter::role_of(function);
    const auto all = [&](auto holds) {
      return std::ranges::all_of(operands, [&](Term one) { return holds(terms_[one]); });
    };
    if (!is_changed(role) && all([](const Node& node) { return node.is_static(); })) {
      Step step{
          .load = Load::kApply, .key = std::move(keywords), .operands = std::vector<guard::Source>(operands.size())};
      if (is_arithmetic(function) && all([](const Node& node) { return node.kind == Kind::kConstant; })) {
        std::vector<PyObject*> objects{function};
        for (const Term operand : operands) objects.push_back(terms_[operand].object.get());
        return terms_.constant(run_on(std::move(step), objects).get());
      }
      step.from = terms_.source_of(callee);
      for (size_t i = 0; i < operands.size(); ++i) step.operands[i] = source_of({operands[i]});
      return terms_.guard(std::move(step));
    }
    if (!all([](const Node& node) { return node.kind != Kind::kAttributes; })) refuse();
    if (function == LEGATO_HELPER("tuple_of"))
      return terms_.call(graph::Kind::kPack, as_object(&PyTuple_Type), std::move(operands));
    if (function == LEGATO_HELPER("list_of"))
      return terms_.call(graph::Kind::kPack, as_object(&PyList_Type), std::move(operands));
    const bool reads = (role != adapter::Role::kUnknown && role != adapter::Role::kPure) ||
                       !all([](const Node& node) { return !node.value.is_tensor; });
    return terms_.computed({.kind = reads ? graph::Kind::kRead : graph::Kind::kScalar,
                            .callee = terms_.constant(function),
                            .keywords = std::move(keywords),
                            .operands = std::move(operands)});
  }

  void test(Step step, const Found& found) {
    if (step.test == Test::kNone) return;
    if (step.test == Test::kSame || step.test == Test::kDifferent)
      return identify(found, at(step.number), step.test == Test::kSame);
    const bool is_null = !found.built && found.term == graph::kNoValue;
    if (is_null || step.test == Test::kAbsent) return require(is_null && step.test == Test::kAbsent);
    // Equal constants have one term, whichever object each is.
    if (step.test == Test::kEqual || (step.test == Test::kIs && is(found, Kind::kConstant)))
      return equate(found, step.expected.get());
    if (step.load != Load::kAgain) step.word = 0;
    Step only{.test = step.test, .word = step.word, .number = step.number, .expected = step.expected};
    if (found.built || is(found, Kind::kConstant)) {
      run_on(std::move(only), {{object_of(found)}});
      return;
    }
    if (!is(found, Kind::kSource)) return test_result(step, found.term);
    if (step.test == Test::kLength && is_written(found)) refuse();
    if (step.compares_registers()) only.number = source_of(at(step.number));
    only.from = source_of(found);
    terms_.guard(std::move(only));
  }

  void test_result(const Step& step, Term term) {
    Node& node = terms_[term];
    if (step.test == Test::kIs) return equate({term}, step.expected.get());
    if (step.test == Test::kIsWeak) return equate({term}, referent(step.expected.get()));
    if (step.test != Test::kType && step.test != Test::kLength) refuse();
    if (node.kind == Kind::kAttributes) return;
    // A statement checks its result's type and length.
    const bool is_open = node.kind == Kind::kComputed;
    if (step.test == Test::kType) {
      PyObject* type = referent(step.expected.get());
      if (is_open && !node.value.type) node.value.type = Ref::borrow(type);
      require(type != nullptr && node.value.type.get() == type);
      if (is_open && adapter::type_info(as_type(type)).sort == adapter::Sort::kTensor) refuse();
    } else {
      if (is_open && node.value.length < 0) node.value.length = static_cast<int32_t>(step.number);
      require(node.value.length == static_cast<int32_t>(step.number));
    }
    if (is_open) fit_.conditions.push_back({term});
  }

  void equate(const Found& found, PyObject* expected) {
    require(expected != nullptr);
    if (PyObject* built = found.built.get()) {
      require(Py_TYPE(built) == Py_TYPE(expected));
      if (!PyTuple_Check(built) && !PyList_Check(built) && !PySlice_Check(built)) refuse();
      require(parts_of(built).size() == parts_of(expected).size());
      for (size_t i = 0; i < parts_of(built).size(); ++i)
        equate(found_for(Ref::borrow(parts_of(built)[i])), parts_of(expected)[i]);
      return;
    }
    const Node& node = terms_[found.term];
    if (node.kind == Kind::kConstant) return require(same_value(expected, node.object.get()));
    if (node.kind == Kind::kSource) {
      terms_.guard({.test = Test::kEqual, .from = node.source, .expected = Ref::borrow(expected)});
      return;
    }
    require(node.kind != Kind::kAttributes &&
            (!node.value.type || node.value.type.get() == as_object(Py_TYPE(expected))));
    fit_.conditions.push_back({found.term, Ref::borrow(expected)});
  }

  void identify(const Found& left, const Found& right, bool same) {
    if (same && is(left, Kind::kConstant) && is_static(right)) return equate(right, object_of(left));
    if (same && is(right, Kind::kConstant) && is_static(left)) return equate(left, object_of(right));
    if (left.built || right.built || left.term == right.term || left.term == graph::kNoValue ||
        right.term == graph::kNoValue)
      return require((left.built.get() == right.built.get() && left.term == right.term) == same);
    if (is_static(left) && is_static(right)) {
      terms_.guard(
          {.test = same ? Test::kSame : Test::kDifferent, .from = source_of(left), .number = source_of(right)});
      return;
    }
    if (is(left, Kind::kAttributes) && is(right, Kind::kAttributes))
      return identify({terms_[left.term].statement.operands[0]}, {terms_[right.term].statement.operands[0]}, same);
    const auto is_new = [&](const Found& found) {
      const Node& node = terms_[found.term];
      return node.kind == Kind::kAttributes ||
             (node.kind == Kind::kRegister && node.value.is_tensor && !node.is_merged);
    };
    const bool may_be_one =
        terms_[left.term].is_merged || terms_[right.term].is_merged || !(is_new(left) || is_new(right));
    if (!may_be_one || is(left, Kind::kAttributes) || is(right, Kind::kAttributes)) return require(!same);
    ++fit_.alias_tests;
    fit_.conditions.push_back(
        {terms_.call(graph::Kind::kScalar, LEGATO_HELPER("is_"), {left.term, right.term}), boolean(same)});
  }

  void distinguish(const Step& step) {
    Step outside{.test = Test::kDistinct};
    for (size_t i = 0; i < step.operands.size(); ++i) {
      const Found& one = at(step.operands[i]);
      for (size_t j = 0; j < std::min<size_t>(i, step.number); ++j) {
        const Found& other = at(step.operands[j]);
        if (!is_static(one) || !is_static(other)) identify(one, other, false);
      }
      if (!is_static(one)) continue;
      outside.operands.push_back(terms_.source_of(one.term));
      outside.number += i < step.number ? 1 : 0;
    }
    if (outside.number > 0 && outside.operands.size() > 1) terms_.guard(std::move(outside));
  }

  Terms& terms_;
  const State& state_;
  Fit& fit_;
  Model& model_;
};

}  // namespace

std::vector<Fit> fits_for(Terms& terms, const State& state, std::vector<std::shared_ptr<runtime::Segment>> variants) {
  std::vector<Fit> fits;
  for (; !variants.empty(); variants.pop_back()) {
    Fit fit{variants.back(), std::make_unique<Model>(terms, state)};
    Fitter fitter(terms, state, fit);
    try {
      for (const Step& step : fit.part->steps) fitter.take(step);
    } catch (const Unfit&) {
      continue;
    }
    fits.push_back(std::move(fit));
  }
  std::ranges::stable_sort(fits, {}, &Fit::alias_tests);
  return fits;
}

}  // namespace legato::stitch
