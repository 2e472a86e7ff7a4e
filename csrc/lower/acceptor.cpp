#include "lower/acceptor.h"

#include "adapter/memory.h"
#include "cpu/plan.h"
#include "lower/counters.h"
#include "lower/evaluator.h"
#include "lower/held_writes.h"
#include "region/graph_view.h"

namespace legato::lower {
namespace {

using region::Extent;
using tensor::require;

constexpr const char* kChangesState = "it changes the framework's state";

// Evaluates a graph on symbols, for one framework. The recording kept no strides and no dynamic numbers, so inputs are
// taken for row-major, and an op on an unknown number is taken on trust: the plan for real inputs has the last word.
class NativeAcceptor final : public region::Acceptor {
 public:
  NativeAcceptor(const graph::Graph& graph, const Table& table)
      : graph_(graph), table_(table), evaluator_(table), held_writes_(graph, table), values_(graph.values.size()) {
    evaluator_.context().count_truths = [this](const tensor::Tensor& mask, tensor::Size likely) {
      mask_ = mask.storage;
      return likely;
    };
  }

  Verdict accept(Extent& open) override {
    const graph::Statement& statement = graph_.body.statements[open.last];
    // Only an op or a pack begins a region. What stands outside one is still evaluated, for the sizes that it gives.
    const bool is_inside =
        !open.parts.empty() || statement.kind == graph::Kind::kOp || statement.kind == graph::Kind::kPack;
    const auto held = is_inside ? held_writes_.judge(open.last, open.first) : HeldWrites::Verdict::kUnrelated;
    if (held == HeldWrites::Verdict::kSkipped) return {Extent::Part::kSkipped};
    if (held == HeldWrites::Verdict::kRefused) return {.refusal = kChangesState};
    const Verdict verdict = screen(statement, open);
    return verdict.refusal != nullptr ? verdict : Verdict{take(statement, open, is_inside)};
  }

  void close(Extent& extent, region::Cuts& cuts) override {
    for (const auto& [op, value] : std::exchange(unmakeable_, {})) {
      if (graph_.value(value).released_by >= extent.last) cuts.left[op] = "a result that no kernel makes is kept";
    }
    for (const uint32_t start : std::exchange(starts_, {}))
      cuts.before.try_emplace(start, "it selects by a mask, whose count must be known when a region begins");
    first_write_ = evaluator_.builder().written().size();
    extent.held_writes = held_writes_.take();
    has_write_ = false;
    first_node_ = evaluator_.builder().nodes().size();
  }

 private:
  Table::Entry entry_of(const graph::Statement& statement) const {
    return table_.entry(graph_.constant_callee(statement));
  }

  bool is_unread(const graph::Statement& statement, const graph::ValueId& operand) const {
    return &operand - statement.operands.data() == entry_of(statement).unread_operand;
  }

  // Such an operand is no constant, and so its rule would not be asked.
  static bool has_own_generator(const graph::Statement& statement) {
    const Args names = statement.keywords ? items_of(statement.keywords.get()) : Args();
    const auto named = std::ranges::find_if(
        names, [](PyObject* name) { return PyUnicode_CompareWithASCIIString(name, "generator") == 0; });
    return named != names.end() && !graph::is_constant(statement.operands.end()[named - names.end()]);
  }

  // Refuses what can be told without an exception, which a graph full of unknown ops would pay for many times.
  Verdict screen(const graph::Statement& statement, const Extent& open) const {
    if (statement.kind == graph::Kind::kState) return {.refusal = kChangesState};
    if (statement.kind == graph::Kind::kIf || statement.kind == graph::Kind::kWhile)
      return {.refusal = "it is control flow"};
    if (statement.callee != graph::kNoValue && !graph::is_constant(statement.callee))
      return {.refusal = "its callee is not a constant"};
    if (statement.kind == graph::Kind::kOp && entry_of(statement).rule == nullptr)
      return {.refusal = "the op has no native kernel", .is_foreign = true};
    if (statement.kind == graph::Kind::kOp && has_own_generator(statement))
      return {.refusal = "it has a generator of its own"};
    if (statement.result != graph::kNoValue) {
      const graph::Value& result = graph_.value(statement.result);
      if (result.is_tensor && result.type && !table_.owns(result.type.get()))
        return {.refusal = "its result is of another type", .is_foreign = true};
    }
    const bool is_plain = std::ranges::all_of(statement.operands, [&](const graph::ValueId& id) {
      if (is_unread(statement, id)) return true;
      if (graph::is_constant(id) || !graph_.value(id).is_tensor || graph_.value(id).tensor.on_cpu) return true;
      return open.defines_in_body(graph_, id);  // it is an absent tensor
    });
    return {.refusal = is_plain ? nullptr : "a tensor is empty, or is not plain memory on the CPU"};
  }

  Extent::Part take(const graph::Statement& statement, Extent& open, bool is_inside) {
    const Table::Entry entry = entry_of(statement);
    const bool is_op = statement.kind == graph::Kind::kOp;
    const bool is_state = statement.kind == graph::Kind::kRead && !entry.reads_layout;
    const auto is_of_body = [&](graph::ValueId id) { return open.defines_in_body(graph_, id); };
    const bool in_body = is_inside && (is_op || statement.kind == graph::Kind::kPack || entry.reads_layout ||
                                       std::ranges::any_of(statement.operands, is_of_body));
    if (is_inside && is_state && !in_body && reads_counter_ahead(statement, open)) return Extent::Part::kPrologue;
    if (is_inside && is_state) {
      require(!in_body || entry.reads_new_tensor, "it reads more of a tensor than its layout");
      const auto is_tensor = [&](graph::ValueId id) { return !graph::is_constant(id) && graph_.value(id).is_tensor; };
      require(!has_write_ || entry.reads_new_tensor || entry.is_stable ||
                  std::ranges::none_of(statement.operands, is_tensor),
              "it reads what a write may have changed");
    }
    if (is_op) check_sequences(statement, open);
    const bool needs_real_operands = is_state || compares_identity(graph_.constant_callee(statement));
    if (statement.kind != graph::Kind::kCheck && (!needs_real_operands || in_body))
      evaluate(statement, open, is_inside);
    has_write_ |= statement.writes;
    return in_body ? Extent::Part::kBody : Extent::Part::kPrologue;
  }

  bool reads_counter_ahead(const graph::Statement& statement, Extent& open) {
    if (table_.read_counter == nullptr || statement.operands.size() != 1 ||
        region::role_of(graph_, statement) != adapter::Role::kCounter)
      return false;
    const Ref operand = value_of(statement.operands[0]);
    const Symbol* counter = operand ? symbol_in(operand.get()) : nullptr;
    region::Operation read(graph::Kind::kRead, Ref::borrow(table_.read_counter), {});
    read.index = counter != nullptr ? steps_counted(evaluator_.builder(), counter->tensor, first_node_) : 0;
    if (read.index > 0) open.counter_reads.emplace(open.last, read);
    return read.index > 0;
  }

  // A signature can hold a list of numbers from outside, but not one of tensors.
  void check_sequences(const graph::Statement& statement, const Extent& open) const {
    for (const graph::ValueId id : statement.operands) {
      if (graph::is_constant(id) || open.defines_in_body(graph_, id) || graph_.value(id).is_tensor) continue;
      const uint32_t origin = graph_.value(id).defined_by;
      if (origin == graph::kNoStatement) continue;
      const graph::Statement& maker = graph_.body.statements[origin];
      const auto is_tensor = [&](graph::ValueId item) {
        return !graph::is_constant(item) && graph_.value(item).is_tensor;
      };
      require(maker.kind != graph::Kind::kOp &&
                  (maker.kind != graph::Kind::kPack || std::ranges::none_of(maker.operands, is_tensor)),
              "it takes a list of tensors that was made earlier");
    }
  }

  Ref input_symbol(const graph::TensorType& type, PyObject* python_type) {
    require(python_type == nullptr || table_.owns(python_type), "a tensor is of another type");
    tensor::Dims sizes;
    for (const int64_t size : type.sizes) sizes.push_back(size);
    const bool is_scalar = table_.has_float_errors() && sizes.rank() == 0 && python_type != table_.result_type();
    return wrap(
        Symbol{evaluator_.builder().input(tensor::row_major(type.dtype, sizes)), is_scalar, Ref::borrow(python_type)});
  }

  // It gives null for a value that is not known.
  Ref value_of(graph::ValueId id) {
    if (graph::is_constant(id)) {
      PyObject* constant = graph_.constant(id);
      PyObject* type = as_object(Py_TYPE(constant));
      return table_.owns(type) ? input_symbol(adapter::describe(constant), type) : Ref::borrow(constant);
    }
    Ref& known = values_[graph::index_of(id)];
    const graph::Value& value = graph_.value(id);
    if (!known && value.is_tensor) known = input_symbol(value.tensor, value.type.get());
    return known;
  }

  // The statement selects by `mask_`. If its region would make or change that, another must begin, before the key's
  // tuple is packed.
  void start_after_mask(const graph::Statement& statement, const Extent& open) {
    const uint32_t first = starts_.empty() ? open.first : starts_.back();
    const auto is_of_region = [&](graph::ValueId id) {
      return open.defines_in_body(graph_, id) && graph_.value(id).defined_by >= first;
    };
    const auto is_new_mask = [&](graph::ValueId id) {
      const Ref& value = is_of_region(id) ? values_[graph::index_of(id)] : Ref();
      return value && symbol_in(value.get()) != nullptr && symbol_in(value.get())->tensor.storage == *mask_;
    };
    uint32_t start = open.last;
    bool is_due = std::ranges::count(evaluator_.builder().written().subspan(first_write_), *mask_) > 0;
    for (const graph::ValueId id : statement.operands) {
      is_due |= is_new_mask(id);
      if (!is_of_region(id)) continue;
      const graph::Statement& maker = graph_.body.statements[graph_.value(id).defined_by];
      if (maker.kind != graph::Kind::kPack) continue;
      start = std::min(start, graph_.value(id).defined_by);
      is_due |= std::ranges::any_of(maker.operands, is_new_mask);
    }
    if (!is_due || start == first) return;
    starts_.push_back(start);
    first_write_ = evaluator_.builder().written().size();
  }

  void evaluate(const graph::Statement& statement, Extent& open, bool is_inside) {
    std::vector<Ref> held;
    std::vector<PyObject*> operands;
    operands.reserve(statement.operands.size());
    for (const graph::ValueId& id : statement.operands)
      operands.push_back(held.emplace_back(is_unread(statement, id) ? none() : value_of(id)).get());
    if (std::ranges::find(operands, nullptr) != operands.end()) {
      open.computes |= statement.kind == graph::Kind::kOp;
      return;
    }
    const size_t nodes = evaluator_.builder().nodes().size();
    const int32_t first_storage = evaluator_.builder().storages();
    evaluator_.context().recorded_dtype =
        statement.result != graph::kNoValue ? graph_.value(statement.result).tensor.dtype : tensor::DType::kOther;
    mask_.reset();
    Ref result = evaluator_.evaluate(Operation(graph_, statement), operands);
    if (mask_) start_after_mask(statement, open);
    for (const tensor::Node& node : evaluator_.builder().nodes().subspan(nodes)) {
      open.computes = true;
      if (cpu::is_large_product(node, table_.has_float_errors())) open.products.push_back(open.last);
    }
    // The count of a mask was made up, so later ops go by the recorded sizes.
    if (statement.result == graph::kNoValue || mask_) return;
    const graph::Value& recorded = graph_.value(statement.result);
    if (const Symbol* symbol = symbol_in(result.get())) {
      const tensor::FixedLayout layout = hints_of(symbol->tensor.layout);
      require(recorded.is_tensor && recorded.tensor.dtype == layout.dtype &&
                  (recorded.tensor.is_stale ? std::ssize(recorded.tensor.sizes) == layout.rank()
                                            : std::ranges::equal(recorded.tensor.sizes, layout.sizes)),
              "its rule and the recording disagree on the result");
    } else if (is_absent(result.get())) {
      const graph::ValueId made = statement.kind == graph::Kind::kItem ? statement.operands[0] : statement.result;
      if (is_inside) unmakeable_.emplace_back(graph_.value(made).defined_by, statement.result);
    } else if (statement.kind == graph::Kind::kOp) {
      const bool is_sequence = PyList_Check(result.get()) || PyTuple_Check(result.get());
      require(is_sequence && (Py_SIZE(result.get()) == recorded.length || recorded.same_as != graph::kNoValue),
              "its rule and the recording disagree on the result");
      const auto is_view = [&](PyObject* item) {
        return symbol_in(item) != nullptr && symbol_in(item)->tensor.storage < first_storage;
      };
      if (!std::ranges::all_of(items_of(result.get()), is_view))
        unmakeable_.emplace_back(recorded.defined_by, statement.result);
    }
    values_[graph::index_of(statement.result)] = std::move(result);
  }

  const graph::Graph& graph_;
  const Table& table_;
  Evaluator evaluator_;
  HeldWrites held_writes_;
  std::vector<Ref> values_;
  // Values that cannot outlive the open extent, each with its op: lists of new tensors, and results without a kernel.
  std::vector<std::pair<uint32_t, graph::ValueId>> unmakeable_;
  bool has_write_ = false;
  size_t first_node_ = 0;         // of the open extent
  size_t first_write_ = 0;        // since that began, or since the last of `starts_`
  std::vector<uint32_t> starts_;  // where the open extent must be cut
  std::optional<int32_t> mask_;   // the storage whose truths the latest rule has asked for
};

}  // namespace

std::unique_ptr<region::Acceptor> make_acceptor(const graph::Graph& graph, const Table& table) {
  return std::make_unique<NativeAcceptor>(graph, table);
}

}  // namespace legato::lower
