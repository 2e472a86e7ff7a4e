#include "lower/specialization.h"

#include <bit>

#include "adapter/arrays.h"
#include "base/threads.h"
#include "base/values.h"
#include "lower/autograd.h"
#include "lower/execution.h"
#include "lower/python_size.h"
#include "lower/settings.h"
#include "lower/turns.h"

namespace legato::lower {

namespace {

// Whether more than its kernels get to see its inputs or its results.
bool shows_tensors(const Lowered& lowered) {
  const auto is_replayed = [](const auto& action) { return action.kind == ActionKind::kReplay; };
  return lowered.replays || lowered.writes || lowered.tracks || std::ranges::any_of(lowered.before, is_replayed) ||
         std::ranges::any_of(lowered.after, is_replayed);
}

}  // namespace

std::shared_ptr<region::Executable> Lowered::bind(const region::Arguments& arguments) {
  const std::optional<tensor::Bindings> bindings = pattern.match(arguments.signature.sizes);
  return bindings ? std::make_shared<Specialization>(*this, *bindings, arguments) : nullptr;
}

Specialization::Specialization(const Lowered& lowered, const tensor::Bindings& bindings,
                               const region::Arguments& arguments)
    : lowered_(lowered),
      table_(lowered.table),
      subgraph_(lowered.subgraph),
      plan_(*lowered.plan, lowered.growing, bindings, arguments),
      shows_tensors_(shows_tensors(lowered)) {
  inputs_.reserve(lowered.inputs.size());
  for (const auto& [argument, base, is_number, written, layout, is_versioned] : lowered.inputs) {
    Input& input =
        inputs_.emplace_back(Input{{argument, base, is_number, written, fix(layout, bindings), is_versioned}});
    const auto span = span_of(input.layout);
    input.first_byte = span.low * tensor::size_of(layout.dtype);
    input.end_byte = (span.high + 1) * tensor::size_of(layout.dtype);
  }
  for (const BasicInput<tensor::Size>& cast : lowered.casts)
    casts_.push_back({cast.argument, cast.base, false, false, fix(cast.layout, bindings)});
  for (const auto& [base, layout, limit, call] : lowered.draws)
    draws_.push_back({base, fix(layout, bindings), limit, call});
  if (lowered.derivation) derivation_ = std::make_shared<BoundDerivation>(table_, lowered.derivation, bindings);
  footprint_.bytes = plan_->temporary_bytes();
  for (const BasicDraw<int64_t>& one : draws_) footprint_.bytes += one.call ? one.layout.bytes() : 0;
  {
    const CollectorPause pause;
    before_ = bind_actions(lowered.before, bindings);
    after_ = bind_actions(lowered.after, bindings);
  }
  if (footprint_.bytes > cpu::kMostExtraBytes) {
    for (const auto& [size, slots] : lowered.allocations) footprint_.allocations.push_back({bindings(size), slots});
  }
  estimate = {lowered.calls, plan_->work(), lowered.plan->has_large_product(), lowered.plan->overhead_dominates(),
              !lowered.writes && !lowered.tracks && draws_.empty()};
  bytes = int64_t{sizeof *this} + plan_->bytes() + cpu::bytes_of(inputs_) + cpu::bytes_of(before_) +
          cpu::bytes_of(after_) + cpu::bytes_of(footprint_.allocations) + (derivation_ ? 3 * plan_->bytes() : 0);
}

std::vector<Specialization::Action> Specialization::bind_actions(std::span<const BasicAction<tensor::Size>> actions,
                                                                 const tensor::Bindings& bindings) {
  std::vector<Action> bound;
  bound.reserve(actions.size());
  for (const auto& [kind, slot, base, offset, layout, object] : actions) {
    Action& action = bound.emplace_back(Action{kind, slot, base, bindings(offset), fix(layout, bindings)});
    if (kind == ActionKind::kKnown) action.object = with_ints(object.get(), std::cref(bindings));
    if (kind != ActionKind::kAllocate) continue;
    action.object = table_.allocator_arguments(action.layout);
    footprint_.bytes += action.layout.bytes();
  }
  return bound;
}

// A number travels in the cell of its base. A written tensor must be the only way to its memory.
bool Specialization::accept_inputs(const region::Arguments& arguments, char** bases, uint64_t* cells) const {
  for (const Input& input : inputs_) {
    if (!input.is_number) {
      bases[input.base] = arguments.locations[input.argument].data;
      continue;
    }
    PyObject* number = arguments[input.argument];
    const double value = PyFloat_CheckExact(number) ? PyFloat_AS_DOUBLE(number) : PyLong_AsDouble(number);
    cells[input.base] = std::bit_cast<uint64_t>(value);
    bases[input.base] = reinterpret_cast<char*>(cells + input.base);
  }
  for (const auto& [argument, test] : lowered_.tests) {
    if (!same_value(test.expected.get(), call(test.read.get(), {arguments[argument]}).get())) return false;
  }
  if (!lowered_.writes) return true;
  const auto is_read_only = [&](const Input& input) {
    return input.written &&
           (!arguments.locations[input.argument].writable || !table_.can_write(arguments[input.argument]));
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
      if (input.written && input.is_versioned) table_.note_write(values[subgraph_.arguments[input.argument]]);
    } catch (...) {
      set_error_from_exception();
      PyErr_WriteUnraisable(nullptr);
    }
  }
}

bool Specialization::fetch_casts(const region::Arguments& arguments, Values& values, char** bases,
                                 std::vector<PyObject*>& copies) const {
  for (const BasicInput<int64_t>& cast : casts_) {
    Ref copy = table_.casts.value().convert(arguments[cast.argument], cast.layout.dtype);
    adapter::Memory memory;
    if (!adapter::view_memory(copy.get(), memory) || memory.layout.dtype != cast.layout.dtype ||
        !same_strides(memory.layout, cast.layout) || (lowered_.tracks && !table_.needs_gradient(copy.get())))
      return false;
    bases[cast.base] = memory.data;
    copies.push_back(copy.get());
    values.hold(std::move(copy));
  }
  return true;
}

// The values keep the hidden tensors alive until the kernels have written to them.
bool Specialization::attach_results(Values& values, char** bases, Args copies) const {
  const tensor::Function& function = lowered_.derivation->function;
  const std::vector<int32_t>& slots = lowered_.carried_slots;
  std::vector<Ref> tensors;
  tensors.reserve(function.carriers.size());
  for (const int32_t slot : slots)
    tensors.push_back(Ref::borrow(slot != kNoSlot ? values[slot] : copies[tensors.size()]));
  for (size_t i = slots.size(); i < function.carriers.size(); ++i) {
    values.hold(tensors.emplace_back(derivation_->allocate(i)));
    if (!derivation_->locate(i, tensors[i].get(), bases)) return false;
  }
  attach(derivation_, tensors);
  for (size_t i = function.inputs; i < slots.size(); ++i) values.set(slots[i], std::move(tensors[i]));
  return true;
}

bool Specialization::apply(const Action& action, Values& values, char** bases, Args copies) const {
  using Kind = ActionKind;
  Turns* turns = nullptr;
  switch (action.kind) {
    case Kind::kAllocate:
      turns = Turns::serving(&values);
      if (const auto* spare = turns != nullptr ? turns->spare(table_.result_type(), action.layout) : nullptr) {
        bases[action.base] = spare->memory.data;
        values.set(action.slot, spare->tensor);
        return true;
      }
      values.set(action.slot, table_.allocate(action.object.get(), action.layout));
      break;
    case Kind::kScalar: {
      constexpr uint64_t kZero = 0;
      values.set(action.slot, adapter::arrays.new_scalar(action.layout.dtype, &kZero));
      break;
    }
    case Kind::kTruth:
      values.borrow(action.slot, adapter::arrays.new_scalar(tensor::DType::kBool, bases[action.base]).get());
      return true;
    case Kind::kAlias:
      values.borrow(action.slot, values[action.base]);
      return true;
    case Kind::kAttach:
      return attach_results(values, bases, copies);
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
  if (turns != nullptr) turns->keep(values[action.slot], memory);
  return memory.data == bases[action.base] + action.offset && memory.layout.dtype == action.layout.dtype &&
         tensor::same_strides(memory.layout, action.layout);
}

bool Specialization::make_results(Values& values, char** bases, Args copies, bool holds_off_collector) const {
  const CollectorPause pause(holds_off_collector);
  return std::ranges::all_of(before_, [&](const Action& action) { return apply(action, values, bases, copies); });
}

Specialization::Outcome Specialization::run(region::Arguments& arguments, const region::Site& site) const {
  using Kind = Outcome::Kind;
  if (const char* reason = reason_to_distrust()) return {Kind::kDeclined, reason};
  const Lifetimes lifetimes(site.graph, site.extent.first, site.extent.last, site.values);
  if (lifetimes.is_excessive(footprint_))
    return {Kind::kDeclined, "it would hold more memory than eager does", lifetimes.find_cut(footprint_)};
  Values& values = arguments.values;
  Growing growing(plan_, arguments);
  if (Turns* turns = Turns::serving(&values); turns != nullptr && shows_tensors_) {
    for (size_t i = 0; i < arguments.size(); ++i) turns->withdraw(arguments[i]);
    turns->serve(nullptr);
  }
  SmallVector<char*, 32> bases;
  SmallVector<uint64_t, 32> cells;
  bases.resize(lowered_.plan->bases());
  cells.resize(lowered_.plan->bases());
  const bool is_undisturbed = !lowered_.replays && draws_.empty() && casts_.empty() && !has_other_threads();
  if (!accept_inputs(arguments, bases.data(), cells.data()))
    return {Kind::kDeclined, "a written tensor is shared or read-only, or an input is not as its rule requires"};
  std::vector<PyObject*> copies;
  if (!fetch_casts(arguments, values, bases.data(), copies))
    return {Kind::kDeclined, "autocast has kept an unusual copy of a weight"};
  // A saved tensor may share its version counter with a written one. If the run fails, replay makes the same writes.
  if (lowered_.writes && derivation_) note_writes(values);
  if (!make_results(values, bases.data(), copies, is_undisturbed && !before_.empty()))
    return {Kind::kDeclined, "the framework has laid a result out in another way"};
  for (const Action& action : after_) {
    if (action.kind == ActionKind::kTruth) bases[action.base] = reinterpret_cast<char*>(&cells[action.base]);
  }

  std::optional<Draws> draws;
  if (!draws_.empty()) draws.emplace(table_, *lowered_.generator, draws_, bases.data());
  growing.move_in(bases.data());
  Execution execution(*this, growing.plan(), values, bases.data());
  if (const Outcome outcome = execution.execute(arguments.context.watched_errors, is_undisturbed);
      outcome.kind != Kind::kDone)
    return outcome;
  cpu::Run& run = execution.run();  // where one of the following can fail, the plan has no commit point
  try {
    growing.finish(is_checked());
    const bool done =
        std::ranges::all_of(after_, [&](const Action& action) { return apply(action, values, bases.data(), copies); });
    if (!done || !passes_checks(run, values, bases.data(), draws ? &*draws : nullptr)) {
      run.undo();
      return {Kind::kGaveUp, kGaveUp};
    }
  } catch (...) {
    run.undo();
    throw;
  }
  if (draws) draws->keep();
  if (lowered_.writes && !derivation_) note_writes(values);
  // A run that repeats another has no signature.
  if (Turns* turns = Turns::serving(&values); turns != nullptr && !arguments.signature.kinds.empty() &&
                                              site.extent.held_writes.empty() && plan_->work() < kWorkWithoutGil)
    turns->remember(shared_from_this(), site, arguments, [&](size_t i) { return lowered_.pattern.is_ignored(i); });
  return {};
}

}  // namespace legato::lower
