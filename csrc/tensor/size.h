// Sizes, strides and offsets that may differ from one call to the next.
//
// A size is a constant, or an integer expression over the symbols of one region. It has a hint, which is its value in
// the call that the region is lowered for. A comparison is answered from the hints, and the answer becomes a condition:
// whatever was built holds for exactly those values of the symbols that meet all conditions. There is no solver.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <tuple>
#include <vector>

#include "tensor/unsupported.h"

namespace legato::tensor {

class Symbols;

// Each key lists the atoms of a product in ascending order, and its value is the coefficient, which is never zero.
// Longer products sort later, which long division relies on.
struct ByDegree {
  bool operator()(const std::vector<uint32_t>& a, const std::vector<uint32_t>& b) const {
    return a.size() != b.size() ? a.size() < b.size() : a < b;
  }
};
using Polynomial = std::map<std::vector<uint32_t>, int64_t, ByDegree>;

// Equal polynomials are one expression, so `2 * (n + 1)` and `2 * n + 2` compare equal without a condition.
struct Expression {
  Symbols* owner;
  const Polynomial* terms;
  int64_t hint;
  bool is_zero_tested = false;
  bool is_sign_tested = false;
};

// Arithmetic that leaves the range of 62 bits throws Unsupported. Division rounds down, as Python's does.
class Size {
 public:
  Size() = default;
  Size(int64_t value) : bits_(value) {  // NOLINT(google-explicit-constructor): a number is a size
    if (value < -kLimit || value > kLimit) [[unlikely]]
      overflow();
  }
  explicit Size(Expression& expression) : bits_(INT64_MIN + reinterpret_cast<intptr_t>(&expression)) {}

  static constexpr int64_t kLimit = (int64_t{1} << 62) - 1;

  bool is_constant() const { return bits_ >= -kLimit; }
  // NOLINTNEXTLINE(performance-no-int-to-ptr): it is a tagged pointer
  Expression& expression() const { return *reinterpret_cast<Expression*>(bits_ - INT64_MIN); }
  // It adds no condition, so it may only steer a choice that is right either way.
  int64_t hint() const { return is_constant() ? bits_ : expression().hint; }
  // The hint, with the condition that the size has this very value.
  int64_t pin() const { return hint() + (*this - hint()).tested(&Expression::is_zero_tested); }
  // Equal for two sizes exactly if they are the same constant or the same expression.
  int64_t identity() const { return bits_; }

  friend Size operator+(Size a, Size b) { return are_constant(a, b) ? a.bits_ + b.bits_ : combine('+', a, b); }
  friend Size operator-(Size a, Size b) { return are_constant(a, b) ? a.bits_ - b.bits_ : combine('-', a, b); }
  friend Size operator*(Size a, Size b) { return are_constant(a, b) ? multiply(a.bits_, b.bits_) : combine('*', a, b); }
  friend Size operator/(Size a, Size b) { return are_constant(a, b) ? divide(a.bits_, b.bits_) : combine('/', a, b); }
  friend Size operator%(Size a, Size b) { return a - a / b * b; }
  Size operator-() const { return 0 - *this; }
  Size& operator+=(Size other) { return *this = *this + other; }
  Size& operator*=(Size other) { return *this = *this * other; }
  Size& operator/=(Size other) { return *this = *this / other; }

  friend bool operator==(Size a, Size b) { return a.bits_ == b.bits_ || (!are_constant(a, b) && is_zero(a - b)); }
  friend bool operator<(Size a, Size b) { return are_constant(a, b) ? a.bits_ < b.bits_ : is_negative(a - b); }
  friend bool operator>(Size a, Size b) { return b < a; }
  friend bool operator<=(Size a, Size b) { return !(b < a); }
  friend bool operator>=(Size a, Size b) { return !(a < b); }
  friend Size abs(Size size) { return size < 0 ? -size : size; }

  static int64_t multiply(int64_t a, int64_t b) {
    if (__builtin_mul_overflow(a, b, &a)) [[unlikely]]
      overflow();
    return a;
  }
  static int64_t divide(int64_t a, int64_t b) {
    require(b != 0, "a size is divided by zero");
    return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
  }

 private:
  [[noreturn]] static void overflow();
  static bool are_constant(Size a, Size b) { return a.is_constant() && b.is_constant(); }
  static Size combine(char operation, Size a, Size b);
  static bool is_zero(Size size) { return size.tested(&Expression::is_zero_tested) == 0; }
  static bool is_negative(Size size) { return size.tested(&Expression::is_sign_tested) < 0; }
  // Makes that test of it a condition, and gives the hint.
  int64_t tested(bool Expression::* test) const;

  int64_t bits_ = 0;  // a constant, or the address of an expression plus INT64_MIN
};

// For a rewrite that is optional. Unlike `==`, it adds no condition where the answer is no.
inline bool are_equal_now(Size a, Size b) { return a.hint() == b.hint() && a == b; }
// For estimates. It adds no condition.
inline Size larger_now(Size a, Size b) { return a.hint() < b.hint() ? b : a; }

std::string print(Size size);

// The value of each size in one call. Without any symbol it serves for constants.
class Bindings {
 public:
  // Throws Unsupported if the value overflows.
  int64_t operator()(Size size) const { return size.is_constant() ? size.hint() : evaluate(*size.expression().terms); }

 private:
  friend class Symbols;

  int64_t evaluate(const Polynomial& terms) const;

  std::vector<int64_t> atoms_;
};

// The symbols of one region, the expressions over them, and the conditions so far. It must outlive its sizes.
class Symbols : public std::enable_shared_from_this<Symbols> {
 public:
  // Symbols are numbered in the order in which they are added.
  Size add_symbol(int64_t hint);
  size_t count() const { return count_; }

  // `values` has one for each symbol. Empty if they do not meet the conditions.
  std::optional<Bindings> bind(std::span<const int64_t> values) const;
  // For the symbols' values in `earlier`, which was made before some of the conditions were.
  std::optional<Bindings> bind_again(const Bindings& earlier) const;
  const Bindings& hints() const { return hints_; }

  // An estimate of its memory.
  int64_t bytes() const { return 320 * std::ssize(expressions_) + 80 * std::ssize(results_); }
  // One line for each quotient, and one for each condition.
  std::string print_conditions() const;

 private:
  friend class Size;
  friend std::string print(Size size);

  // A symbol, or else a quotient that no polynomial expresses.
  struct Atom {
    std::optional<size_t> symbol;
    Size dividend;
    Size divisor;
  };

  Size add_atom(const Atom& atom, int64_t hint);
  Size intern(Polynomial terms);
  Size compute(char operation, Size a, Size b);

  std::vector<Atom> atoms_;
  size_t count_ = 0;
  Bindings hints_;
  std::map<Polynomial, Expression> expressions_;
  std::map<std::tuple<char, int64_t, int64_t>, Size> results_;  // by the operation and its operands' identities
  std::vector<Expression*> conditions_;                         // each must answer its tests as its hint does
};

}  // namespace legato::tensor
