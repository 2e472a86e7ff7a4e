// Makes a variant: runs the recipe's rules on symbols, and works out which results need which framework calls.
#include <unordered_map>

#include "adapter/memory_numpy.h"
#include "lower/settings.h"
#include "lower/variant.h"

namespace legato::lower {

using native::require;

class Lowering {
 public:
  explicit Lowering(Variant& variant)
      : variant_(variant), recipe_(variant.recipe_), evaluator_(*recipe_.table), slots_(recipe_.slots.size()) {}

  void lower(const Values& values, std::vector<bool>& pinned, bool listed) {
    for (const int32_t slot : recipe_.arguments) add_argument(slot, values[slot]);
    try {
      for (size_t i = 0, next = 0; i < recipe_.steps.size(); ++i) {
        const bool in_prologue = next < recipe_.prologue.size() && recipe_.prologue[next] == static_cast<int32_t>(i);
        in_prologue ? void(++next) : evaluate(recipe_.steps[i]);
      }
    } catch (...) {
      note_pins(pinned);  // a refusal holds only for these numbers, too
      throw;
    }
    note_pins(pinned);
    require(!builder().nodes().empty(), "there is nothing to compute");
    list_inputs();
    for (int32_t slot = 0; slot < std::ssize(slots_); ++slot) {
      if (recipe_.slots[slot].escapes) materialise(slot);
    }
    native::Program program = std::move(builder()).finish();
    variant_.bases_ = native::Run::kOwnBases + program.arguments;
    variant_.plan_.emplace(std::move(program), *settings().kernels,
                           native::PlanOptions{recipe_.table->has_float_errors(), settings().verify, listed});
  }

 private:
  using Action = Variant::Action;
  enum class State : uint8_t { kAbsent, kBefore, kAfter };

  struct Held {
    Ref value;
    PyObject* type = nullptr;   // for the first slot to hold a symbol: the type of eager's tensor
    int32_t first_storage = 0;  // this one and later ones were made by the op that the value comes from
    State state = State::kAbsent;
  };

  native::Builder& builder() { return evaluator_.builder(); }
  int32_t base_of(const native::Tensor& tensor) { return native::Run::kOwnBases + builder().argument_of(tensor); }

  void add_argument(int32_t slot, PyObject* object) {
    Held& held = slots_[slot];
    PyObject* type = as_object(Py_TYPE(object));
    if (recipe_.table->owns(type)) {
      adapter::Memory memory;
      require(adapter::view_memory(object, memory), "a tensor is not plain memory on the CPU");
      held.value = wrap(Symbol{builder().input(memory.layout), adapter::numpy::is_scalar(object)});
      held.type = type;
      owners_[held.value.get()] = slot;
    } else {
      const bool is_number = PyLong_CheckExact(object) || PyFloat_CheckExact(object);
      held.value = is_number ? wrap(Number{Ref::borrow(object)}) : Ref::borrow(object);
    }
  }

  void note_pins(std::vector<bool>& pinned) const {
    for (size_t i = 0; i < recipe_.arguments.size(); ++i) {
      const Number* number = number_in(slots_[recipe_.arguments[i]].value.get());
      if (number != nullptr && number->pinned) pinned[i] = true;
    }
  }

  void evaluate(const Step& step) {
    SmallVector<PyObject*, 12> operands;
    for (const int32_t slot : step.operands) {
      operands.push_back(slots_[slot].value ? slots_[slot].value.get() : recipe_.slots[slot].constant.get());
    }
    const bool is_item = step.operation.kind == ir::Kind::kItem;
    const int32_t first_storage = is_item ? slots_[step.operands[0]].first_storage : builder().storages();
    Ref result = evaluator_.evaluate(step.operation, {operands.data(), operands.size()});
    if (step.result == kNoSlot) return require(result.get() == Py_None, "a statement has an unexpected result");

    const Slot& slot = recipe_.slots[step.result];
    Held& held = slots_[step.result];
    if (const Symbol* symbol = symbol_in(result.get())) {
      const auto [owner, is_new] = owners_.try_emplace(result.get(), step.result);
      if (is_new) {
        held.type = symbol->is_scalar ? as_object(adapter::numpy::scalar_type(symbol->tensor.layout.dtype))
                                      : recipe_.table->result_type();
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
    for (int32_t i = 0; i < std::ssize(recipe_.arguments); ++i) {
      PyObject* value = slots_[recipe_.arguments[i]].value.get();
      if (const Number* number = number_in(value); number != nullptr && number->parameter) {
        variant_.inputs_.push_back({i, base_of(*number->parameter), true});
      } else if (const Symbol* symbol = symbol_in(value)) {
        const native::Tensor& tensor = symbol->tensor;
        const native::Span span = native::span_of(tensor.layout);
        const int64_t width = native::size_of(tensor.layout.dtype);
        variant_.inputs_.push_back(
            {i, base_of(tensor), false, builder().is_written(tensor), span.low * width, (span.high + 1) * width});
        variant_.writes_ |= builder().is_written(tensor);
      }
    }
  }

  // Adds the actions that put eager's object in the slot. What does not depend on the kernels' results is made before
  // they run, since it may fail.
  State materialise(int32_t slot) {
    if (recipe_.slots[slot].role != Slot::Role::kPlanned) return State::kBefore;
    if (slots_[slot].state != State::kAbsent) return slots_[slot].state;
    State state = State::kBefore;
    Action action = action_for(slot, state);
    (state == State::kBefore ? variant_.before_ : variant_.after_).push_back(std::move(action));
    return slots_[slot].state = state;
  }

  Action action_for(int32_t slot, State& state) {
    const Held& held = slots_[slot];
    const Step& step = recipe_.steps[recipe_.slots[slot].step];
    const ir::Kind kind = step.operation.kind;
    const Symbol* symbol = symbol_in(held.value.get());
    if (symbol != nullptr && owners_[held.value.get()] != slot) {
      state = materialise(owners_[held.value.get()]);
      return {Action::Kind::kAlias, slot, owners_[held.value.get()]};
    }
    if (symbol != nullptr && symbol->tensor.storage >= held.first_storage) return new_tensor(slot, *symbol, state);
    if (symbol == nullptr && !holds_tensors(held.value.get()) && kind != ir::Kind::kPack && kind != ir::Kind::kOp) {
      return {.kind = Action::Kind::kKnown, .slot = slot, .object = held.value};
    }

    // A view, or a sequence. The framework makes it, so that it knows its base and shares its version counter.
    if (symbol == nullptr && kind == ir::Kind::kOp) {
      for (PyObject* item : items_of(held.value.get())) {
        require(symbol_in(item) != nullptr && symbol_in(item)->tensor.storage < held.first_storage,
                "a list of new tensors is kept");
      }
    }
    require(!is_absent(held.value.get()), "a result that no kernel computes is kept");
    for (const int32_t operand : step.operands) state = std::max(state, materialise(operand));
    require(state == State::kBefore || kind != ir::Kind::kOp, "a view depends on a computed scalar");
    variant_.calls_ += kind == ir::Kind::kOp ? 1 : 0;
    if (symbol == nullptr) return {Action::Kind::kReplay, slot};
    const native::Tensor& tensor = symbol->tensor;
    require(builder().argument_of(tensor) >= 0, "a view has no base");
    return {Action::Kind::kView, slot, base_of(tensor), tensor.offset * native::size_of(tensor.layout.dtype),
            tensor.layout};
  }

  static bool holds_tensors(PyObject* value) {
    if (PyList_Check(value) || PyTuple_Check(value)) return std::ranges::any_of(items_of(value), holds_tensors);
    return is_absent(value) || symbol_in(value) != nullptr;
  }

  Action new_tensor(int32_t slot, const Symbol& symbol, State& state) {
    const native::Tensor& tensor = symbol.tensor;
    require(builder().is_whole(tensor), "a result is part of a larger tensor");
    builder().output(tensor);
    if (symbol.is_scalar) {
      state = State::kAfter;
      return {Action::Kind::kScalar, slot, base_of(tensor), 0, tensor.layout};
    }
    ++variant_.calls_;
    return {Action::Kind::kAllocate, slot, base_of(tensor), 0, tensor.layout, recipe_.table->allocator(tensor.layout)};
  }

  Variant& variant_;
  const Recipe& recipe_;
  Evaluator evaluator_;
  std::vector<Held> slots_;
  std::unordered_map<PyObject*, int32_t> owners_;  // the first slot to hold each symbol
};

Variant::Variant(const Recipe& recipe, const Values& values, std::vector<bool>& pinned, bool listed) : recipe_(recipe) {
  Lowering(*this).lower(values, pinned, listed);
}

}  // namespace legato::lower
