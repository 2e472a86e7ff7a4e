#include "lower/evaluator.h"

#include "adapter/arrays.h"
#include "base/interruptions.h"
#include "base/small_vector.h"
#include "base/threads.h"
#include "base/values.h"
#include "lower/python_size.h"
#include "lower/settings.h"

namespace legato::lower {
namespace {

using tensor::require;

// Turns whatever the rule raises into Unsupported, but for the errors that have nothing to do with it.
Ref apply_rule(PyObject* rule, Args args, PyObject* keywords) {
  if (Ref result = Ref::steal(invoke(rule, args, keywords))) return result;
  const auto is = [](PyObject* type) { return PyErr_ExceptionMatches(type) != 0; };
  if (is_interrupted() || !is(PyExc_Exception) || is(PyExc_MemoryError) || is(PyExc_RecursionError))
    throw PythonError{};
  const bool has_declined = is(bindings.declined);
  const Ref error = take_error();
  const Ref reason = has_declined ? checked(PyObject_Str(error.get()))
                                  : call(imported("legato.backends.native.errors", "reason_for").get(), {error.get()});
  throw tensor::Unsupported(text_of(reason.get()));
}

// Whether it reaches its operands only through their methods, and so treats a symbolic size as it would an int.
bool keeps_sizes_symbolic(const Operation& operation) {
  static PyObject* const functions = imported("legato.backends.native.table", "SIZE_FUNCTIONS").release();
  if (operation.kind == graph::Kind::kPack || operation.kind == graph::Kind::kItem) return true;
  return operation.kind == graph::Kind::kScalar &&
         std::ranges::find(items_of(functions), operation.callee.get()) != items_of(functions).end();
}

// A list may hold such a number, as the rates of a list of weights are.
bool is_float_number(PyObject* object) {
  return number_in(object) != nullptr && PyFloat_CheckExact(number_in(object)->value.get());
}

bool holds_complex(PyObject* object) {
  if (const Symbol* symbol = symbol_in(object)) return is_complex(symbol->tensor.layout.dtype);
  return (PyList_Check(object) || PyTuple_Check(object)) && std::ranges::any_of(items_of(object), holds_complex);
}

// Null if it holds no Number.
Ref with_pinned_numbers(PyObject* object) {
  if (number_in(object) == nullptr && !has_parts(object)) return {};
  return replace_leaves(object, [](PyObject* leaf) {
    Number* const number = number_in(leaf);
    if (number != nullptr) number->pinned = true;
    return number != nullptr ? number->value : Ref();
  });
}

// Any other statement gets ints, and what it gives then holds only for their values.
Ref perform(const Operation& operation, Args operands) {
  std::vector<Ref> pinned;
  SmallVector<PyObject*, 12> plain;
  const bool is_symbolic = keeps_sizes_symbolic(operation);
  for (PyObject* operand : operands)
    plain.push_back(is_symbolic ? operand : pinned.emplace_back(with_ints(operand, &tensor::Size::pin)).get());
  Ref result = operation.perform(plain);
  if (!result && PyErr_Occurred() != nullptr) throw PythonError{};
  require(static_cast<bool>(result), "a check fails");
  return result;
}

}  // namespace

bool compares_identity(PyObject* callee) {
  static PyObject* const is = imported("operator", "is_").release();
  static PyObject* const is_not = imported("operator", "is_not").release();
  return callee == is || callee == is_not;
}

Evaluator::Evaluator(const Table& table)
    : table_(table),
      context_(wrap(
          RuleBuilder{tensor::Builder(*settings().target), table.order, table.stored_only, table.casts.has_value()})) {}

Ref Evaluator::example(const Symbol& symbol) {
  constexpr size_t kMostKept = 16;
  constexpr uint64_t kZero = 0;
  tensor::FixedLayout layout = hints_of(symbol.tensor.layout);
  if (symbol.is_scalar) return adapter::arrays.new_scalar(layout.dtype, &kZero);
  if (table_.order != tensor::Order::kFirstOperand) layout = tensor::row_major(layout.dtype, layout.sizes);
  for (const auto& [known, tensor] : examples_) {
    if (known == layout) return tensor;
  }
  if (examples_.size() == kMostKept) examples_.erase(examples_.begin());
  return examples_.emplace_back(layout, table_.allocate(table_.allocator_arguments(layout).get(), layout)).second;
}

// The framework's own answer, for an example, gives the result's type. Where sizes are symbols, a rule gives its parts.
Ref Evaluator::read_layout(const Operation& operation, const Table::Entry& entry, Args operands) {
  std::vector<Ref> examples;
  SmallVector<PyObject*, 12> real;
  bool has_symbols = false;
  for (PyObject* operand : operands) {
    const Symbol* symbol = symbol_in(operand);
    if (symbol != nullptr) {
      const bool is_new = builder().argument_of(symbol->tensor) < 0;
      require(entry.reads_layout || (entry.reads_new_tensor && is_new), "it reads more of a tensor than its layout");
      if (entry.reads_new_tensor && builder().is_tracked(symbol->tensor)) return Ref::borrow(table_.tracked_flag());
      has_symbols |= !is_constant(symbol->tensor.layout);
    }
    real.push_back(symbol != nullptr ? examples.emplace_back(example(*symbol)).get() : operand);
  }
  Ref answer = perform(operation, real);
  if (!has_symbols || entry.size_rule == nullptr) return answer;
  Ref symbolic = apply_rule(entry.size_rule, operands, operation.keywords.get());
  if (PyTuple_Check(symbolic.get()) && is_plain_sequence(answer.get()))
    symbolic = make_sequence(Py_TYPE(answer.get()), items_of(symbolic.get()));
  require(same_value(answer.get(), with_ints(symbolic.get(), &tensor::Size::hint).get()),
          "its rule and the framework disagree on the result");
  return symbolic;
}

Ref Evaluator::evaluate(const Operation& operation, Args operands) {
  stop_for_signals();
  const Table::Entry entry = operation.callee ? table_.entry(operation.callee.get()) : Table::Entry{};
  const bool is_op = operation.kind == graph::Kind::kOp;
  const bool has_tensors = std::ranges::any_of(operands, symbol_in);
  if (!is_op && has_tensors && compares_identity(operation.callee.get())) {
    // Two inputs may be one object on the next call.
    const auto is_new = [&](PyObject* object) {
      return symbol_in(object) != nullptr && !symbol_in(object)->is_scalar &&
             builder().argument_of(symbol_in(object)->tensor) < 0;
    };
    require(std::ranges::any_of(operands, is_new), "it reads more of a tensor than its layout");
    return checked(operation.perform(operands).release());
  }
  SmallVector<PyObject*, 12> arguments;
  std::vector<Ref> replaced;
  if (is_op) arguments.push_back(context_.get());
  for (PyObject* operand : operands) {
    if (operation.kind == graph::Kind::kPack ? !is_float_number(operand) : !(is_op && entry.takes_numbers)) {
      if (Ref plain = with_pinned_numbers(operand)) operand = replaced.emplace_back(std::move(plain)).get();
    }
    require(!is_absent(operand) || operation.kind == graph::Kind::kPack, "a result that no kernel computes is used");
    arguments.push_back(operand);
  }
  if (is_op) {
    require(entry.rule != nullptr, "the op has no native kernel");
    require(entry.takes_complex || std::ranges::none_of(operands, holds_complex), "there is no kernel for this type");
    return apply_rule(entry.rule, arguments, operation.keywords.get());
  }
  const bool reads_tensor = has_tensors && operation.kind != graph::Kind::kPack;
  return reads_tensor ? read_layout(operation, entry, arguments) : perform(operation, arguments);
}

void stop_for_signals() {
  if (check_signals()) return;
  postpone(take_error());
  throw tensor::Unsupported(region::kInterrupted);
}

}  // namespace legato::lower
