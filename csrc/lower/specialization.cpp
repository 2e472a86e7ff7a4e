// Runs a specialization.
#include "lower/specialization.h"

#include <bit>

#include "adapter/arrays.h"
#include "base/scope.h"
#include "lower/execution.h"
#include "lower/settings.h"

namespace legato::lower {

Values::Values(const Subgraph& subgraph) : subgraph_(subgraph) {
  slots_.resize(subgraph.slots.size());
  std::ranges::fill(slots_, nullptr);
}

Values::~Values() {
  for (PyObject* object : owned_) Py_DECREF(object);
}

void Values::set(int32_t slot, Ref object) {
  owned_.push_back(object.get());
  slots_[slot] = object.release();
}

bool Values::perform(const Step& step) {
  SmallVector<PyObject*, 12> operands;
  for (const int32_t slot : step.operands) operands.push_back((*this)[slot]);
  Ref result = step.operation.perform({operands.data(), operands.size()});
  if (!result && PyErr_Occurred() != nullptr) throw PythonError{};
  if (!result || step.result == kNoSlot) return result.get() == Py_None;
  if (!fits(subgraph_.slots[step.result], result.get())) return false;
  set(step.result, std::move(result));
  return true;
}

// A number travels in the cell of its base. A written tensor must be the only way to its memory.
bool Specialization::accept_inputs(const Values& values, const Location* locations, char** bases,
                                   uint64_t* cells) const {
  for (const Input& input : inputs_) {
    if (!input.is_number) {
      bases[input.base] = locations[input.argument].data;
      continue;
    }
    PyObject* number = values[subgraph_.arguments[input.argument]];
    const double value = PyFloat_CheckExact(number) ? PyFloat_AS_DOUBLE(number) : PyLong_AsDouble(number);
    cells[input.base] = std::bit_cast<uint64_t>(value);
    bases[input.base] = reinterpret_cast<char*>(cells + input.base);
  }
  for (const int32_t argument : without_gradient_) {
    if (subgraph_.table->needs_gradient(values[subgraph_.arguments[argument]])) return false;
  }
  if (!writes_) return true;
  const auto is_read_only = [&](const Input& input) {
    return input.written && (!locations[input.argument].writable ||
                             !subgraph_.table->can_write(values[subgraph_.arguments[input.argument]]));
  };
  return std::ranges::none_of(inputs_, is_read_only) && !is_overlap_written(bases);
}

// By one sweep over the addresses, since an optimizer's step writes thousands of tensors.
bool Specialization::is_overlap_written(char* const* bases) const {
  struct Extent {
    uintptr_t first;
    uintptr_t end;
    bool written;
  };
  SmallVector<Extent, 16> extents;
  for (const Input& input : inputs_) {
    const auto base = reinterpret_cast<uintptr_t>(bases[input.base]);
    if (!input.is_number) extents.push_back({base + input.first_byte, base + input.end_byte, input.written});
  }
  std::ranges::sort(extents, {}, &Extent::first);
  uintptr_t used_until = 0;
  uintptr_t written_until = 0;
  for (const Extent& extent : extents) {
    if (extent.first < (extent.written ? used_until : written_until)) return true;
    used_until = std::max(used_until, extent.end);
    if (extent.written) written_until = extent.end;
  }
  return false;
}

// Only a lack of memory can fail it, and it is too late to decline.
void Specialization::note_writes(const Values& values) const noexcept {
  for (const Input& input : inputs_) {
    try {
      if (input.written) subgraph_.table->note_write(values[subgraph_.arguments[input.argument]]);
    } catch (...) {
      set_error_from_exception();
      PyErr_WriteUnraisable(nullptr);
    }
  }
}

bool Specialization::fits(const Values& values) const {
  adapter::Memory memory;
  return std::ranges::all_of(inputs_, [&](const Input& input) {
    return input.is_number ||
           (adapter::view_memory(values[subgraph_.arguments[input.argument]], memory) && memory.layout == input.layout);
  });
}

bool Specialization::apply(const Action& action, Values& values, char** bases) const {
  using Kind = Action::Kind;
  switch (action.kind) {
    case Kind::kAllocate:
      values.set(action.slot, subgraph_.table->allocate(action.object.get(), action.layout));
      break;
    case Kind::kScalar: {
      constexpr uint64_t kZero = 0;
      values.set(action.slot, adapter::arrays.new_scalar(action.layout.dtype, &kZero));
      break;
    }
    case Kind::kTruth:
      values.borrow(action.slot, adapter::arrays.new_scalar(ir::DType::kBool, bases[action.base]).get());
      return true;
    case Kind::kAlias:
      values.borrow(action.slot, values[action.base]);
      return true;
    case Kind::kKnown: {
      PyObject* known = action.object.get();
      values.set(action.slot, PyList_Check(known) ? make_sequence(Py_TYPE(known), items_of(known)) : action.object);
      return true;
    }
    case Kind::kView:
    case Kind::kReplay:
      if (!values.perform(subgraph_.steps[subgraph_.slots[action.slot].step])) return false;
      if (action.kind == Kind::kReplay) return true;
  }
  adapter::Memory memory;
  if (!adapter::view_memory(values[action.slot], memory)) return false;
  if (action.kind != Kind::kView) bases[action.base] = memory.data;
  return memory.data == bases[action.base] + action.offset && memory.layout.dtype == action.layout.dtype &&
         native::same_strides(memory.layout, action.layout);
}

// An allocation can start the garbage collector, and with it finalizers.
bool Specialization::make_results(Values& values, char** bases, bool holds_off_collector) const {
  const bool was_collecting = holds_off_collector && PyGC_Disable() != 0;
  const AtExit resume([&] {
    if (was_collecting) PyGC_Enable();
  });
  return std::ranges::all_of(before_, [&](const Action& action) { return apply(action, values, bases); });
}

Specialization::Outcome Specialization::run(Values& values, const Location* locations, unsigned watched_errors) const {
  SmallVector<char*, 32> bases;
  SmallVector<uint64_t, 32> cells;
  bases.resize(bases_);
  cells.resize(bases_);
  const bool is_undisturbed = !replays_ && !has_other_threads();
  if (!accept_inputs(values, locations, bases.data(), cells.data()) ||
      !make_results(values, bases.data(), is_undisturbed && !before_.empty()))
    return Outcome::kDeclined;
  for (const Action& action : after_) {
    if (action.kind == Action::Kind::kTruth) bases[action.base] = reinterpret_cast<char*>(&cells[action.base]);
  }

  Execution execution(*this, values, bases.data());
  if (const Outcome outcome = execution.execute(watched_errors, is_undisturbed); outcome != Outcome::kDone)
    return outcome;
  native::Run& run = execution.run();  // where one of the following can fail, the plan has no commit point
  try {
    const bool done =
        std::ranges::all_of(after_, [&](const Action& action) { return apply(action, values, bases.data()); });
    // To check writes is to undo and repeat them, which other threads would see.
    const bool verifies = settings().verify && !(writes_ && has_other_threads());
    if (!done || (verifies && !verify(run, values, bases.data()))) {
      run.undo();
      return Outcome::kGaveUp;
    }
  } catch (...) {
    run.undo();
    throw;
  }
  if (writes_) note_writes(values);
  return Outcome::kDone;
}

}  // namespace legato::lower
