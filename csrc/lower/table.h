// One framework's lowering table. `legato.backends.native.table.Table` describes each field.
#pragma once

#include <cstddef>
#include <vector>

#include "base/hash.h"
#include "base/object.h"
#include "cpu/threads.h"
#include "lower/casts.h"
#include "lower/engine.h"
#include "lower/storage.h"
#include "tensor/layout.h"

namespace legato::lower {

class Table {
 public:
  // `read(*arguments)` or `read(tensor)` must be `expected`. An Ellipsis stands for anything, which plans depend on.
  struct Test {
    PyObject* read;
    Args arguments;
    PyObject* expected;
  };

  // What eager's autograd makes of an op. `legato.backends.native.table.Gradient` has the same names.
  enum Gradient : uint8_t { kFlows = 1, kSavesOperands = 2, kSavesResult = 4, kConstant = 8 };

  // What an entry of the table is for.
  struct Entry {
    PyObject* rule = nullptr;
    PyObject* size_rule = nullptr;  // of a read whose result depends on sizes
    PyObject* setting = nullptr;    // the piece of the framework's state that it reads or writes
    PyObject* harmless = nullptr;   // the value of that under which kernels can run, or an Ellipsis for any
    bool takes_numbers = false;
    bool takes_complex = false;
    bool reads_layout = false;
    bool reads_new_tensor = false;
    bool is_stable = false;
    int unread_operand = -1;
    uint8_t gradient = 0;  // none if the rule has no derivative
  };

  // The table of the framework whose tensors have exactly this type, or null. Tables are loaded once and never freed.
  static const Table* of(PyTypeObject* type);

  // Empty for null, and for a callee that the table lacks.
  Entry entry(PyObject* callee) const { return callee != nullptr ? entries_.get(callee) : Entry{}; }
  bool owns(PyObject* type) const { return std::ranges::find(tensor_types_, type) != tensor_types_.end(); }
  // The type of an op's result, unless that is a scalar.
  PyObject* result_type() const { return tensor_types_.front(); }

  // What `allocate` needs in order to make tensors with this layout. It runs no Python.
  Ref allocator_arguments(const tensor::FixedLayout& layout) const;
  Ref allocate(PyObject* arguments, const tensor::FixedLayout& layout) const;

  // Of these, only the first call for each error state runs Python. Empty where the framework watches underflow.
  bool has_float_errors() const { return error_state_ != nullptr; }
  std::optional<unsigned> watched_errors() const;

  bool is_tracking_gradients() const;
  bool sets_gradient_mode(PyObject* callee) const { return callee != nullptr && callee == set_grad_enabled_; }
  bool needs_gradient(PyObject* tensor) const { return !passes(constant_, tensor); }
  // What `new_tensor_reads` give for a tensor that needs a gradient.
  PyObject* tracked_flag() const { return constant_.expected == Py_True ? Py_False : Py_True; }
  // The first call runs Python. Null if this release of the framework has no custom nodes that would do.
  const Engine* engine() const;
  bool is_autocasting() const { return autocast_is_on_ != nullptr && call(autocast_is_on_, {}).get() == Py_True; }
  // Whether autocast would keep its copy of this tensor.
  bool is_cached(PyObject* tensor) const { return all_pass(cached_, tensor); }
  bool can_read(PyObject* tensor, tensor::DType dtype) const {
    return all_pass(readable_, tensor) && (!is_complex(dtype) || all_pass(readable_complex_, tensor));
  }
  bool can_write(PyObject* tensor) const { return all_pass(writable_, tensor); }
  void note_write(PyObject* tensor) const;
  int threads() const;

  tensor::Order order;
  std::vector<Test> context;
  std::vector<Test> tracking_context;
  std::vector<Test> autocast_context;
  std::optional<CachedCasts> casts;
  PyObject* read_counter;
  cpu::Team team;
  Storages storages;
  int64_t most_atomic_elements;
  bool is_untested;  // a later release than its rules know, so that each plan's first run is verified
  tensor::DTypeSet stored_only;

 private:
  explicit Table(PyObject* table);

  static bool passes(const Test& test, PyObject* tensor) { return call(test.read, {tensor}).get() == test.expected; }
  static bool all_pass(const std::vector<Test>& tests, PyObject* tensor) {
    return std::ranges::all_of(tests, [&](const Test& test) { return passes(test, tensor); });
  }

  Ref table_;  // it owns all that is borrowed here
  Args tensor_types_;
  AddressMap<Entry> entries_;
  std::vector<Test> readable_;
  std::vector<Test> readable_complex_;
  std::vector<Test> writable_;
  std::vector<Test> cached_;
  PyObject* autocast_is_on_ = nullptr;
  Test constant_{};
  PyObject* grad_enabled_;
  PyObject* set_grad_enabled_;
  PyObject* allocator_ = nullptr;
  PyObject* allocator_options_ = nullptr;
  PyObject* allocator_keywords_ = nullptr;
  bool allocates_strides_ = false;
  PyObject* note_write_;
  PyObject* threads_;
  PyObject* error_state_;
  PyObject* error_modes_;
  mutable bool has_sought_engine_ = false;
  mutable std::optional<Engine> engine_;
  mutable Ref known_error_state_;
  mutable std::optional<unsigned> known_errors_;
};

// The name of a dtype in rules, such as "float32", and back. kOther for an unknown name.
PyObject* dtype_object(tensor::DType dtype);
tensor::DType dtype_named(std::string_view name);

}  // namespace legato::lower
