// Sources and guards, as straight-line programs. Step number n loads one value into register n, and may test it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/object.h"
#include "base/small_vector.h"

namespace legato::guard {

using Source = uint32_t;  // a register
inline constexpr Source kNoSource = ~0U;

// `from` is never null: a test has seen to that. What is loaded may be null, for "absent".
enum class Load : uint8_t {
  kRoot,        // frame number `word` of the segment's entry
  kConstant,    // `key`
  kWeak,        // what the weak reference `key` points to; it fails once that has died
  kAgain,       // `from` itself, for one more test
  kField,       // the pointer `word` bytes into `from`
  kDict,        // the `__dict__` of `from`
  kDictItem,    // `key` in the dict `from`
  kDictItemAt,  // `operands[0]` in the dict `from`
  kItem,        // item `word` of the list or tuple `from`, counting from the end if negative
  kLookup,      // the name `key` in the type `from` and its bases
  kApply,       // from(*operands), where `key` names the last operands; it fails if that raises
};

enum class Test : uint8_t {
  kNone,
  kAbsent,
  kIs,          // the object `expected`
  kIsWeak,      // what the weak reference `expected` points to
  kType,        // its exact type is what the weak reference `expected` points to
  kEqual,       // `same_value` as `expected`
  kLength,      // a list or a tuple of `number` items
  kWord,        // the word that lies `word` bytes into it is `number`; `expected` only keeps that meaningful
  kSame,        // the same object as register `number`
  kDifferent,   //
  kSubtype,     // a subtype of register `number`
  kNotSubtype,  //
  kDistinct,    // each of the first `number` operands differs from every other operand
};

struct Step {
  Load load = Load::kAgain;
  Test test = Test::kNone;
  Source from = kNoSource;
  Py_ssize_t word = 0;
  uint64_t number = 0;
  Ref key;
  Ref expected;
  std::vector<Source> operands;
  const char* label = nullptr;  // a field's name, for reports
  PyObject* name = nullptr;     // or a variable's; its code object owns it

  // Its test is against the register `number`.
  bool compares_registers() const {
    return test == Test::kSame || test == Test::kDifferent || test == Test::kSubtype || test == Test::kNotSubtype;
  }
  bool loads_as(const Step& other) const;
  bool operator==(const Step& other) const;
  uint64_t load_hash() const;
  // A weak reference in it has died, so it can never pass again.
  bool is_dead() const;
};

using Steps = std::vector<Step>;

// The registers of one evaluation. They own what they hold, since a step may let other threads run.
class Loaded : NonCopyable {
 public:
  explicit Loaded(Args roots) : roots_(roots) {}
  ~Loaded() { truncate(0); }

  // Runs the steps from `size()` on. False if one fails, which is then the last one loaded.
  bool run(std::span<const Step> steps);
  void truncate(size_t size);
  void push(PyObject* owned) { values_.push_back(owned); }

  size_t size() const { return values_.size(); }
  PyObject* operator[](Source source) const { return values_[source]; }
  Args values() const { return values_; }
  Args roots() const { return roots_; }

 private:
  bool load(const Step& step, PyObject*& value) const;
  bool passes(const Step& step, PyObject* value) const;
  bool are_distinct(const Step& step) const;

  Args roots_;
  SmallVector<PyObject*, 48> values_;
};

// Makes a step's load from the given objects, in place of its registers. It gives a new reference or null in `value`;
// or false, perhaps with an error set.
bool load_from(const Step& step, PyObject* from, Args operands, PyObject*& value);

// As Python expressions, for reports.
std::string describe_source(const Steps& steps, Source source);
std::string describe_test(const Steps& steps, Source source);
std::string describe_expected(const Steps& steps, Source source);
std::string describe_found(const Step& step, PyObject* value);

}  // namespace legato::guard
