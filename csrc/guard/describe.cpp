// Sources and guards as text.
#include "guard/step.h"

namespace legato::guard {
namespace {

// Deeper parts of a source are left out: a long chain of arithmetic would print in exponential time.
constexpr int kDeepest = 40;
constexpr int kDeepestOperand = 8;

std::string weakly(const Ref& weak) {
  PyObject* target = referent(weak.get());
  return target != nullptr ? brief(target) : "<freed>";
}

bool is_globals(const Step& step) {
  return step.load == Load::kField && step.label != nullptr &&
         (step.label == std::string_view("__globals__") || step.label == std::string_view("__builtins__"));
}

std::string source_at(const Steps& steps, Source source, int depth) {
  if (depth > kDeepest) return "...";
  const Step& step = steps[source];
  const auto from = [&] { return source_at(steps, step.from, depth + 1); };
  const auto operand = [&](size_t i) { return source_at(steps, step.operands[i], depth + kDeepestOperand); };
  switch (step.load) {
    case Load::kRoot:
      return "<frame " + std::to_string(step.word) + ">";
    case Load::kConstant:
      return brief(step.key.get());
    case Load::kWeak:
      return weakly(step.key);
    case Load::kAgain:
      return step.from != kNoSource ? from() : "";
    case Load::kField:
      if (step.name != nullptr) return text_of(step.name);
      return from() + "." + (step.label != nullptr ? step.label : "<field>");
    case Load::kDict:
      return from() + ".__dict__";
    case Load::kDictItem: {
      const Step& dict = steps[step.from];
      if (!PyUnicode_Check(step.key.get()) || (dict.load != Load::kDict && !is_globals(dict))) {
        return from() + "[" + brief(step.key.get()) + "]";
      }
      const std::string name = text_of(step.key.get());
      return is_globals(dict) ? name : source_at(steps, dict.from, depth + 1) + "." + name;
    }
    case Load::kDictItemAt:
      return from() + "[" + operand(0) + "]";
    case Load::kItem:
      return from() + "[" + std::to_string(step.word) + "]";
    case Load::kLookup:
      return from() + "." + text_of(step.key.get());
    case Load::kApply:
      break;
  }
  std::string text = from() + "(";
  for (size_t i = 0; i < step.operands.size(); ++i) text += (i > 0 ? ", " : "") + operand(i);
  return text + ")";
}

}  // namespace

std::string describe_source(const Steps& steps, Source source) { return source_at(steps, source, 0); }

std::string describe_expected(const Steps& steps, Source source) {
  const Step& step = steps[source];
  switch (step.test) {
    case Test::kNone:
      return "present";
    case Test::kAbsent:
      return "absent";
    case Test::kIs:
    case Test::kEqual:
      return brief(step.expected.get());
    case Test::kIsWeak:
    case Test::kType:
      return weakly(step.expected);
    case Test::kLength:
      return std::to_string(step.number);
    case Test::kWord:
      return "as recorded";
    case Test::kDistinct:
      return "distinct";
    default:
      return describe_source(steps, step.number);
  }
}

std::string describe_test(const Steps& steps, Source source) {
  const std::string subject = describe_source(steps, source);
  const std::string expected = describe_expected(steps, source);
  switch (steps[source].test) {
    case Test::kType:
      return "type(" + subject + ") is " + expected;
    case Test::kEqual:
      return subject + " == " + expected;
    case Test::kLength:
      return "len(" + subject + ") == " + expected;
    case Test::kDifferent:
      return subject + " is not " + expected;
    case Test::kSubtype:
      return "issubclass(" + subject + ", " + expected + ")";
    case Test::kNotSubtype:
      return "not issubclass(" + subject + ", " + expected + ")";
    case Test::kDistinct:
      return describe_source(steps, steps[source].operands[0]) + " and the " +
             std::to_string(steps[source].operands.size() - 1) + " other objects in use are distinct";
    default:
      return subject + " is " + expected;
  }
}

std::string describe_found(const Step& step, PyObject* value) {
  if (step.test == Test::kDistinct) return "two are the same";
  if (value != nullptr && step.test == Test::kType) return Py_TYPE(value)->tp_name;
  if (value != nullptr && step.test == Test::kLength) return std::to_string(Py_SIZE(value));
  return brief(value);
}

}  // namespace legato::guard
