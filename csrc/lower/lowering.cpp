// Makes a specialization: runs the subgraph's rules on symbols, and works out which results need which framework calls.
#include <unordered_map>

#include "adapter/arrays.h"
#include "lower/settings.h"
#include "lower/specialization.h"

namespace legato::lower {

using native::require;

class Lowering {
 public:
  explicit Lowering(Specialization& specialization)
      : specialization_(specialization),
        subgraph_(specialization.subgraph_),
        evaluator_(*subgraph_.table),
        slots_(subgraph_.slots.size()) {}

  void lower(const Values& values, std::vector<bool>& pinned, bool listed) {
    for (const int32_t slot : subgraph_.arguments) add_argument(slot, values[slot]);
    try {
      for (size_t i = 0, next = 0; i < subgraph_.steps.size(); ++i) {
        const bool in_prologue =
            next < subgraph_.prologue.size() && subgraph_.prologue[next] == static_cast<int32_t>(i);
        if (in_prologue) {
          ++next;
        } else {
          evaluate(subgraph_.steps[i]);
        }
      }
    } catch (...) {
      note_pins(pinned);  // a refusal holds only for these numbers, too
      throw;
    }
    note_pins(pinned);
    require(!builder().nodes().empty(), "there is nothing to compute");
    list_inputs();
    add_actions();
    std::vector<Footprint::Allocation> allocations = list_allocations();
    native::NodeGraph program = std::move(builder()).finish();
    specialization_.bases_ = native::kOwnBases + program.arguments;
    const bool may_fail_later = std::ranges::any_of(
        specialization_.after_, [](const Action& action) { return action.kind == Action::Kind::kReplay; });
    // Eager holds at least an op's result and its operand at once, and the plan may not need to.
    const native::PlanOptions options{.float_errors = subgraph_.table->has_float_errors(),
                                      .undoable = settings().verify || may_fail_later,
                                      .listed = listed,
                                      .most_held_bytes = native::kMostExtraBytes + 2 * largest_result_,
                                      .most_atomic_elements = subgraph_.table->most_atomic_elements,
                                      .poll = stop_for_signals};
    specialization_.footprint_.bytes +=
        specialization_.plan_.emplace(std::move(program), *settings().kernels, options).temporary_bytes();
    if (specialization_.footprint_.bytes > native::kMostExtraBytes)
      specialization_.footprint_.allocations = std::move(allocations);
  }

 private:
  using Action = Specialization::Action;
  // How eager's object gets into a planned slot.
  enum class Way : uint8_t { kAlias, kNew, kKnown, kReplay };

  struct Held {
    Ref value;
    PyObject* type = nullptr;   // for the first slot to hold a symbol: the type of eager's tensor
    int32_t first_storage = 0;  // this one and later ones were made by the op that the value comes from
    bool is_needed = false;
    bool has_scalar = false;  // it is, or is made from, a scalar that the kernels compute
    bool is_late = false;     // it can only be made after the kernels
  };

  native::Builder& builder() { return evaluator_.builder(); }
  const Step& step_of(int32_t slot) const { return subgraph_.steps[subgraph_.slots[slot].step]; }
  int32_t base_of(const native::Tensor& tensor) { return native::kOwnBases + builder().argument_of(tensor); }

  void add_argument(int32_t slot, PyObject* object) {
    Held& held = slots_[slot];
    PyObject* type = as_object(Py_TYPE(object));
    if (subgraph_.table->owns(type)) {
      adapter::Memory memory;
      require(adapter::view_memory(object, memory), "a tensor is not plain memory on the CPU");
      held.value = wrap(Symbol{builder().input(memory.layout), adapter::arrays.is_scalar(object), Ref::borrow(type)});
      held.type = type;
      owners_[held.value.get()] = slot;
    } else {
      const bool is_number = PyLong_CheckExact(object) || PyFloat_CheckExact(object);
      held.value = is_number ? wrap(Number{Ref::borrow(object)}) : Ref::borrow(object);
    }
  }

  void note_pins(std::vector<bool>& pinned) const {
    for (size_t i = 0; i < subgraph_.arguments.size(); ++i) {
      const Number* number = number_in(slots_[subgraph_.arguments[i]].value.get());
      if (number != nullptr && number->pinned) pinned[i] = true;
    }
  }

  void evaluate(const Step& step) {
    SmallVector<PyObject*, 12> operands;
    for (const int32_t slot : step.operands) {
      operands.push_back(slots_[slot].value ? slots_[slot].value.get() : subgraph_.slots[slot].constant.get());
    }
    const bool is_item = step.operation.kind == ir::Kind::kItem;
    const int32_t first_storage = is_item ? slots_[step.operands[0]].first_storage : builder().storages();
    Ref result = evaluator_.evaluate(step.operation, {operands.data(), operands.size()});
    if (step.result == kNoSlot) return require(result.get() == Py_None, "a statement has an unexpected result");

    const Slot& slot = subgraph_.slots[step.result];
    Held& held = slots_[step.result];
    if (const Symbol* symbol = symbol_in(result.get())) {
      const auto [owner, is_new] = owners_.try_emplace(result.get(), step.result);
      if (is_new && symbol->tensor.storage >= first_storage) {
        const native::Layout& layout = symbol->tensor.layout;
        largest_result_ = std::max(largest_result_, layout.count() * native::size_of(layout.dtype));
      }
      if (is_new) {
        held.type = symbol->is_scalar ? as_object(adapter::arrays.scalar_type(symbol->tensor.layout.dtype))
                                      : subgraph_.table->result_type();
      }
      require(!slot.type || slot.type.get() == slots_[owner->second].type, "a result has another type than it had");
      require(is_item || is_new != slot.is_operand, "an op returns its operand where it did not, or the reverse");
    } else if (is_absent(result.get())) {
      require(!slot.escapes, "a result that no kernel computes is kept");
    } else if (step.operation.kind == ir::Kind::kOp) {
      const bool is_sequence = PyList_Check(result.get()) || PyTuple_Check(result.get());
      require(is_sequence && Py_SIZE(result.get()) == slot.length,
              "an op returns another number of tensors than it did");
    } else {
      require(fits(slot, result.get()), "a result has another type than it had");
    }
    held.value = std::move(result);
    held.first_storage = first_storage;
  }

  void list_inputs() {
    for (int32_t i = 0; i < std::ssize(subgraph_.arguments); ++i) {
      PyObject* value = slots_[subgraph_.arguments[i]].value.get();
      if (const Number* number = number_in(value); number != nullptr && number->parameter) {
        specialization_.inputs_.push_back({i, base_of(*number->parameter), true});
      } else if (const Symbol* symbol = symbol_in(value)) {
        const native::Tensor& tensor = symbol->tensor;
        const native::Span span = native::span_of(tensor.layout);
        const int64_t width = native::size_of(tensor.layout.dtype);
        specialization_.inputs_.push_back({i, base_of(tensor), false, builder().is_written(tensor), span.low * width,
                                           (span.high + 1) * width, tensor.layout});
        specialization_.writes_ |= builder().is_written(tensor);
        if (evaluator_.context().without_gradient.contains(tensor.storage))
          specialization_.without_gradient_.push_back(i);
      }
    }
  }

  std::vector<Footprint::Allocation> list_allocations() const {
    constexpr int64_t kLeastBytes = 4096;
    std::vector<Footprint::Allocation> allocations;
    std::unordered_map<int32_t, size_t> places;  // by storage
    for (int32_t slot = 0; slot < std::ssize(slots_); ++slot) {
      const Symbol* symbol = slots_[slot].value ? symbol_in(slots_[slot].value.get()) : nullptr;
      if (symbol == nullptr) continue;
      const native::Tensor& tensor = symbol->tensor;
      const native::Span span = native::span_of(tensor.layout);
      const int64_t bytes = (span.high - span.low + 1) * native::size_of(tensor.layout.dtype);
      if (const auto known = places.find(tensor.storage); known != places.end()) {
        allocations[known->second].slots.push_back(slot);
      } else if (bytes >= kLeastBytes) {
        places.emplace(tensor.storage, allocations.size());
        allocations.push_back({bytes, {slot}});
      }
    }
    return allocations;
  }

  Way way_of(int32_t slot) {
    const Held& held = slots_[slot];
    if (const Symbol* symbol = symbol_in(held.value.get())) {
      if (owners_[held.value.get()] != slot) return Way::kAlias;
      return symbol->tensor.storage >= held.first_storage ? Way::kNew : Way::kReplay;
    }
    const ir::Kind kind = step_of(slot).operation.kind;
    const bool is_data = kind != ir::Kind::kPack && kind != ir::Kind::kOp && is_flat_data(held.value.get());
    return is_data ? Way::kKnown : Way::kReplay;
  }

  // The earlier slots whose objects its action takes.
  std::span<const int32_t> sources_of(int32_t slot) {
    const Way way = way_of(slot);
    if (way == Way::kAlias) return {&owners_[slots_[slot].value.get()], 1};
    return way == Way::kReplay ? step_of(slot).operands : std::span<const int32_t>();
  }

  // For the slots that escape, and those that they are made from. What does not depend on the kernels' results is made
  // before they run, since it may fail.
  void add_actions() {
    for (auto slot = static_cast<int32_t>(slots_.size()); slot-- > 0;) {
      Held& held = slots_[slot];
      held.is_needed =
          subgraph_.slots[slot].role == Slot::Role::kPlanned && (held.is_needed || subgraph_.slots[slot].escapes);
      if (!held.is_needed) continue;
      for (const int32_t source : sources_of(slot)) slots_[source].is_needed = true;
    }
    for (int32_t slot = 0; slot < std::ssize(slots_); ++slot) {
      Held& held = slots_[slot];
      if (!held.is_needed) continue;
      for (const int32_t source : sources_of(slot)) {
        held.has_scalar |= slots_[source].has_scalar;
        held.is_late |= slots_[source].is_late;
      }
      Action action = action_for(slot);
      held.has_scalar |= action.kind == Action::Kind::kScalar || action.kind == Action::Kind::kTruth;
      held.is_late |= action.kind == Action::Kind::kTruth;
      (held.is_late ? specialization_.after_ : specialization_.before_).push_back(std::move(action));
    }
  }

  Action action_for(int32_t slot) {
    const Held& held = slots_[slot];
    const ir::Kind kind = step_of(slot).operation.kind;
    const Symbol* symbol = symbol_in(held.value.get());
    const Way way = way_of(slot);
    if (way == Way::kAlias) return {Action::Kind::kAlias, slot, owners_[held.value.get()]};
    if (way == Way::kNew) return new_tensor(slot, *symbol);
    if (way == Way::kKnown) return {.kind = Action::Kind::kKnown, .slot = slot, .object = held.value};

    // A view, or a sequence. The framework makes it, so that it knows its base and shares its version counter.
    if (symbol == nullptr && kind == ir::Kind::kOp) {
      for (PyObject* item : items_of(held.value.get())) {
        require(symbol_in(item) != nullptr && symbol_in(item)->tensor.storage < held.first_storage,
                "a list of new tensors is kept");
      }
    }
    require(!is_absent(held.value.get()), "a result that no kernel computes is kept");
    require(!held.has_scalar || kind != ir::Kind::kOp, "a view depends on a computed scalar");
    specialization_.calls_ += kind == ir::Kind::kOp ? 1 : 0;
    specialization_.replays_ |= kind != ir::Kind::kPack && kind != ir::Kind::kItem;
    if (symbol == nullptr) return {Action::Kind::kReplay, slot};
    const native::Tensor& tensor = symbol->tensor;
    require(builder().argument_of(tensor) >= 0, "a view has no base");
    return {Action::Kind::kView, slot, base_of(tensor), tensor.offset * native::size_of(tensor.layout.dtype),
            tensor.layout};
  }

  // It holds no tensor, and no list that runs would have to share.
  static bool is_flat_data(PyObject* value) {
    const auto is_sequence = [](PyObject* object) { return PyList_Check(object) || PyTuple_Check(object); };
    const auto is_leaf = [&](PyObject* object) {
      return !is_sequence(object) && !is_absent(object) && symbol_in(object) == nullptr;
    };
    return is_sequence(value) ? std::ranges::all_of(items_of(value), is_leaf) : is_leaf(value);
  }

  Action new_tensor(int32_t slot, const Symbol& symbol) {
    const native::Tensor& tensor = symbol.tensor;
    require(builder().is_whole(tensor), "a result is part of a larger tensor");
    builder().output(tensor);
    if (symbol.is_scalar) {
      const auto kind = tensor.layout.dtype == ir::DType::kBool ? Action::Kind::kTruth : Action::Kind::kScalar;
      return {kind, slot, base_of(tensor), 0, tensor.layout};
    }
    ++specialization_.calls_;
    specialization_.footprint_.bytes += tensor.layout.count() * native::size_of(tensor.layout.dtype);
    return {
        Action::Kind::kAllocate, slot, base_of(tensor), 0, tensor.layout, subgraph_.table->allocator(tensor.layout)};
  }

  Specialization& specialization_;
  const Subgraph& subgraph_;
  Evaluator evaluator_;
  std::vector<Held> slots_;
  std::unordered_map<PyObject*, int32_t> owners_;  // the first slot to hold each symbol
  int64_t largest_result_ = 0;                     // in bytes, among the new tensors that ops return
};

Specialization::Specialization(const Subgraph& subgraph, const Values& values, std::vector<bool>& pinned, bool listed)
    : subgraph_(subgraph) {
  Lowering(*this).lower(values, pinned, listed);
}

}  // namespace legato::lower
