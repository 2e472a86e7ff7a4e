// What rules see in place of tensors and dynamic numbers, and the state that they build on.
#pragma once

#include <functional>
#include <set>

#include "base/object.h"
#include "lower/draws.h"
#include "tensor/builder.h"

namespace legato::lower {

inline std::shared_ptr<tensor::Symbols> owner_of(const tensor::Tensor& tensor) {
  tensor::Size found = tensor.offset;
  for (int axis = 0; axis < tensor.layout.rank() && found.is_constant(); ++axis)
    found = tensor.layout.sizes[axis].is_constant() ? tensor.layout.strides[axis] : tensor.layout.sizes[axis];
  return found.is_constant() ? nullptr : found.expression().owner->shared_from_this();
}

// Two symbols are one Python object exactly where eager's tensors would be.
struct Symbol {
  tensor::Tensor tensor;
  bool is_scalar = false;  // a scalar of its framework, not an array
  Ref input_type;          // of the input whose gradient flags it has, or null
  bool is_cached = false;  // it is an input whose converted copy autocast would keep
  // A traceback can keep the object alive after its lowering.
  std::shared_ptr<tensor::Symbols> symbols = owner_of(tensor);
};

// A Python int or float that may differ from one run to the next.
struct Number {
  Ref value;                         // an int may be a symbolic size
  bool pinned = false;               // its value is a part of the signature
  tensor::OptionalTensor parameter;  // the float64 input that carries it otherwise
};

// A tensor that no kernel makes: an empty one, or a result that only training needs. It must not outlive its region.
struct Absent {
  tensor::DType dtype;
};

// `read(tensor)` must give `expected` on each run, for the input with this storage.
struct InputTest {
  int32_t storage;
  Ref read;
  Ref expected;
};

// An input of the plan that autocast's cache provides.
struct Cast {
  int32_t source;  // the storage of the weight
  tensor::Tensor copy;
};

// A builder, and what is peculiar to its framework.
struct RuleBuilder {
  tensor::Builder builder;
  tensor::Order order;
  tensor::DTypeSet stored_only;  // those that it does not compute in
  bool has_cached_casts;
  // While statements are accepted, the type of the recorded result, if that is a tensor.
  std::optional<tensor::DType> recorded_dtype;
  // How often a mask is true. `likely` is the answer while statements are accepted, since there is no data then.
  std::function<tensor::Size(const tensor::Tensor& mask, tensor::Size likely)> count_truths;
  std::vector<InputTest> tests;
  std::vector<Cast> casts;
  // In order, storages that eager does not save although it does for most calls of the op.
  std::vector<int32_t> unsaved;
  std::set<int32_t> unversioned;  // the storages of inputs whose writes move no version counter
  std::optional<Generator> generator;
  std::vector<BasicDraw<tensor::Size>> draws;
  bool has_lists = false;  // an op has written to a whole list of tensors
};

// How these structs become Python objects, and back. `csrc/python/native.cpp` defines the types and fills this in.
struct Bindings {
  template <class T>
  struct Class {
    T* unwrap(PyObject* object) const { return Py_IS_TYPE(object, type) ? contents(object) : nullptr; }

    PyTypeObject* type;
    Ref (*wrap)(T);
    T* (*contents)(PyObject*);
  };

  Class<Symbol> symbol;
  Class<Number> number;
  Class<Absent> absent;
  Class<RuleBuilder> rule_builder;
  PyObject* declined;  // the exception class
};

inline Bindings bindings;

inline Ref wrap(Symbol symbol) { return bindings.symbol.wrap(std::move(symbol)); }
inline Ref wrap(Number number) { return bindings.number.wrap(std::move(number)); }
inline Ref wrap(RuleBuilder builder) { return bindings.rule_builder.wrap(std::move(builder)); }

// Each gives null for an object of another type.
inline Symbol* symbol_in(PyObject* object) { return bindings.symbol.unwrap(object); }
inline Number* number_in(PyObject* object) { return bindings.number.unwrap(object); }
inline RuleBuilder* rule_builder_in(PyObject* object) { return bindings.rule_builder.unwrap(object); }
inline bool is_absent(PyObject* object) { return Py_IS_TYPE(object, bindings.absent.type); }

}  // namespace legato::lower
