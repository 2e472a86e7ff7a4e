#include "lower/table.h"

#include <dlfcn.h>

#include <map>

#include "adapter/arrays.h"
#include "base/small_vector.h"
#include "cpu/float_flags.h"
#include "lower/python_size.h"

namespace legato::lower {
namespace {

// Borrowed from the table, which is immutable. None gives null.
PyObject* field(PyObject* table, const char* name) {
  PyObject* value = attribute(table, name).get();
  return value != Py_None ? value : nullptr;
}

Table::Test test_from(PyObject* test) {
  return {field(test, "read"), items_of(field(test, "arguments")), attribute(test, "expected").get()};
}

std::vector<Table::Test> tests_from(PyObject* tests) {
  std::vector<Table::Test> result;
  for (PyObject* test : items_of(tests)) result.push_back(test_from(test));
  return result;
}

// Of the runtime that a loaded library is linked against. Intel's and LLVM's start afresh in a forked child, and GNU's
// must be made to.
cpu::Team team_of(PyObject* path) {
  void* library = path != nullptr ? dlopen(PyBytes_AsString(path), RTLD_LAZY | RTLD_NOLOAD) : nullptr;
  if (library == nullptr) return nullptr;
  void* const pause = dlsym(library, "omp_pause_resource_all");
  if (pause != nullptr && dlsym(library, "__kmpc_fork_call") == nullptr)
    cpu::pause_before_forks(reinterpret_cast<cpu::PauseTeam>(pause));
  return reinterpret_cast<cpu::Team>(dlsym(library, "GOMP_parallel"));
}

}  // namespace

Table::Table(PyObject* table)
    : order(static_cast<tensor::Order>(checked_status(PyLong_AsLong(field(field(table, "order"), "value"))))),
      context(tests_from(field(table, "context"))),
      tracking_context(tests_from(field(table, "tracking_context"))),
      read_counter(field(table, "read_counter")),
      team(team_of(field(table, "openmp_library"))),
      storages(field(table, "storage")),
      most_atomic_elements(checked_status(PyLong_AsLong(field(table, "most_atomic_elements")))),
      is_untested(field(table, "is_untested") == Py_True),
      table_(Ref::borrow(table)),
      tensor_types_(items_of(field(table, "tensor_types"))),
      readable_(tests_from(field(table, "readable"))),
      readable_complex_(tests_from(field(table, "readable_complex"))),
      writable_(tests_from(field(table, "writable"))),
      grad_enabled_(field(table, "grad_enabled")),
      set_grad_enabled_(field(table, "set_grad_enabled")),
      note_write_(field(table, "note_write")),
      threads_(field(table, "threads")),
      error_state_(field(table, "error_state")),
      error_modes_(field(table, "error_modes")) {
  if (grad_enabled_ != nullptr) constant_ = test_from(field(table, "needs_no_gradient"));
  if (PyObject* allocator = field(table, "allocator")) {
    allocator_ = field(allocator, "make");
    allocator_options_ = field(allocator, "options");
    allocator_keywords_ = field(allocator, "keywords");
    allocates_strides_ = field(allocator, "takes_strides") == Py_True;
  }
  if (PyObject* autocast = field(table, "autocast")) {
    autocast_is_on_ = field(autocast, "is_on");
    autocast_context = tests_from(field(autocast, "context"));
    cached_ = tests_from(field(autocast, "cached"));
    if (PyObject* description = field(autocast, "casts")) casts.emplace(description);
  }
  for (PyObject* name : items_of(field(table, "stored_only"))) stored_only.add(dtype_named(text_of(name)));
  PyObject* callee = nullptr;
  PyObject* rule = nullptr;
  for (Py_ssize_t at = 0; PyDict_Next(field(table, "rules"), &at, &callee, &rule) != 0;) entries_.set(callee, {rule});
  for (Py_ssize_t at = 0; PyDict_Next(field(table, "size_reads"), &at, &callee, &rule) != 0;)
    entries_.set(callee, {.size_rule = rule, .reads_layout = true});
  const auto mark = [&](const char* name, bool Entry::* flag) {
    for (PyObject* marked : items_of(field(table, name))) {
      Entry entry = entries_.get(marked);
      entry.*flag = true;
      entries_.set(marked, entry);
    }
  };
  mark("arithmetic", &Entry::takes_numbers);
  mark("complex_ops", &Entry::takes_complex);
  mark("type_reads", &Entry::reads_layout);
  mark("new_tensor_reads", &Entry::reads_new_tensor);
  mark("stable_reads", &Entry::is_stable);
  const auto number = [&]<class Int>(const char* name, Int Entry::* member) {
    PyObject* value = nullptr;
    const Ref numbers = call(as_object(&PyDict_Type), {field(table, name)});
    for (Py_ssize_t at = 0; PyDict_Next(numbers.get(), &at, &callee, &value) != 0;) {
      Entry entry = entries_.get(callee);
      entry.*member = static_cast<Int>(checked_status(PyLong_AsLong(value)));
      entries_.set(callee, entry);
    }
  };
  number("gradients", &Entry::gradient);
  number("unread_operands", &Entry::unread_operand);
  for (PyObject* setting : items_of(field(table, "settings"))) {
    for (PyObject* accessor : items_of(field(setting, "accessors")))
      entries_.set(accessor, {.setting = setting, .harmless = field(setting, "harmless")});
  }
}

const Table* Table::of(PyTypeObject* type) {
  static auto& by_type = *new std::map<PyTypeObject*, const Table*>;
  static auto& by_object = *new std::map<PyObject*, const Table*>;
  if (const auto found = by_type.find(type); found != by_type.end()) return found->second;
  const Ref object = call(imported("legato.backends.native", "table_of").get(), {as_object(type)});
  if (object.get() == Py_None) return nullptr;
  if (!by_object.contains(object.get())) by_object[object.get()] = new Table(object.get());
  return by_type[type] = by_object[object.get()];  // the table keeps the type alive
}

Ref Table::allocator_arguments(const tensor::FixedLayout& layout) const {
  if (allocator_ == nullptr) return {};
  const tensor::Layout constant = constant_layout(layout);
  const Ref sizes = to_python(constant.sizes);
  const Ref strides = allocates_strides_ ? to_python(constant.strides) : Ref();
  const Ref options = checked(PyObject_GetItem(allocator_options_, dtype_object(layout.dtype)));
  SmallVector<PyObject*, 8> arguments;
  arguments.push_back(sizes.get());
  if (strides) arguments.push_back(strides.get());
  arguments.append(items_of(options.get()));
  return make_tuple(arguments);
}

Ref Table::allocate(PyObject* arguments, const tensor::FixedLayout& layout) const {
  if (allocator_ == nullptr) return adapter::arrays.new_array(layout);
  return call(allocator_, items_of(arguments), allocator_keywords_);
}

std::optional<unsigned> Table::watched_errors() const {
  if (error_state_ == nullptr) return 0;
  PyObject* value = nullptr;
  checked_status(PyContextVar_Get(error_state_, nullptr, &value));
  Ref state = Ref::steal(value);
  if (state && state.get() == known_error_state_.get()) return known_errors_;

  const Ref modes = checked(PyObject_CallNoArgs(error_modes_));
  const auto watches = [&](const char* error) {
    return PyUnicode_CompareWithASCIIString(checked(PyMapping_GetItemString(modes.get(), error)).get(), "ignore") != 0;
  };
  std::optional<unsigned> errors;
  if (!watches("under")) {
    errors = (watches("invalid") ? cpu::kInvalid : 0) | (watches("divide") ? cpu::kDivideByZero : 0) |
             (watches("over") ? cpu::kOverflow : 0);
  }
  known_errors_ = errors;
  known_error_state_ = std::move(state);
  return errors;
}

bool Table::is_tracking_gradients() const {
  return grad_enabled_ != nullptr && checked(PyObject_CallNoArgs(grad_enabled_)).get() != Py_False;
}

const Engine* Table::engine() const {
  if (!has_sought_engine_) {
    const Ref description = checked(PyObject_CallNoArgs(field(table_.get(), "autograd")));
    if (!std::exchange(has_sought_engine_, true) && description.get() != Py_None)
      engine_.emplace(*this, description.get());
  }
  return engine_ ? &*engine_ : nullptr;
}

void Table::note_write(PyObject* tensor) const {
  if (note_write_ == nullptr) return;
  // PyTorch's function takes any number of tensors, and Paddle's is a method.
  call(note_write_, {Py_IS_TYPE(note_write_, &PyMethodDescr_Type) ? tensor : make_tuple({tensor}).get()});
}

int Table::threads() const {
  if (threads_ == nullptr) return cpu::usable_cores();
  return static_cast<int>(checked_status(PyLong_AsLong(checked(PyObject_CallNoArgs(threads_)).get())));
}

PyObject* dtype_object(tensor::DType dtype) {
  static std::array<PyObject*, std::size(tensor::kDTypes)> names{};
  PyObject*& name = names[static_cast<size_t>(dtype)];
  if (name == nullptr) name = checked(PyUnicode_InternFromString(info(dtype).name)).release();
  return name;
}

tensor::DType dtype_named(std::string_view name) {
  const auto* const found = std::ranges::find(tensor::kDTypes, name, &tensor::DTypeInfo::name);
  if (found == std::end(tensor::kDTypes)) throw std::invalid_argument("there is no dtype " + std::string(name));
  return found->dtype;
}

}  // namespace legato::lower
