#include "numpy/temporaries.h"

#include <algorithm>
#include <string_view>

#include "adapter/arrays.h"
#include "base/helpers.h"
#include "base/values.h"

namespace legato::numpy {
namespace {

using adapter::arrays;

// NumPy's own threshold: below it the allocator is cheap.
constexpr size_t kFewestBytes = size_t{256} * 1024;

bool is_large_array(PyObject* object) {
  return arrays.is_array(object) && arrays.allocation_of(object).bytes >= kFewestBytes;
}

// The letter that NumPy has for the kind of its elements.
char kind_of(PyObject* array) {
  return static_cast<char>(PyUnicode_READ_CHAR(attribute(attribute(array, "dtype").get(), "kind").get(), 0));
}

struct Operator {
  PyObject* function;
  const char* ufunc;
  std::string_view kinds;  // of the temporaries that can take its result
  bool commutes = false;
};

const Operator* operator_for(PyObject* callee) {
  static const Operator operators[] = {
      {LEGATO_HELPER("add"), "add", "biufc", true},       {LEGATO_HELPER("sub"), "subtract", "iufc"},
      {LEGATO_HELPER("mul"), "multiply", "biufc", true},  {LEGATO_HELPER("truediv"), "divide", "fc"},
      {LEGATO_HELPER("floordiv"), "floor_divide", "iuf"}, {LEGATO_HELPER("and_"), "bitwise_and", "biu", true},
      {LEGATO_HELPER("or_"), "bitwise_or", "biu", true},  {LEGATO_HELPER("xor"), "bitwise_xor", "biu", true},
      {LEGATO_HELPER("lshift"), "left_shift", "iu"},      {LEGATO_HELPER("rshift"), "right_shift", "iu"},
      {LEGATO_HELPER("neg"), "negative", "iufc"},         {LEGATO_HELPER("pow"), nullptr, "f"},
  };
  const Operator* found = std::ranges::find(operators, callee, &Operator::function);
  return found != std::end(operators) ? found : nullptr;
}

// The result has the temporary's type and sizes.
bool fits(PyObject* other, PyObject* temporary) {
  if (PyLong_CheckExact(other)) return kind_of(temporary) != 'b';
  if (PyFloat_CheckExact(other)) return kind_of(temporary) == 'f';
  if (!arrays.is_array(other) || !same_value(attribute(other, "shape").get(), attribute(temporary, "shape").get()))
    return false;
  const Ref from = attribute(other, "dtype");
  const Ref to = attribute(temporary, "dtype");
  return from.get() == to.get() || call(imported("numpy", "can_cast").get(), {from.get(), to.get()}).get() == Py_True;
}

bool can_take_result(const Operator& op, Args args, size_t index) {
  PyObject* temporary = args[index];
  if (Py_REFCNT(temporary) != 1 || !is_large_array(temporary) ||
      op.kinds.find(kind_of(temporary)) == std::string_view::npos)
    return false;
  const Ref flags = attribute(temporary, "flags");
  const auto has = [&](const char* flag) { return attribute(flags.get(), flag).get() == Py_True; };
  // NumPy takes the second operand only if it could have been the first, and a power's only for a scalar exponent.
  // Elsewhere it is safe to use one that is laid out by rows, as the result would be.
  const bool keeps_layout = op.ufunc != nullptr ? index == 0 || op.commutes || has("c_contiguous")
                                                : index == 0 && (!arrays.is_array(args[1]) || has("c_contiguous"));
  return keeps_layout && has("owndata") && has("writeable") && (args.size() == 1 || fits(args[1 - index], temporary));
}

// The operand that takes the result, or null.
PyObject* target_of(const Operator* op, Args args, int temporaries) {
  for (size_t i = 0; op != nullptr && i < args.size(); ++i) {
    if ((temporaries & (1 << i)) != 0 && can_take_result(*op, args, i)) return args[i];
  }
  return nullptr;
}

Ref compute_into(const Operator& op, Args args, PyObject* target) {
  PyObject* const all[] = {args[0], args.size() == 2 ? args[1] : target, target};
  return Ref::steal(PyObject_Vectorcall(imported("numpy", op.ufunc).get(), all, args.size() + 1, nullptr));
}

}  // namespace

// Only with two arrays does the layout depend on it. Their sizes tell nothing, since a catch-up has placeholders.
bool is_worth_reusing(Args args, size_t index) {
  return is_large_array(args[index]) || (args.size() == 2 && std::ranges::all_of(args, arrays.is_array));
}

bool compute_into_temporary(PyObject* callee, Args args, int temporaries, Ref& result) {
  if (std::ranges::none_of(args, [](PyObject* arg) { return Py_REFCNT(arg) == 1 && is_large_array(arg); }))
    return false;
  const Operator* op = operator_for(callee);
  PyObject* target = target_of(op, args, temporaries);
  if (target == nullptr) return false;
  result = op->ufunc != nullptr ? compute_into(*op, args, target)
                                : Ref::steal(PyNumber_InPlacePower(target, args[1], Py_None));
  return true;
}

bool compute_like_temporary(PyObject* callee, Args args, int temporaries, Ref& result) {
  if (args.size() != 2 || !std::ranges::all_of(args, arrays.is_array)) return false;
  const Operator* op = operator_for(callee);
  PyObject* target = target_of(op, args, temporaries);
  if (target == nullptr || op->ufunc == nullptr) return false;
  result = compute_into(*op, args, call(imported("numpy", "empty_like").get(), {target}).get());
  return true;
}

}  // namespace legato::numpy
