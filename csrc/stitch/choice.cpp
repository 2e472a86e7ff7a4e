// One step along a path: the variants at its position become tests, and after those their statements.
#include <algorithm>
#include <unordered_map>

#include "base/helpers.h"
#include "base/values.h"
#include "stitch/fit.h"

namespace legato::stitch {
namespace {

// It is copied for each side of a test, with what has been computed and found out so far.
class Choice {
 public:
  Choice(Terms& terms, std::shared_ptr<const State> state)
      : terms_(terms), before_(std::make_shared<Piece>(Piece{std::move(state)})) {}

  void make(Arm& leaf, std::vector<Fit*> fits) {
    Fit& first = *fits.front();
    for (const Condition& condition : first.conditions) {
      const Term value = compute(leaf, condition.subject);
      if (!condition.expected || outcomes_.contains(condition.subject)) continue;
      std::vector<Fit*> others = fits;
      std::erase_if(others, [&](const Fit* fit) { return asks(*fit, condition, true); });
      std::erase_if(fits, [&](const Fit* fit) { return asks(*fit, condition, false); });
      if (!others.empty()) return fork(leaf, condition, std::move(fits), std::move(others));
      insist(leaf, condition, value);
    }
    inline_part(leaf, first);
  }

 private:
  // Whether the fit tests the same subject, and wants the same or another value.
  static bool asks(const Fit& fit, const Condition& condition, bool same) {
    return std::ranges::any_of(fit.conditions, [&](const Condition& own) {
      return own.subject == condition.subject && own.expected &&
             same_value(own.expected.get(), condition.expected.get()) == same;
    });
  }

  Term compute(Arm& leaf, Term term) {
    if (term == graph::kNoValue || terms_[term].kind != Node::Kind::kComputed) return term;
    if (const auto known = computed_.find(term); known != computed_.end()) return known->second;
    graph::Statement statement = terms_[term].statement;
    for (Term& operand : statement.operands) operand = compute(leaf, operand);
    statement.result = terms_.add_register(terms_[term].value);
    terms_[statement.result].is_data = terms_[term].is_data;
    return computed_[term] = leaf.pending.lines.emplace_back(Line{std::move(statement), before_}).statement.result;
  }

  void insist(Arm& leaf, const Condition& condition, Term value) {
    PyObject* expected = condition.expected.get();
    outcomes_[condition.subject] = expected;
    if (terms_[value].is_data && is_bool(condition)) return leaf.require(value, expected == Py_True, before_);
    leaf.pending.lines.push_back(
        {{.kind = graph::Kind::kCheck, .operands = {value, terms_.constant(expected)}}, before_});
  }

  // Whether the subject can be nothing but True or False.
  bool is_bool(const Condition& condition) const {
    if (!PyBool_Check(condition.expected.get())) return false;
    return terms_[computed_.contains(condition.subject) ? computed_.at(condition.subject) : condition.subject]
               .value.type.get() == as_object(&PyBool_Type);
  }

  void fork(Arm& leaf, const Condition& condition, std::vector<Fit*> agreeing, std::vector<Fit*> others) {
    PyObject* expected = condition.expected.get();
    const Term value = compute(leaf, condition.subject);
    Choice passed = *this;
    Term test = value;
    if (is_bool(condition)) {
      passed.outcomes_[condition.subject] = expected;
      outcomes_[condition.subject] = expected == Py_True ? Py_False : Py_True;
    } else {
      test = compute(leaf, terms_.call(graph::Kind::kScalar, LEGATO_HELPER("eq"), {value, terms_.constant(expected)}));
    }
    const size_t side = test == value && expected == Py_False ? 1 : 0;
    leaf.branch = std::make_unique<Branch>(Branch{test, before_, {Arm(leaf.state), Arm(leaf.state)}});
    Arm& taken = leaf.branch->arms[side];
    // `==` does not tell 0.0 from -0.0, nor 1 from True.
    if (test != value) passed.insist(taken, condition, value);
    // A part goes into one arm only, since that uses up its model.
    std::erase_if(agreeing, [&](Fit* fit) { return std::ranges::count(others, fit) > 0; });
    passed.make(taken, std::move(agreeing));
    make(leaf.branch->arms[1 - side], std::move(others));
  }

  void inline_part(Arm& leaf, Fit& fit) {
    const runtime::Segment& part = *fit.part;
    const graph::Graph& graph = part.graph;
    auto piece =
        std::make_shared<Piece>(Piece{before_->state, fit.part, std::vector(graph.values.size(), graph::kNoValue)});
    std::vector<Term>& terms = piece->terms;
    std::unordered_map<graph::ValueId, PyObject*> built;
    for (size_t i = 0; i < graph.inputs.size(); ++i) {
      const Found& found = fit.found[part.sources[i]];
      terms[graph::index_of(graph.inputs[i])] = compute(leaf, found.term);
      if (found.built) built[graph.inputs[i]] = found.built.get();
    }
    const auto term_of = [&](graph::ValueId id) {
      if (id == graph::kNoValue) return id;
      if (built.contains(id)) throw Refusal{"a leaf gets " + brief(built[id]) + ", which was made before a branch"};
      const Term term = graph::is_constant(id) ? terms_.constant(graph.constant(id)) : terms[graph::index_of(id)];
      if (terms_[term].kind == Node::Kind::kAttributes) throw Refusal{"a tensor's attributes are used after a branch"};
      return term;
    };
    State state = *before_->state;
    for (uint32_t i = 0; i < graph.body.statements.size(); ++i) {
      graph::Statement statement = graph.body.statements[i];
      statement.callee = term_of(statement.callee);
      for (Term& operand : statement.operands) operand = term_of(operand);
      if (statement.result != graph::kNoValue) {
        graph::Value value = graph.value(statement.result);
        value.same_as = term_of(value.same_as);
        const Term result = terms_.add_register(std::move(value));
        statement.result = terms[graph::index_of(statement.result)] = result;
        terms_[result].is_data =
            (part.fork && i + 1 == graph.body.statements.size()) ||
            (statement.kind == graph::Kind::kScalar &&
             std::ranges::any_of(statement.operands, [&](Term one) { return terms_[one].is_data; }));
      }
      for (Term& released : statement.releases) released = term_of(released);
      state.wrote_tensor = state.wrote_tensor || statement.writes;
      state.wrote_state = state.wrote_state || statement.kind == graph::Kind::kState;
      leaf.pending.lines.push_back({std::move(statement), piece, i});
    }
    fit.model->take_exit(
        part.exit, [&](graph::ValueId id) { return built.contains(id) ? built[id] : terms_.symbol(term_of(id)); });
    fit.model->describe(state);
    if (part.fork) state.fork = part.fork;
    if (!part.ends_at_joint) state.ending = fit.part;
    leaf.state = std::make_shared<State>(std::move(state));
  }

  Terms& terms_;
  std::shared_ptr<const Piece> before_;
  std::unordered_map<Term, Term> computed_;
  std::unordered_map<Term, PyObject*> outcomes_;
};

// A comparison's result is checked to be a bool, so that an `if` on it leaves no third case.
void type_conditions(Terms& terms, const std::vector<Fit>& fits) {
  for (const Fit& fit : fits) {
    for (const Condition& condition : fit.conditions) {
      Node& node = terms[condition.subject];
      if (node.kind == Node::Kind::kComputed && !node.value.type && condition.expected &&
          PyBool_Check(condition.expected.get()))
        node.value.type = Ref::borrow(&PyBool_Type);
    }
  }
}

}  // namespace

void choose(Terms& terms, Arm& leaf, std::vector<Fit>& fits) {
  type_conditions(terms, fits);
  std::vector<Fit*> all;
  all.reserve(fits.size());
  for (Fit& fit : fits) all.push_back(&fit);
  Choice(terms, leaf.state).make(leaf, std::move(all));
}

}  // namespace legato::stitch
