#include "tensor/size.h"

#include <algorithm>

namespace legato::tensor {
namespace {

// A longer polynomial is pinned, so that arithmetic on sizes takes a bounded time.
constexpr size_t kMostTerms = 64;
constexpr size_t kMostDegree = 16;

using Factors = Polynomial::key_type;

Polynomial terms_of(Size size) {
  if (!size.is_constant()) return *size.expression().terms;
  return size.hint() == 0 ? Polynomial() : Polynomial{{{}, size.hint()}};
}

// Adds `terms` times one more term to `sum`.
void add_product(Polynomial& sum, const Polynomial& terms, const Factors& factors, int64_t coefficient) {
  for (const auto& [own_factors, own_coefficient] : terms) {
    Factors product;
    std::ranges::merge(own_factors, factors, std::back_inserter(product));
    const auto term = sum.try_emplace(std::move(product)).first;
    term->second = (Size(own_coefficient) * coefficient + term->second).hint();
    if (term->second == 0) sum.erase(term);
  }
}

// Long division. Empty if it leaves a remainder.
std::optional<Polynomial> exact_quotient(Polynomial rest, const Polynomial& divisor) {
  const auto& [leading_factors, leading_coefficient] = *divisor.rbegin();
  Polynomial quotient;
  while (!rest.empty() && quotient.size() <= kMostTerms) {
    const auto [factors, coefficient] = *rest.rbegin();
    if (coefficient % leading_coefficient != 0 || !std::ranges::includes(factors, leading_factors)) break;
    Factors others;
    std::ranges::set_difference(factors, leading_factors, std::back_inserter(others));
    quotient[others] = coefficient / leading_coefficient;
    add_product(rest, divisor, others, -coefficient / leading_coefficient);
  }
  return rest.empty() ? std::optional(std::move(quotient)) : std::nullopt;
}

}  // namespace

void Size::overflow() { throw Unsupported("a size is out of range"); }

Size Size::combine(char operation, Size a, Size b) {
  Symbols& symbols = *(a.is_constant() ? b : a).expression().owner;
  require(b.is_constant() || b.expression().owner == &symbols, "sizes belong to two regions");
  const bool is_product = operation == '*' || operation == '/';
  if (b.bits_ == (is_product ? 1 : 0)) return a;
  const std::tuple key(operation, a.bits_, b.bits_);
  if (const auto known = symbols.results_.find(key); known != symbols.results_.end()) return known->second;
  const Size result = symbols.compute(operation, a, b);
  symbols.results_.emplace(key, result);
  return result;
}

int64_t Size::tested(bool Expression::* test) const {
  if (is_constant()) return bits_;
  Expression& own = expression();
  if (!own.is_zero_tested && !own.is_sign_tested) own.owner->conditions_.push_back(&own);
  own.*test = true;
  return own.hint;
}

int64_t Bindings::evaluate(const Polynomial& terms) const {
  Size sum;
  for (const auto& [factors, coefficient] : terms) {
    int64_t product = coefficient;
    for (const uint32_t atom : factors) product = Size::multiply(product, atoms_[atom]);
    sum += product;
  }
  return sum.hint();
}

Size Symbols::add_symbol(int64_t hint) { return add_atom({count_++}, hint); }

Size Symbols::add_atom(const Atom& atom, int64_t hint) {
  atoms_.push_back(atom);
  hints_.atoms_.push_back(hint);
  return intern({{{static_cast<uint32_t>(atoms_.size() - 1)}, 1}});
}

Size Symbols::intern(Polynomial terms) {
  const int64_t hint = hints_.evaluate(terms);
  if (terms.empty() || terms.rbegin()->first.empty()) return hint;
  const auto [entry, is_new] = expressions_.try_emplace(std::move(terms));
  if (is_new) entry->second = {this, &entry->first, hint};
  return Size(entry->second);
}

Size Symbols::compute(char operation, Size a, Size b) {
  Polynomial result;
  if (operation == '/') {
    require(b != 0, "a size is divided by zero");
    std::optional<Polynomial> quotient = exact_quotient(terms_of(a), terms_of(b));
    if (!quotient) return add_atom({std::nullopt, a, b}, Size::divide(a.hint(), b.hint()));
    result = std::move(*quotient);
  } else if (operation == '*') {
    const Polynomial left = terms_of(a);
    for (const auto& [factors, coefficient] : terms_of(b)) add_product(result, left, factors, coefficient);
  } else {
    result = terms_of(a);
    add_product(result, terms_of(b), {}, operation == '+' ? 1 : -1);
  }
  // To subtract a constant is exempt, since pinning does that.
  const bool is_too_long =
      result.size() > kMostTerms || (!result.empty() && result.rbegin()->first.size() > kMostDegree);
  const Size size = intern(std::move(result));
  return is_too_long && !(operation == '-' && b.is_constant()) ? size.pin() : size;
}

std::optional<Bindings> Symbols::bind(std::span<const int64_t> values) const {
  Bindings bindings;
  bindings.atoms_.reserve(atoms_.size());
  try {
    for (const Atom& atom : atoms_) {
      bindings.atoms_.push_back(atom.symbol ? values[*atom.symbol]
                                            : Size::divide(bindings(atom.dividend), bindings(atom.divisor)));
    }
    for (const Expression* tested : conditions_) {
      const int64_t value = bindings.evaluate(*tested->terms);
      if (tested->is_zero_tested && (value == 0) != (tested->hint == 0)) return std::nullopt;
      if (tested->is_sign_tested && (value < 0) != (tested->hint < 0)) return std::nullopt;
    }
  } catch (const Unsupported&) {
    return std::nullopt;
  }
  return bindings;
}

std::optional<Bindings> Symbols::bind_again(const Bindings& earlier) const {
  std::vector<int64_t> values;
  for (size_t i = 0; i < earlier.atoms_.size(); ++i) {
    if (atoms_[i].symbol) values.push_back(earlier.atoms_[i]);
  }
  return bind(values);
}

std::string Symbols::print_conditions() const {
  std::string text;
  for (size_t i = 0; i < atoms_.size(); ++i) {
    const Atom& atom = atoms_[i];
    if (!atom.symbol)
      text += "q" + std::to_string(i) + " = (" + print(atom.dividend) + ") // (" + print(atom.divisor) + ")\n";
  }
  for (Expression* tested : conditions_) {
    const std::string name = print(Size(*tested));
    if (tested->is_zero_tested) text += name + (tested->hint == 0 ? " == 0\n" : " != 0\n");
    if (tested->is_sign_tested) text += name + (tested->hint < 0 ? " < 0\n" : " >= 0\n");
  }
  return text;
}

std::string print(Size size) {
  if (size.is_constant()) return std::to_string(size.hint());
  const Expression& expression = size.expression();
  std::string text;
  for (auto term = expression.terms->rbegin(); term != expression.terms->rend(); ++term) {
    const auto& [factors, coefficient] = *term;
    std::string product = factors.empty() || std::abs(coefficient) != 1 ? std::to_string(std::abs(coefficient)) : "";
    for (const uint32_t index : factors) {
      const Symbols::Atom& atom = expression.owner->atoms_[index];
      product += product.empty() ? "" : "*";
      product += atom.symbol ? "s" + std::to_string(*atom.symbol) : "q" + std::to_string(index);
    }
    text += (coefficient < 0 ? "-" : text.empty() ? "" : "+") + product;
  }
  return text;
}

}  // namespace legato::tensor
