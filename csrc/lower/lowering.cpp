// Lowers a region: runs its rules on symbols, works out which results need which calls of the framework, and plans it.
#include <unordered_map>

#include "adapter/arrays.h"
#include "cpu/aligned_memory.h"
#include "lower/counters.h"
#include "lower/lowered.h"
#include "lower/planning.h"
#include "lower/python_size.h"
#include "lower/settings.h"
#include "lower/tracking.h"

namespace legato::lower {
namespace {

using tensor::require;
using tensor::Size;

// Where a rule declines the real inputs, a smaller region is replayed for them, and stays whole for all others.
constexpr int kFewestOpsToCut = 32;

class Lowering {
 public:
  Lowering(Lowered& lowered, region::Request& request)
      : lowered_(lowered),
        request_(request),
        table_(lowered.table),
        subgraph_(lowered.subgraph),
        evaluator_(table_),
        slots_(subgraph_.slots.size()) {
    evaluator_.context().count_truths = [this](const tensor::Tensor& mask, Size) { return count_truths(mask); };
  }

  // With cuts, it has made no plan.
  std::optional<region::Cuts> lower() {
    for (size_t i = 0; i < subgraph_.arguments.size(); ++i) add_argument(i);
    try {
      evaluate_body();
    } catch (const tensor::Unsupported& refusal) {
      note_pins();  // a refusal holds only for these numbers, too
      if (!is_final(refusal)) throw;
      if (tracking_ && tracking_->is_tracked()) {
        tracking_->refuse(refusal.what());
        return tracking_->cuts();
      }
      if (subgraph_.ops < kFewestOpsToCut || subgraph_.steps[step_].operation.kind != graph::Kind::kOp) throw;
      return cuts_around(refusal.what());
    } catch (...) {
      note_pins();
      throw;
    }
    note_pins();
    if (std::optional<region::Cuts> cuts = tracking_ ? tracking_->cuts() : std::nullopt) return cuts;
    require(!builder().nodes().empty(), "there is nothing to compute");
    list_inputs();
    add_actions();
    list_allocations();
    try {
      plan(tracking_ ? differentiated() : std::move(builder()).finish());
    } catch (const tensor::Underivable& failure) {
      if (!is_final(failure)) throw;
      tracking_->refuse(failure.node, failure.what());
      return tracking_->cuts();
    }
    return std::nullopt;
  }

 private:
  using Action = BasicAction<Size>;
  // How eager's object gets into a planned slot.
  enum class Way : uint8_t { kAlias, kNew, kKnown, kReplay };

  struct Held {
    Ref value;
    PyObject* type = nullptr;   // for the first slot to hold a symbol: the type of eager's tensor
    int32_t first_storage = 0;  // this one and later ones were made by the op that the value comes from
    bool is_operand = false;    // it is a list that its op has written to, and returned
    bool is_needed = false;
    bool has_scalar = false;  // it is, or is made from, a scalar that the kernels compute
    bool is_late = false;     // it can only be made after the kernels
  };

  tensor::Builder& builder() { return evaluator_.builder(); }
  const Step& step_of(int32_t slot) const { return subgraph_.steps[subgraph_.slots[slot].step]; }
  int32_t base_of(const tensor::Tensor& tensor) { return cpu::kOwnBases + builder().argument_of(tensor); }

  // Whether it would also be the answer for constant sizes.
  bool is_final(const tensor::Unsupported& refusal) const {
    return lowered_.pattern.symbols().count() == 0 && refusal.what() != std::string_view(region::kInterrupted);
  }

  // The op that has declined, and those like it, since a model's next layer would decline too.
  region::Cuts cuts_around(const char* reason) const {
    const region::Site& site = request_.site;
    const auto result_of = [&](const graph::Statement& one) {
      return one.result != graph::kNoValue ? site.graph.value(one.result).tensor.sizes : std::vector<int64_t>();
    };
    const std::vector<graph::Statement>& statements = site.graph.body.statements;
    const graph::Statement& declined = statements[statements_of_steps(site.extent)[step_]];
    region::Cuts cuts;
    for (uint32_t i = site.extent.first; i < site.extent.last; ++i) {
      if (site.graph.constant_callee(statements[i]) == site.graph.constant_callee(declined) &&
          result_of(statements[i]) == result_of(declined))
        cuts.left.emplace(i, reason);
    }
    return cuts;
  }

  void start_tracking(const tensor::Layout& layout) {
    // Releases have changed slopes at kinks and ties, which the data of one comparison would hardly ever touch.
    require(!table_.is_untested,
            "this release is newer than Legato, and its backward passes may differ from the kernels'");
    require(is_float(layout.dtype) || (is_half(layout.dtype) && !table_.stored_only.has(layout.dtype)),
            "gradients of this type have no kernel");
    lowered_.tracks = true;
    require(!may_overlap_itself(layout), "a tensor that needs a gradient overlaps itself");
    require(table_.engine() != nullptr, "this release's autograd takes no native nodes");
    if (!tracking_) tracking_.emplace(table_, evaluator_.context(), request_.site);
  }

  void add_argument(size_t index) {
    const int32_t slot = subgraph_.arguments[index];
    PyObject* object = request_.arguments[index];
    Held& held = slots_[slot];
    PyObject* type = as_object(Py_TYPE(object));
    if (table_.owns(type)) {
      const TensorFlags flags = lowered_.pattern.flags(index);
      const tensor::Tensor input = builder().input(lowered_.pattern.next_tensor(), flags.is_tracked);
      if (flags.is_tracked) start_tracking(input.layout);
      held.value = wrap(Symbol{input, adapter::arrays.is_scalar(object), Ref::borrow(type), flags.is_cached});
      held.type = type;
      owners_[held.value.get()] = slot;
    } else {
      held.value = lowered_.pattern.next_data(object);
      if (PyLong_CheckExact(object) || PyFloat_CheckExact(object)) held.value = wrap(Number{held.value});
    }
  }

  // The count is a part of the signature, so the mask must be an argument, as the region found it.
  Size count_truths(const tensor::Tensor& mask) {
    for (size_t i = 0; i < subgraph_.arguments.size() && !builder().is_written(mask); ++i) {
      const Symbol* argument = symbol_in(slots_[subgraph_.arguments[i]].value.get());
      if (argument == nullptr || argument->tensor.storage != mask.storage) continue;
      if (mask.layout.dtype != tensor::DType::kBool || mask.offset != 0 || argument->tensor.layout != mask.layout)
        break;
      request_.pinned[i] = true;
      --lowered_.calls;  // the framework would count for each selection anew
      return lowered_.pattern.truths(i, request_.arguments[i]);
    }
    throw tensor::Unsupported("it selects by a mask that its region has computed");
  }

  void evaluate_body() {
    auto next_in_prologue = subgraph_.prologue.begin();
    for (int32_t i = 0; i < std::ssize(subgraph_.steps); ++i) {
      step_ = i;
      if (next_in_prologue != subgraph_.prologue.end() && *next_in_prologue == i) {
        ++next_in_prologue;
        confirm_count(subgraph_.steps[i]);
      } else {
        evaluate(i);
      }
    }
  }

  // The acceptor has passed over the ops that take changing numbers, and so may have miscounted.
  void confirm_count(const Step& step) {
    if (step.operation.kind != graph::Kind::kRead || step.operation.index == 0) return;
    const Ref& operand = slots_[step.operands[0]].value;
    const Symbol* counter = operand ? symbol_in(operand.get()) : nullptr;
    require(counter != nullptr && steps_counted(builder(), counter->tensor, 0) == step.operation.index,
            "it reads what a write may have changed");
  }

  void note_pins() {
    for (size_t i = 0; i < subgraph_.arguments.size(); ++i) {
      const Number* number = number_in(slots_[subgraph_.arguments[i]].value.get());
      if (number != nullptr && number->pinned) request_.pinned[i] = true;
      if (number != nullptr && !number->pinned) lowered_.pattern.ignore(i);
    }
  }

  // The graph, with what its backward passes need among its results. The new tensors are attached to autograd's graph
  // before any view is made of them.
  tensor::Graph differentiated() {
    tensor::Function function;
    const auto carry_tensor = [&](const tensor::Tensor& tensor, int32_t slot) {
      const tensor::ValueId value = builder().value_of(tensor.storage);
      function.carriers.push_back(
          {tensor.layout, {{value, builder().argument_of(tensor), 0, builder().graph().values[value].is_tracked}}});
      lowered_.carried_slots.push_back(slot);
    };
    const auto carry = [&](int32_t slot) { carry_tensor(symbol_in(slots_[slot].value.get())->tensor, slot); };
    for (const Cast& cast : evaluator_.context().casts) carry_tensor(cast.copy, kNoSlot);
    for (const BasicInput<Size>& input : lowered_.inputs) {
      if (!input.is_number && !input.written) carry(subgraph_.arguments[input.argument]);
    }
    function.inputs = function.carriers.size();
    std::vector<Action>& before = lowered_.before;
    const auto allocates = [](const Action& action) { return action.kind == ActionKind::kAllocate; };
    const auto others = std::ranges::stable_partition(before, allocates).begin();
    for (const Action& action : std::span(before.begin(), others)) carry(action.slot);

    function.graph = std::move(builder()).finish();
    const tensor::Borrows borrows = std::bind_front(&Tracking::is_saved_by_eager, &*tracking_);
    std::vector<tensor::Piece> pieces = cut_into_pieces(function, *settings().target, borrows);
    if (pieces.empty()) return std::move(function.graph);
    before.insert(others, {ActionKind::kAttach});
    lowered_.calls += static_cast<int>(pieces.size());
    lowered_.replays = true;
    lowered_.derivation = std::make_shared<Derivation>(
        Derivation{lowered_.pattern.symbols().shared_from_this(), std::move(function), std::move(pieces)});
    return lowered_.derivation->function.graph;
  }

  void plan(tensor::Graph graph) {
    const bool may_fail_later =
        std::ranges::any_of(lowered_.after, [](const Action& action) { return action.kind == ActionKind::kReplay; });
    // Eager holds at least an op's result and its operand at once, and the plan may not need to.
    const cpu::PlanOptions options{.float_errors = table_.has_float_errors(),
                                   .undoable = settings().verify || table_.is_untested || may_fail_later,
                                   .most_held_bytes = cpu::kMostExtraBytes + 2 * largest_result_,
                                   .most_atomic_elements = table_.most_atomic_elements,
                                   .has_lists = evaluator_.context().has_lists,
                                   .poll = stop_for_signals};
    const cpu::Plan& plan =
        lowered_.plan.emplace(make_plan(std::move(graph), "the rules", lowered_.pattern.symbols(), options));
    list_growing_results(plan);
    lowered_.listing = plan.listing();
    lowered_.bytes = plan.bytes() + lowered_.pattern.bytes() + cpu::bytes_of(lowered_.inputs) +
                     cpu::bytes_of(lowered_.before) + cpu::bytes_of(lowered_.after) +
                     cpu::bytes_of(lowered_.allocations);
    // The pages of the eager passes' activations would otherwise stay in the process, beside the plans' own.
    constexpr int64_t kLargeBytes = 128 << 10;
    constexpr size_t kStepsOfAModel = 64;
    const bool has_many_activations = lowered_.derivation || subgraph_.steps.size() >= kStepsOfAModel;
    if (request_.earlier.empty() && has_many_activations && largest_result_.hint() >= kLargeBytes)
      cpu::return_freed_heap();
    if (!lowered_.derivation) return;
    // The backward plans are yet to come, and take about twice what this one does.
    const tensor::Graph& kept = lowered_.derivation->function.graph;
    lowered_.bytes += 2 * plan.bytes() + 2 * cpu::bytes_of(kept.nodes) + cpu::bytes_of(kept.values);
    lowered_.listing += "autograd nodes: " + std::to_string(lowered_.derivation->pieces.size()) + "\n";
  }

  // The framework must make no view of either tensor, and so no list of views at all.
  void list_growing_results(const cpu::Plan& plan) {
    const auto has_action = [&](const auto& test) {
      return std::ranges::any_of(lowered_.before, test) || std::ranges::any_of(lowered_.after, test);
    };
    const auto makes_views = [&](const Action& action) {
      return action.kind == ActionKind::kReplay && step_of(action.slot).operation.kind == graph::Kind::kOp;
    };
    if (lowered_.tracks || has_action(makes_views)) return;
    for (const cpu::Growth& growth : plan.growths()) {
      const int32_t source = cpu::kOwnBases + growth.source_argument;
      const int32_t target = cpu::kOwnBases + growth.target_argument;
      const auto is_view = [&](const Action& action) {
        return action.kind == ActionKind::kView && (action.base == source || action.base == target);
      };
      const auto input = std::ranges::find(lowered_.inputs, source, &BasicInput<Size>::base);
      const auto result = std::ranges::find_if(lowered_.before, [&](const Action& action) {
        return action.kind == ActionKind::kAllocate && action.base == target;
      });
      if (input != lowered_.inputs.end() && result != lowered_.before.end() && !has_action(is_view))
        lowered_.growing.push_back({growth, input->argument, result->slot, size_of(result->layout.dtype)});
    }
  }

  void evaluate(int32_t index) {
    const Step& step = subgraph_.steps[index];
    SmallVector<PyObject*, 12> operands;
    for (const int32_t slot : step.operands) {
      const Ref& known = slots_[slot].value ? slots_[slot].value : subgraph_.slots[slot].constant;
      operands.push_back(known ? known.get() : Py_None);  // which stands for an unread operand
    }
    const bool is_item = step.operation.kind == graph::Kind::kItem;
    const int32_t first_storage = is_item ? slots_[step.operands[0]].first_storage : builder().storages();
    if (tracking_) tracking_->begin(index, step.operation, operands);
    Ref result = evaluator_.evaluate(step.operation, operands);
    if (tracking_) tracking_->end(step.result != kNoSlot ? &subgraph_.slots[step.result] : nullptr, result.get());
    if (step.result == kNoSlot) return require(result.get() == Py_None, "a statement has an unexpected result");

    const Slot& slot = subgraph_.slots[step.result];
    Held& held = slots_[step.result];
    if (const Symbol* symbol = symbol_in(result.get())) {
      const auto [owner, is_new] = owners_.try_emplace(result.get(), step.result);
      if (is_new && symbol->tensor.storage >= first_storage) {
        largest_result_ = larger_now(largest_result_, symbol->tensor.layout.bytes());
      }
      if (is_new) {
        held.type = symbol->is_scalar ? as_object(adapter::arrays.scalar_type(symbol->tensor.layout.dtype))
                                      : table_.result_type();
      }
      require(!slot.type || slot.type.get() == slots_[owner->second].type, "a result has another type than it had");
      require(is_item || is_new != slot.is_operand, "an op returns its operand where it did not, or the reverse");
    } else if (is_absent(result.get())) {
      require(!slot.escapes, "a result that no kernel computes is kept");
    } else if (step.operation.kind == graph::Kind::kOp) {
      const bool is_sequence = PyList_Check(result.get()) || PyTuple_Check(result.get());
      held.is_operand = std::ranges::find(operands, result.get()) != operands.end();
      require(is_sequence && (Py_SIZE(result.get()) == slot.length || (held.is_operand && slot.is_operand)),
              "an op returns another number of tensors than it did");
    } else {
      require(fits(slot, with_ints(result.get(), &Size::hint).get()), "a result has another type than it had");
    }
    held.value = std::move(result);
    held.first_storage = first_storage;
  }

  void list_inputs() {
    lowered_.generator = evaluator_.context().generator;
    lowered_.draws = evaluator_.context().draws;
    std::unordered_map<int32_t, int32_t> arguments;  // by storage
    for (int32_t i = 0; i < std::ssize(subgraph_.arguments); ++i) {
      PyObject* value = slots_[subgraph_.arguments[i]].value.get();
      if (const Number* number = number_in(value); number != nullptr && number->parameter) {
        lowered_.inputs.push_back({i, base_of(*number->parameter), true});
      } else if (const Symbol* symbol = symbol_in(value)) {
        const tensor::Tensor& tensor = symbol->tensor;
        lowered_.inputs.push_back({i, base_of(tensor), false, builder().is_written(tensor), tensor.layout,
                                   !evaluator_.context().unversioned.contains(tensor.storage)});
        lowered_.writes |= builder().is_written(tensor);
        for (const InputTest& test : evaluator_.context().tests) {
          if (test.storage == tensor.storage) lowered_.tests.emplace_back(i, test);
        }
        arguments[tensor.storage] = i;
      }
    }
    for (const auto& [source, copy] : evaluator_.context().casts)
      lowered_.casts.push_back({arguments.at(source), base_of(copy), false, false, copy.layout});
  }

  void list_allocations() {
    constexpr int64_t kLeastBytes = 4096;
    std::vector<Lowered::Allocation>& allocations = lowered_.allocations;
    std::unordered_map<int32_t, size_t> places;  // by storage
    for (int32_t slot = 0; slot < std::ssize(slots_); ++slot) {
      const Symbol* symbol = slots_[slot].value ? symbol_in(slots_[slot].value.get()) : nullptr;
      if (symbol == nullptr) continue;
      const tensor::Tensor& tensor = symbol->tensor;
      const Size bytes = span_of(tensor.layout).count() * tensor::size_of(tensor.layout.dtype);
      if (const auto known = places.find(tensor.storage); known != places.end()) {
        allocations[known->second].slots.push_back(slot);
      } else if (!bytes.is_constant() || bytes >= kLeastBytes) {
        places.emplace(tensor.storage, allocations.size());
        allocations.push_back({bytes, {slot}});
      }
    }
  }

  Way way_of(int32_t slot) {
    const Held& held = slots_[slot];
    if (const Symbol* symbol = symbol_in(held.value.get())) {
      if (owners_[held.value.get()] != slot) return Way::kAlias;
      return symbol->tensor.storage >= held.first_storage ? Way::kNew : Way::kReplay;
    }
    const graph::Kind kind = step_of(slot).operation.kind;
    const bool is_data = kind != graph::Kind::kPack && kind != graph::Kind::kOp && is_flat_data(held.value.get());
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
          subgraph_.slots[slot].role == Slot::Role::kBody && (held.is_needed || subgraph_.slots[slot].escapes);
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
      held.has_scalar |= action.kind == ActionKind::kScalar || action.kind == ActionKind::kTruth;
      held.is_late |= action.kind == ActionKind::kTruth;
      (held.is_late ? lowered_.after : lowered_.before).push_back(std::move(action));
    }
  }

  Action action_for(int32_t slot) {
    const Held& held = slots_[slot];
    const graph::Kind kind = step_of(slot).operation.kind;
    const Symbol* symbol = symbol_in(held.value.get());
    const Way way = way_of(slot);
    if (way == Way::kAlias) return {ActionKind::kAlias, slot, owners_[held.value.get()]};
    if (way == Way::kNew) return new_tensor(slot, *symbol);
    if (way == Way::kKnown) return {.kind = ActionKind::kKnown, .slot = slot, .object = held.value};

    // A view, or a sequence. The framework makes it, so that it knows its base and shares its version counter.
    if (symbol == nullptr && kind == graph::Kind::kOp) {
      require(!held.is_operand, "a list that was written to is kept");
      for (PyObject* item : items_of(held.value.get())) {
        require(symbol_in(item) != nullptr && symbol_in(item)->tensor.storage < held.first_storage,
                "a list of new tensors is kept");
      }
    }
    require(!is_absent(held.value.get()), "a result that no kernel computes is kept");
    require(!held.has_scalar || kind != graph::Kind::kOp, "a view depends on a computed scalar");
    lowered_.calls += kind == graph::Kind::kOp ? 1 : 0;
    lowered_.replays |= kind != graph::Kind::kPack && kind != graph::Kind::kItem;
    if (symbol == nullptr) return {ActionKind::kReplay, slot};
    const tensor::Tensor& tensor = symbol->tensor;
    require(builder().argument_of(tensor) >= 0, "a view has no base");
    return {ActionKind::kView, slot, base_of(tensor), tensor.offset * tensor::size_of(tensor.layout.dtype),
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
    const tensor::Tensor& tensor = symbol.tensor;
    require(builder().is_whole(tensor), "a result is part of a larger tensor");
    builder().output(tensor);
    if (symbol.is_scalar) {
      const auto kind = tensor.layout.dtype == tensor::DType::kBool ? ActionKind::kTruth : ActionKind::kScalar;
      return {kind, slot, base_of(tensor), 0, tensor.layout};
    }
    ++lowered_.calls;
    return {ActionKind::kAllocate, slot, base_of(tensor), 0, tensor.layout};
  }

  Lowered& lowered_;
  region::Request& request_;
  const Table& table_;
  const Subgraph& subgraph_;
  Evaluator evaluator_;
  std::optional<Tracking> tracking_;  // only if an input needs a gradient
  int32_t step_ = 0;                  // that is being evaluated
  std::vector<Held> slots_;
  std::unordered_map<PyObject*, int32_t> owners_;  // the first slot to hold each symbol
  Size largest_result_;                            // in bytes, among the new tensors that ops return
};

}  // namespace

region::Compiled lower_region(const Table& table, region::Request& request) {
  std::vector<const Pattern*> earlier;
  earlier.reserve(request.earlier.size());
  for (const auto& compilation : request.earlier) earlier.push_back(&static_cast<Lowered&>(*compilation).pattern);
  for (bool has_symbols = true;; has_symbols = false) {
    auto lowered =
        std::make_shared<Lowered>(table, request.arguments.subgraph, Pattern(table, request, earlier, has_symbols));
    try {
      std::optional<region::Cuts> cuts = Lowering(*lowered, request).lower();
      return {cuts ? nullptr : lowered, std::move(cuts)};
    } catch (const tensor::Unsupported& refusal) {
      if (lowered->pattern.symbols().count() == 0 || refusal.what() == std::string_view(region::kInterrupted)) throw;
    }
  }
}

}  // namespace legato::lower
