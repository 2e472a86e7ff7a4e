#include "lower/partition.h"

#include "adapter/arrays.h"
#include "base/threads.h"
#include "lower/held_writes.h"

namespace legato::lower {
namespace {

using native::require;

constexpr int kMostPasses = 8;
constexpr int64_t kPixelsWorthARegion = 4096;  // for a convolution on its own
constexpr const char* kNoKernel = "the op has no native kernel";
constexpr const char* kChangesState = "it changes the framework's state";
constexpr const char* kOtherType = "its result is of another type";

// Evaluates a graph on symbols, for one framework. The recording kept no strides and no dynamic numbers, so inputs are
// taken for row-major, and an op on an unknown number is taken on trust: the plan for real inputs has the last word.
class Partitioner {
 public:
  // `reasons` is null, or gets one for each statement that is not taken.
  Partitioner(const ir::Graph& graph, const Table& table, std::vector<bool>& banned, std::vector<std::string>* reasons)
      : graph_(graph),
        table_(table),
        banned_(banned),
        reasons_(reasons),
        evaluator_(table),
        held_writes_(graph, table),
        values_(graph.values.size()),
        planned_(graph.values.size()) {}

  // Among the statements [first, last). Empty if it had to ban another op, and so must be repeated.
  std::optional<std::vector<Extent>> find(uint32_t first, uint32_t last, int least_ops) {
    std::vector<Extent> extents;
    bool settled = true;
    const auto close = [&](uint32_t before, std::string ending) {
      explain(before, before + 1, ending);
      for (const auto& [op, value] : std::exchange(unmakeable_, {})) {
        if (graph_.value(value).released_by < open_->last) continue;
        banned_[op] = true;
        settled = false;
      }
      if (open_) open_->held_writes = held_writes_.take();
      if (open_ && ops_ >= (convolves_ ? 1 : least_ops) && computes_) {
        open_->ending = std::move(ending);
        extents.push_back(std::move(*open_));
      } else if (open_ && ops_ > 0) {
        explain(open_->first, open_->last, computes_ ? "a lone op has nothing to fuse with" : "views need no kernel");
      }
      open_.reset();
      ops_ = 0;
      has_write_ = computes_ = convolves_ = false;
    };
    for (uint32_t i = first; i < last && postponed_errors == 0; ++i) {
      const ir::Statement& statement = graph_.body.statements[i];
      if (!open_ && (statement.kind == ir::Kind::kOp || statement.kind == ir::Kind::kPack))
        open_ = Extent{&table_, i, i};
      if (const auto verdict = open_ ? held_writes_.judge(i, open_->first) : HeldWrites::Verdict::kUnrelated;
          verdict != HeldWrites::Verdict::kUnrelated) {
        if (verdict == HeldWrites::Verdict::kSkipped) {
          extend(Extent::Part::kSkipped);
        } else {
          close(i, kChangesState);
        }
        continue;
      }
      if (const char* refusal = banned_[i] ? "a result that no kernel makes is kept" : refusal_of(statement)) {
        close(i, refusal);
        continue;
      }
      try {
        take(statement);
      } catch (...) {
        close(i, reason_for_failure());
      }
    }
    close(last, "");
    return settled ? std::optional(std::move(extents)) : std::nullopt;
  }

 private:
  // Where a graph mixes frameworks, the one that knows the op has the better reason.
  void explain(uint32_t first, uint32_t last, const std::string& reason) {
    for (uint32_t i = first; reasons_ != nullptr && i < last && i < reasons_->size(); ++i) {
      if ((reason != kNoKernel && reason != kOtherType) || (*reasons_)[i].empty()) (*reasons_)[i] = reason;
    }
  }

  Table::Entry entry_of(const ir::Statement& statement) const {
    return table_.entry(graph_.constant_callee(statement));
  }

  // What can be told without an exception, which a graph full of unknown ops would pay for many times.
  const char* refusal_of(const ir::Statement& statement) const {
    if (statement.kind == ir::Kind::kState) return kChangesState;
    if (statement.kind == ir::Kind::kIf || statement.kind == ir::Kind::kWhile) return "it is control flow";
    if (statement.callee != ir::kNoValue && !ir::is_constant(statement.callee)) return "its callee is not a constant";
    if (statement.kind == ir::Kind::kOp && entry_of(statement).rule == nullptr) return kNoKernel;
    if (statement.result != ir::kNoValue) {
      const ir::Value& result = graph_.value(statement.result);
      if (result.is_tensor && result.type && !table_.owns(result.type.get())) return kOtherType;
    }
    const bool is_plain = std::ranges::all_of(statement.operands, [&](ir::ValueId id) {
      if (ir::is_constant(id) || !graph_.value(id).is_tensor || graph_.value(id).tensor.on_cpu) return true;
      return open_ && is_planned(id);  // an absent one
    });
    return is_plain ? nullptr : "a tensor is empty, or is not plain memory on the CPU";
  }

  bool is_planned(ir::ValueId id) const {
    return !ir::is_constant(id) && planned_[ir::index_of(id)] && graph_.value(id).defined_by >= open_->first;
  }

  void take(const ir::Statement& statement) {
    const Table::Entry entry = entry_of(statement);
    const bool is_op = statement.kind == ir::Kind::kOp;
    const bool is_state = statement.kind == ir::Kind::kRead && !entry.reads_layout;
    const bool in_prologue = open_ && !is_op && statement.kind != ir::Kind::kPack && !entry.reads_layout &&
                             std::ranges::none_of(statement.operands, [&](ir::ValueId id) { return is_planned(id); });
    if (open_ && is_state) {
      require(in_prologue || entry.reads_new_tensor, "it reads more of a tensor than its layout");
      const auto is_tensor = [&](ir::ValueId id) { return !ir::is_constant(id) && graph_.value(id).is_tensor; };
      require(!has_write_ || entry.reads_new_tensor || std::ranges::none_of(statement.operands, is_tensor),
              "it reads what a write may have changed");
    }
    if (is_op) check_sequences(statement);
    const bool needs_real_operands = is_state || compares_identity(graph_.constant_callee(statement));
    if (statement.kind != ir::Kind::kCheck && (!needs_real_operands || (open_ && !in_prologue))) evaluate(statement);
    if (!open_) return;
    if (statement.result != ir::kNoValue) planned_[ir::index_of(statement.result)] = !in_prologue;
    extend(in_prologue ? Extent::Part::kPrologue : Extent::Part::kPlanned);
    ops_ += is_op ? 1 : 0;
    has_write_ |= statement.writes;
  }

  void extend(Extent::Part part) {
    open_->parts.push_back(part);
    ++open_->last;
  }

  // A plan's signature can hold a list of numbers from outside, but not one of tensors.
  void check_sequences(const ir::Statement& statement) const {
    for (const ir::ValueId id : statement.operands) {
      if (ir::is_constant(id) || is_planned(id) || graph_.value(id).is_tensor) continue;
      const uint32_t origin = graph_.value(id).defined_by;
      if (origin == ir::kNoStatement) continue;
      const ir::Statement& maker = graph_.body.statements[origin];
      const auto is_tensor = [&](ir::ValueId item) { return !ir::is_constant(item) && graph_.value(item).is_tensor; };
      require(maker.kind != ir::Kind::kOp &&
                  (maker.kind != ir::Kind::kPack || std::ranges::none_of(maker.operands, is_tensor)),
              "it takes a list of tensors that was made earlier");
    }
  }

  Ref input_symbol(const ir::TensorType& type, PyObject* python_type) {
    require(python_type == nullptr || table_.owns(python_type), "a tensor is of another type");
    native::Dims sizes;
    for (const int64_t size : type.sizes) sizes.push_back(size);
    const bool is_scalar = table_.has_float_errors() && sizes.rank() == 0 && python_type != table_.result_type();
    return wrap(
        Symbol{evaluator_.builder().input(native::row_major(type.dtype, sizes)), is_scalar, Ref::borrow(python_type)});
  }

  // Null if it is not known.
  Ref value_of(ir::ValueId id) {
    if (ir::is_constant(id)) {
      PyObject* constant = graph_.constant(id);
      PyObject* type = as_object(Py_TYPE(constant));
      return table_.owns(type) ? input_symbol(adapter::describe(constant), type) : Ref::borrow(constant);
    }
    Ref& known = values_[ir::index_of(id)];
    const ir::Value& value = graph_.value(id);
    if (!known && value.is_tensor) known = input_symbol(value.tensor, value.type.get());
    return known;
  }

  void evaluate(const ir::Statement& statement) {
    std::vector<Ref> held;
    std::vector<PyObject*> operands;
    operands.reserve(statement.operands.size());
    for (const ir::ValueId id : statement.operands) operands.push_back(held.emplace_back(value_of(id)).get());
    if (std::ranges::find(operands, nullptr) != operands.end()) {
      computes_ |= statement.kind == ir::Kind::kOp;
      return;
    }
    const size_t nodes = evaluator_.builder().nodes().size();
    const int32_t first_storage = evaluator_.builder().storages();
    Ref result = evaluator_.evaluate(Operation(graph_, statement), operands);
    for (const native::Node& node : evaluator_.builder().nodes().subspan(nodes)) {
      computes_ = true;
      convolves_ |= node.kind == native::Kind::kConvolution && node.output.count() >= kPixelsWorthARegion;
    }
    if (statement.result == ir::kNoValue) return;
    const ir::Value& recorded = graph_.value(statement.result);
    if (const Symbol* symbol = symbol_in(result.get())) {
      const native::Layout& layout = symbol->tensor.layout;
      require(recorded.is_tensor && recorded.tensor.dtype == layout.dtype &&
                  (recorded.tensor.is_stale ? std::ssize(recorded.tensor.sizes) == layout.rank()
                                            : std::ranges::equal(recorded.tensor.sizes, layout.sizes)),
              "its rule and the recording disagree on the result");
    } else if (is_absent(result.get())) {
      const ir::ValueId made = statement.kind == ir::Kind::kItem ? statement.operands[0] : statement.result;
      if (open_) unmakeable_.emplace_back(graph_.value(made).defined_by, statement.result);
    } else if (statement.kind == ir::Kind::kOp) {
      const bool is_sequence = PyList_Check(result.get()) || PyTuple_Check(result.get());
      require(is_sequence && Py_SIZE(result.get()) == recorded.length,
              "its rule and the recording disagree on the result");
      const auto is_view = [&](PyObject* item) {
        return symbol_in(item) != nullptr && symbol_in(item)->tensor.storage < first_storage;
      };
      if (!std::ranges::all_of(items_of(result.get()), is_view))
        unmakeable_.emplace_back(recorded.defined_by, statement.result);
    }
    values_[ir::index_of(statement.result)] = std::move(result);
  }

  const ir::Graph& graph_;
  const Table& table_;
  std::vector<bool>& banned_;
  std::vector<std::string>* reasons_;
  Evaluator evaluator_;
  HeldWrites held_writes_;
  std::vector<Ref> values_;
  std::vector<bool> planned_;
  std::optional<Extent> open_;
  // Values that cannot outlive the open extent, each with its op: lists of new tensors, and results without a kernel.
  std::vector<std::pair<uint32_t, ir::ValueId>> unmakeable_;
  int ops_ = 0;
  bool has_write_ = false;
  bool computes_ = false;  // it may do more than make views
  bool convolves_ = false;
};

std::vector<const Table*> tables_of(const ir::Graph& graph) {
  std::vector<PyObject*> types;
  std::vector<const Table*> tables;
  for (const ir::Value& value : graph.values) {
    if (!value.is_tensor || !value.tensor.on_cpu || !value.type) continue;
    if (std::ranges::find(types, value.type.get()) != types.end()) continue;
    types.push_back(value.type.get());
    const Table* table = Table::of(as_type(value.type.get()));
    if (table != nullptr && std::ranges::find(tables, table) == tables.end()) tables.push_back(table);
  }
  return tables;
}

std::vector<Extent> settled_extents(const ir::Graph& graph, const Table& table, uint32_t first, uint32_t last,
                                    int least_ops, std::vector<std::string>* reasons) {
  std::vector<bool> banned(graph.body.statements.size());
  for (int i = 0; i < kMostPasses; ++i) {
    if (auto found = Partitioner(graph, table, banned, reasons).find(first, last, least_ops)) return std::move(*found);
  }
  return {};
}

std::vector<Extent> partition(const ir::Graph& graph, int least_ops, std::vector<std::string>* reasons) {
  std::vector<Extent> extents;
  try {
    const auto size = static_cast<uint32_t>(graph.body.statements.size());
    for (const Table* table : tables_of(graph))
      std::ranges::move(settled_extents(graph, *table, 0, size, least_ops, reasons), std::back_inserter(extents));
  } catch (...) {
    reason_for_failure();
    return {};
  }
  // Two frameworks can share a callee, such as `operator.add`, and both take an op whose operands are unknown.
  std::ranges::stable_sort(extents, {}, &Extent::first);
  uint32_t end = 0;
  std::erase_if(extents, [&](const Extent& extent) {
    if (extent.first < end) return true;
    end = extent.last;
    return false;
  });
  return extents;
}

}  // namespace

std::vector<Extent> find_extents(const ir::Graph& graph, int least_ops) { return partition(graph, least_ops, nullptr); }

std::vector<Extent> cut_extent(const ir::Graph& graph, const Extent& whole, uint32_t cut, int least_ops) {
  std::vector<Extent> parts = settled_extents(graph, *whole.table, whole.first, cut, least_ops, nullptr);
  std::ranges::move(settled_extents(graph, *whole.table, cut, whole.last, least_ops, nullptr),
                    std::back_inserter(parts));
  for (Extent& part : parts) {
    if (part.last == cut) part.ending = "a longer region would hold more memory than eager does";
    if (part.last == whole.last) part.ending = whole.ending;
  }
  return parts;
}

std::vector<std::string> find_refusals(const ir::Graph& graph, int least_ops) {
  std::vector<std::string> reasons(graph.body.statements.size());
  const std::vector<Extent> extents = partition(graph, least_ops, &reasons);
  for (size_t i = 0; i < reasons.size(); ++i) {
    if (!reasons[i].empty()) continue;
    const bool is_op = graph.body.statements[i].kind == ir::Kind::kOp;
    reasons[i] = is_op ? "its tensors are not plain memory on the CPU" : "it is not tensor work";
  }
  for (const Extent& extent : extents) std::fill(reasons.begin() + extent.first, reasons.begin() + extent.last, "");
  return reasons;
}

}  // namespace legato::lower
