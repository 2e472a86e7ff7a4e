#include "lower/evaluator.h"

#include "adapter/arrays.h"
#include "base/interruptions.h"
#include "base/small_vector.h"
#include "base/threads.h"
#include "base/values.h"
#include "lower/settings.h"

namespace legato::lower {
namespace {

using native::require;

// Whether a statement on plain data may raise this for its operands' sake. Replay then raises it again.
bool is_about_statement(PyObject* error) {
  const auto is = [&](PyObject* type) { return PyErr_GivenExceptionMatches(error, type) != 0; };
  return is(PyExc_RuntimeError) || is(PyExc_TypeError) || is(PyExc_ValueError) || is(PyExc_LookupError) ||
         is(PyExc_AttributeError) || is(PyExc_ArithmeticError) || is(PyExc_ImportError);
}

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
  throw native::Unsupported(text_of(reason.get()));
}

}  // namespace

Operation::Operation(const ir::Graph& graph, const ir::Statement& statement)
    : kind(statement.kind),
      index(statement.index),
      callee(Ref::borrow(graph.constant_callee(statement))),
      keywords(statement.keywords) {}

Ref Operation::perform(Args operands) const {
  switch (kind) {
    case ir::Kind::kPack:
      return pack(as_type(callee.get()), operands);
    case ir::Kind::kItem: {
      const bool has_item = (PyList_Check(operands[0]) || PyTuple_Check(operands[0])) && index < Py_SIZE(operands[0]);
      return has_item ? Ref::borrow(items_of(operands[0])[index]) : Ref();
    }
    case ir::Kind::kCheck:
      return same_value(operands[1], operands[0]) ? none() : Ref();
    default:
      return Ref::steal(invoke(callee.get(), operands, keywords.get()));
  }
}

bool compares_identity(PyObject* callee) {
  static PyObject* const is = imported("operator", "is_").release();
  static PyObject* const is_not = imported("operator", "is_not").release();
  return callee == is || callee == is_not;
}

Evaluator::Evaluator(const Table& table)
    : table_(table),
      context_(wrap(RuleBuilder{native::Builder(*settings().kernels), table.order, table.stored_only})) {}

Ref Evaluator::example(const Symbol& symbol) {
  constexpr size_t kMostKept = 16;
  constexpr uint64_t kZero = 0;
  native::Layout layout = symbol.tensor.layout;
  if (symbol.is_scalar) return adapter::arrays.new_scalar(layout.dtype, &kZero);
  if (table_.order != native::Order::kFirstOperand) layout = native::row_major(layout.dtype, layout.sizes);
  for (const auto& [known, tensor] : examples_) {
    if (known == layout) return tensor;
  }
  if (examples_.size() == kMostKept) examples_.erase(examples_.begin());
  return examples_.emplace_back(layout, table_.allocate(table_.allocator(layout).get(), layout)).second;
}

Ref Evaluator::evaluate(const Operation& operation, Args operands) {
  stop_for_signals();
  const Table::Entry entry = operation.callee ? table_.entry(operation.callee.get()) : Table::Entry{};
  const bool is_op = operation.kind == ir::Kind::kOp;
  SmallVector<PyObject*, 12> arguments;
  std::vector<Ref> examples;
  if (is_op) arguments.push_back(context_.get());
  if (!is_op && compares_identity(operation.callee.get()) && std::ranges::any_of(operands, symbol_in)) {
    // Two inputs may be one object on the next call.
    const auto is_new = [&](PyObject* object) {
      return symbol_in(object) != nullptr && !symbol_in(object)->is_scalar &&
             builder().argument_of(symbol_in(object)->tensor) < 0;
    };
    require(std::ranges::any_of(operands, is_new), "it reads more of a tensor than its layout");
    return checked(operation.perform(operands).release());
  }
  for (PyObject* operand : operands) {
    if (Number* number = number_in(operand); number != nullptr && !(is_op && entry.takes_numbers)) {
      number->pinned = true;
      operand = number->value.get();
    } else if (const Symbol* symbol = symbol_in(operand);
               symbol != nullptr && !is_op && operation.kind != ir::Kind::kPack) {
      const bool is_new = builder().argument_of(symbol->tensor) < 0;
      require(entry.reads_layout || (entry.reads_new_tensor && is_new), "it reads more of a tensor than its layout");
      operand = examples.emplace_back(example(*symbol)).get();
    }
    require(!is_absent(operand) || operation.kind == ir::Kind::kPack, "a result that no kernel computes is used");
    arguments.push_back(operand);
  }
  const Args args(arguments.data(), arguments.size());
  if (is_op) {
    require(entry.rule != nullptr, "the op has no native kernel");
    return apply_rule(entry.rule, args, operation.keywords.get());
  }
  Ref result = operation.perform(args);
  if (!result && PyErr_Occurred() != nullptr) throw PythonError{};
  require(static_cast<bool>(result), "a check fails");
  return result;
}

void stop_for_signals() {
  if (check_signals()) return;
  postpone(take_error());
  throw native::Unsupported(kInterrupted);
}

std::string reason_for_failure() noexcept try {
  try {
    throw;
  } catch (const PythonError&) {
    const bool is_programs = is_interrupted();
    Ref error = take_error();
    const auto is = [&](PyObject* type) { return !is_programs && PyErr_GivenExceptionMatches(error.get(), type) != 0; };
    if (is(PyExc_MemoryError)) return kOutOfMemory;
    if (is(PyExc_RecursionError)) return kInterrupted;
    if (is_programs || !is_about_statement(error.get())) {
      postpone(std::move(error));
      return kInterrupted;
    }
    const Ref text = Ref::steal(PyObject_Str(error.get()));
    PyErr_Clear();
    if (!text) return Py_TYPE(error.get())->tp_name;
    return "a statement raises: " + text_of(text.get());
  } catch (const std::bad_alloc&) {
    return kOutOfMemory;
  } catch (const std::exception& error) {
    return error.what();
  }
} catch (...) {
  PyErr_Clear();
  return kOutOfMemory;
}

}  // namespace legato::lower
