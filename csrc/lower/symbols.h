// What rules see in place of tensors and dynamic numbers, and the state that they build on.
#pragma once

#include <set>

#include "base/object.h"
#include "native/builder.h"

namespace legato::lower {

// Two symbols are one Python object exactly where eager's tensors would be.
struct Symbol {
  native::Tensor tensor;
  bool is_scalar = false;  // a NumPy scalar, not an array
  Ref input_type;          // of the input whose gradient flags it has, or null
};

// A Python int or float that may differ from one run to the next.
struct Number {
  Ref value;
  bool pinned = false;               // the plan depends on this very value
  native::OptionalTensor parameter;  // the float64 input that carries it otherwise
};

// A tensor that no kernel makes: an empty one, or a result that only training needs. It must not outlive its region.
struct Absent {
  ir::DType dtype;
};

// A builder, and what is peculiar to its framework.
struct RuleBuilder {
  native::Builder builder;
  native::Order order;
  unsigned stored_only;                // a bit for each dtype that it does not compute in
  std::set<int32_t> without_gradient;  // the storages of inputs that must need none, even while none is tracked
};

// The Python types are defined with the bindings. `*_in` gives null for an object of another type.
Ref wrap(Symbol symbol);
Ref wrap(Number number);
Ref wrap(RuleBuilder context);
Symbol* symbol_in(PyObject* object);
Number* number_in(PyObject* object);
RuleBuilder* rule_builder_in(PyObject* object);
bool is_absent(PyObject* object);

}  // namespace legato::lower
