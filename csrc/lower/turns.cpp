#include "lower/turns.h"

#include <algorithm>

#include "base/values.h"

namespace legato::lower {

const Turns::Result* Turns::result_for(PyObject* object) const {
  const auto found = std::ranges::find_if(results_, [&](const Result& one) { return one.tensor.get() == object; });
  return found != results_.end() ? &*found : nullptr;
}

const Turns::Result* Turns::spare(PyObject* type, const tensor::FixedLayout& layout) const {
  const auto found = std::ranges::find_if(results_, [&](const Result& one) {
    return Py_REFCNT(one.tensor.get()) == 1 && as_object(Py_TYPE(one.tensor.get())) == type &&
           one.memory.layout == layout;
  });
  return found != results_.end() ? &*found : nullptr;
}

void Turns::keep(PyObject* tensor, const adapter::Memory& memory) {
  constexpr size_t kMostKept = 32;
  constexpr int64_t kMostBytes = 16 << 10;
  if (results_.size() < kMostKept && memory.layout.bytes() <= kMostBytes)
    results_.push_back({Ref::borrow(tensor), memory});
}

std::optional<bool> Turns::truth_of(PyObject* object) const {
  const Result* const result = result_for(object);
  if (result == nullptr || result->memory.layout.dtype != tensor::DType::kBool || result->memory.layout.count() != 1)
    return std::nullopt;
  return *result->memory.data != 0;
}

// A large tensor is not held, since it might be one that eager has freed by the next turn.
void Turns::remember(std::shared_ptr<const region::Executable> executable, const region::Site& site,
                     const region::Arguments& arguments, const std::function<bool(size_t)>& is_free) {
  constexpr int64_t kMostBytes = 256 << 10;
  Run run{&site, std::move(executable), arguments.context};
  for (size_t i = 0; i < arguments.size(); ++i) {
    PyObject* const object = arguments[i];
    Argument& known = run.arguments.emplace_back(Argument{{}, Py_TYPE(object)});
    known.is_tensor = adapter::view_memory(object, known.memory);
    known.is_free = PyFloat_CheckExact(object) && is_free(i);
    if (known.is_tensor ? known.memory.layout.bytes() > kMostBytes : PyList_Check(object)) return;
    if (result_for(object) == nullptr) known.object = Ref::borrow(object);
  }
  const auto old = std::ranges::find(runs_, &site, &Run::site);
  std::swap(old != runs_.end() ? *old : runs_.emplace_back(), run);
}

bool Turns::locate(const Argument& known, PyObject* object, region::Location& location) const {
  if (Py_TYPE(object) != known.type) return false;
  if (!known.is_tensor) return known.is_free || same_value(known.object.get(), object);
  const Result* const result = object != known.object.get() ? result_for(object) : nullptr;
  const adapter::Memory& memory = result != nullptr ? result->memory : known.memory;
  location = {memory.data, memory.writable};
  return result != nullptr ? memory.layout == known.memory.layout : object == known.object.get();
}

bool Turns::repeat(const region::Site& site, region::Arguments& arguments) {
  if (const unsigned long now = compat::thread_switches(); std::exchange(switches_, now) != now) forget();
  if (std::ranges::count(runs_, &site, &Run::site) == 0) return false;
  for (const int32_t step : arguments.subgraph.prologue) {
    if (!arguments.values.perform(arguments.subgraph.steps[step])) return false;
  }
  const auto run = std::ranges::find(runs_, &site, &Run::site);
  if (run == runs_.end()) return false;
  arguments.context = run->context;
  arguments.locations.resize(arguments.size());
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (!locate(run->arguments[i], arguments[i], arguments.locations[i])) return false;
  }
  const std::shared_ptr executable = run->executable;
  const bool is_done = executable->run(arguments, site).kind == region::Executable::Outcome::Kind::kDone;
  repeats += is_done ? 1 : 0;
  return is_done;
}

void Turns::withdraw(PyObject* object) {
  std::erase_if(results_, [&](const Result& one) { return one.tensor.get() == object; });
  for (Run& run : runs_) {
    for (Argument& known : run.arguments) {
      if (known.is_tensor && known.object.get() == object) known.object = {};
    }
  }
}

// The last reference to an argument may run a finalizer, which finds both lists empty.
void Turns::forget() {
  const std::vector<Result> results = std::exchange(results_, {});
  const std::vector<Run> runs = std::exchange(runs_, {});
}

void Turns::forget_on_this_thread() {
  for (Turns* turns = alive_ > 0 ? current_ : nullptr; turns != nullptr; turns = turns->outer_) turns->forget();
}

}  // namespace legato::lower
