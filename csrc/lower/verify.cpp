// Runs a region's statements through the framework too, and compares: always under LEGATO_VERIFY, and once for each
// plan on an untested release.
#include <cmath>
#include <cstring>

#include "base/interruptions.h"
#include "base/threads.h"
#include "lower/settings.h"
#include "lower/specialization.h"

namespace legato::lower {
namespace {

using tensor::DType;

// Sums cancel, so an error is measured against the largest element. A deep network can amplify it a thousandfold, and
// a float64 result may come from float32 steps.
constexpr double kTolerance = 1e-3;
constexpr double kToleranceOfHalves = 3e-2;

template <class Visit>
void for_offsets(const tensor::FixedLayout& layout, const Visit& visit, int axis = 0, int64_t offset = 0) {
  if (axis == layout.rank()) return visit(offset);
  for (int64_t i = 0; i < layout.sizes[axis]; ++i)
    for_offsets(layout, visit, axis + 1, offset + i * layout.strides[axis]);
}

double element(DType dtype, const char* data, int64_t offset) {
  const char* const from = data + offset * tensor::size_of(dtype);
  double wide = 0;
  float single = 0;
  if (dtype == DType::kFloat64) {
    std::memcpy(&wide, from, sizeof wide);
    return wide;
  }
  settings().kernels->convert(dtype, DType::kFloat32)(&single, from, nullptr, nullptr, 1);
  return single;
}

bool are_close(const tensor::FixedLayout& layout, const char* want, const char* got) {
  double largest = 0;
  double error = 0;
  for_offsets(layout, [&](int64_t offset) {
    const double a = element(layout.dtype, want, offset);
    const double b = element(layout.dtype, got, offset);
    if (std::isfinite(a)) largest = std::max(largest, std::abs(a));
    if (a == b || (std::isnan(a) && std::isnan(b))) return;
    error = std::isfinite(a - b) ? std::max(error, std::abs(a - b)) : HUGE_VAL;
  });
  return error <= (tensor::is_half(layout.dtype) ? kToleranceOfHalves : kTolerance) * std::max(largest, 1.0);
}

bool same_elements(const tensor::FixedLayout& layout, const char* want, const char* got) {
  if (is_complex(layout.dtype))
    return are_close(hints_of(tensor::as_real({constant_layout(layout)}).layout), want, got);
  if (tensor::is_float(layout.dtype) || tensor::is_half(layout.dtype)) return are_close(layout, want, got);
  const int64_t width = tensor::size_of(layout.dtype);
  bool same = true;
  for_offsets(layout,
              [&](int64_t offset) { same &= std::memcmp(want + offset * width, got + offset * width, width) == 0; });
  return same;
}

const char* difference(PyObject* want, PyObject* got) {
  adapter::Memory a;
  adapter::Memory b;
  if (Py_TYPE(want) != Py_TYPE(got)) return "type";
  if (!adapter::view_memory(want, a) || !adapter::view_memory(got, b)) return "memory";
  if (a.layout.dtype != b.layout.dtype) return "dtype";
  if (!tensor::same_strides(a.layout, b.layout)) return "sizes or strides";
  return same_elements(a.layout, a.data, b.data) ? nullptr : "elements";
}

bool complain(const char* what, const Step& step) {
  if (!settings().verify) return false;
  PyErr_Format(PyExc_AssertionError, "LEGATO_VERIFY: a native region and the framework disagree on the %s, at %s", what,
               step.operation.callee ? name_of(step.operation.callee.get()).c_str() : "an item");
  PyErr_WriteUnraisable(nullptr);
  return false;
}

}  // namespace

const char* Specialization::reason_to_distrust() const {
  if (!table_.is_untested || lowered_.agrees == true) return nullptr;
  if (lowered_.agrees == false)
    return "this release is newer than Legato, and its ops gave another result than the kernels";
  if ((lowered_.writes || !draws_.empty()) && has_other_threads())
    return "this release is newer than Legato, and a region that writes or draws cannot be compared with its ops while "
           "other threads run";
  return nullptr;
}

// The check reads the inputs again and repeats the writes. Another thread could change the former and see the latter.
bool Specialization::is_checked() const {
  return (table_.is_untested && !lowered_.agrees) || (settings().verify && !has_other_threads());
}

bool Specialization::passes_checks(cpu::Run& run, const Values& values, char* const* bases, Draws* draws) const {
  if (table_.is_untested && !lowered_.agrees) return lowered_.agrees.emplace(verify(run, values, bases, draws));
  return !is_checked() || verify(run, values, bases, draws);
}

// The inputs get their old contents back for the framework's turn, and the kernels' results again if all agrees.
bool Specialization::verify(cpu::Run& run, const Values& values, char* const* bases, Draws* draws) const {
  std::vector<std::pair<const Input*, std::string>> written;
  for (const Input& input : inputs_) {
    if (input.written)
      written.emplace_back(&input,
                           std::string(bases[input.base] + input.first_byte, input.end_byte - input.first_byte));
  }
  run.undo();
  if (draws != nullptr) draws->take_back();

  Values eager(subgraph_);
  for (int32_t slot = 0; slot < std::ssize(subgraph_.slots); ++slot) {
    if (subgraph_.slots[slot].role == Slot::Role::kInput) eager.borrow(slot, values[slot]);
  }
  for (const Step& step : subgraph_.steps) {
    if (step.operation.kind == graph::Kind::kRead && step.operation.index != 0) {
      eager.borrow(step.result, values[step.result]);  // it reads a counter ahead, which has moved by now
      continue;
    }
    try {
      if (!eager.perform(step)) return complain("outcome of a check", step);
    } catch (const PythonError&) {
      if (is_interrupted()) throw;
      PyErr_Clear();
      return complain("raising of an error", step);
    }
  }

  for (const Step& step : subgraph_.steps) {
    if (step.result == kNoSlot || !subgraph_.slots[step.result].escapes) continue;
    if (!table_.owns(as_object(Py_TYPE(eager[step.result])))) continue;
    if (const char* what = difference(eager[step.result], values[step.result])) return complain(what, step);
    if (derivation_ && table_.needs_gradient(eager[step.result]) != table_.needs_gradient(values[step.result]))
      return complain("need for a gradient", step);
  }
  if (draws != nullptr && !draws->is_generator_after_them()) return complain("random state", subgraph_.steps.back());
  for (const auto& [input, bytes] : written) {
    adapter::Memory memory;
    adapter::view_memory(values[subgraph_.arguments[input->argument]], memory);
    if (!same_elements(memory.layout, memory.data, bytes.data() - input->first_byte)) {
      return complain("elements of a written input", subgraph_.steps.back());
    }
    std::ranges::copy(bytes, memory.data + input->first_byte);
  }
  return true;
}

}  // namespace legato::lower
