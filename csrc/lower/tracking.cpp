#include "lower/tracking.h"

#include "base/values.h"
#include "tensor/terms.h"

namespace legato::lower {
namespace {

constexpr const char* kNoDerivative = "the op has no native derivative";

void list_tensors(PyObject* object, std::vector<PyObject*>& found) {
  if (symbol_in(object) != nullptr) {
    found.push_back(object);
  } else if (PyList_Check(object) || PyTuple_Check(object)) {
    for (PyObject* item : items_of(object)) list_tensors(item, found);
  }
}

}  // namespace

std::vector<uint32_t> statements_of_steps(const region::Extent& extent) {
  std::vector<uint32_t> statements;
  for (uint32_t i = extent.first; i < extent.last; ++i) {
    if (extent.parts[i - extent.first] != region::Extent::Part::kSkipped) statements.push_back(i);
  }
  return statements;
}

Tracking::Tracking(const Table& table, const RuleBuilder& context, const region::Site& site)
    : table_(table), context_(context), builder_(context.builder), statements_(statements_of_steps(site.extent)) {}

void Tracking::begin(size_t step, const region::Operation& operation, Args operands) {
  records_.push_back({statements_[step], builder_.nodes().size()});
  is_op_ = operation.kind == graph::Kind::kOp;
  gradient_ = table_.entry(operation.callee.get()).gradient;
  first_storage_ = builder_.storages();
  first_write_ = builder_.written().size();
  first_unsaved_ = context_.unsaved.size();
  operands_.clear();
  if (!is_op_ && operation.kind != graph::Kind::kPack) return;
  std::vector<PyObject*> objects;
  for (PyObject* operand : operands) list_tensors(operand, objects);
  for (PyObject* object : objects) {
    const tensor::Tensor& tensor = symbol_in(object)->tensor;
    operands_.push_back({object, tensor, builder_.value_of(tensor.storage)});
    if (views_.contains(object)) first_readers_.try_emplace(object, statements_[step]);
  }
}

bool Tracking::is_tracked(const Operand& operand) const {
  return !operand.tensor.is_detached && builder_.graph().values[operand.value].is_tracked;
}

bool Tracking::is_tracked() const {
  return std::ranges::any_of(operands_, [&](const Operand& operand) { return is_tracked(operand); });
}

void Tracking::end(const region::Slot* slot, PyObject* result) {
  std::vector<PyObject*> results;
  list_tensors(result, results);
  if (slot != nullptr && slot->later.is_exposed) exposed_.insert(exposed_.end(), results.begin(), results.end());
  if (!is_op_) return;
  const char* reason = check_writes();
  if (reason == nullptr && is_tracked()) reason = check_gradients(results);
  if (reason != nullptr) refuse(reason);
  if (is_tracked()) note_saved(results);
  for (const tensor::Node& node : builder_.nodes().subspan(records_.back().first_node)) {
    for (size_t i = 0; node.op == tensor::Op::kMatmul && i < 2; ++i) {
      // Eager saves a copy of a batch that it has had to repeat, or to fold into one matrix for a left one to multiply.
      if (broadcast_axes(node.inputs[i]) != 0 || broadcast_axes(node.inputs[0]) != 0)
        std::erase(records_.back().saved, node.inputs[i].value);
    }
  }
  for (PyObject* object : results) {
    const tensor::Tensor& tensor = symbol_in(object)->tensor;
    if (tensor.storage >= first_storage_ || std::ranges::find(operands_, object, &Operand::object) != operands_.end())
      continue;
    viewed_storages_.insert(tensor.storage);
    if (builder_.is_tracked(tensor)) views_.insert(object);
  }
}

// Eager raises for some writes at once, and for others in the backward pass. It also rewrites the history of views.
const char* Tracking::check_writes() const {
  const std::vector<tensor::Value>& values = builder_.graph().values;
  for (const int32_t storage : builder_.written().subspan(first_write_)) {
    if (storage >= first_storage_) continue;
    if (saved_storages_.contains(storage) && !context_.unversioned.contains(storage))
      return "it overwrites what a gradient may need";
    const auto target = std::ranges::find(operands_, storage, [](const Operand& one) { return one.tensor.storage; });
    if (target == operands_.end()) return kNoDerivative;
    if (!values[target->value].is_tracked && !values[builder_.value_of(storage)].is_tracked) continue;
    if (builder_.argument_of(target->tensor) >= 0 || viewed_storages_.contains(storage))
      return "a gradient flows through its write to an input, or to a tensor with views";
  }
  return nullptr;
}

const char* Tracking::check_gradients(std::span<PyObject* const> results) const {
  const auto is_tracked_result = [&](PyObject* object) { return builder_.is_tracked(symbol_in(object)->tensor); };
  if (gradient_ == Table::kConstant) return std::ranges::any_of(results, is_tracked_result) ? kNoDerivative : nullptr;
  if ((gradient_ & Table::kFlows) == 0) return kNoDerivative;
  const std::span nodes = builder_.nodes().subspan(records_.back().first_node);
  if (nodes.empty()) return nullptr;
  const auto is_as_in_eager = [&](PyObject* object) {
    const tensor::DType dtype = symbol_in(object)->tensor.layout.dtype;
    return is_tracked_result(object) || (dtype == tensor::DType::kInt64 && results.size() > 1);
  };
  if (!std::ranges::all_of(results, is_as_in_eager)) return kNoDerivative;
  std::unordered_set<tensor::ValueId> reached;
  for (const tensor::Node& node : nodes) {
    if (!builder_.graph().values[node.output.value].is_tracked) continue;
    if (is_half(node.output.dtype) && context_.stored_only.has(node.output.dtype))
      return "gradients of this type have no kernel";
    reached.insert(node.base);
    for (const tensor::View& input : node.inputs) {
      if (!input.is_detached) reached.insert(input.value);
    }
  }
  for (const auto& [source, copy] : context_.casts) {
    if (reached.contains(builder_.value_of(copy.storage))) reached.insert(builder_.value_of(source));
  }
  // An operand that the nodes pass over would get no gradient, where eager gives it zeros.
  const auto is_reached = [&](const Operand& operand) {
    return !is_tracked(operand) || reached.contains(operand.value);
  };
  return std::ranges::all_of(operands_, is_reached) ? nullptr : kNoDerivative;
}

// An op may save a copy of a batch that is not row-major. Where all results are row-major, any other tensor may also be
// given new memory in place.
void Tracking::note_saved(std::span<PyObject* const> results) {
  const auto save = [&](const tensor::Tensor& tensor) {
    if (std::ranges::count(std::span(context_.unsaved).subspan(first_unsaved_), tensor.storage) > 0) return;
    saved_storages_.insert(tensor.storage);
    const tensor::ValueId value = builder_.value_of(tensor.storage);
    const bool is_kept_as_it_is =
        table_.order == tensor::Order::kRowMajor
            ? tensor.layout.strides == row_major(tensor.layout.dtype, tensor.layout.sizes).strides &&
                  is_row_major(builder_.graph().values[value].layout)
            : tensor.layout.rank() <= 2 || is_row_major(tensor.layout) || !multiplies();
    if (is_kept_as_it_is) records_.back().saved.push_back(value);
  };
  for (const Operand& operand : operands_) {
    const bool is_overwritten = builder_.value_of(operand.tensor.storage) != operand.value;
    if ((gradient_ & Table::kSavesOperands) != 0 && !is_overwritten) save(operand.tensor);
  }
  for (PyObject* result : results) {
    if ((gradient_ & Table::kSavesResult) != 0) save(symbol_in(result)->tensor);
  }
}

// A user may hook a view, or ask for its gradient. So what reads one that the user gets must have it as an input.
std::optional<region::Cuts> Tracking::cuts() {
  for (PyObject* object : exposed_) {
    if (const auto reader = first_readers_.find(object); reader != first_readers_.end())
      cuts_.before.try_emplace(reader->second, "it reads a view whose gradient the program can ask for");
  }
  return cuts_.left.empty() && cuts_.before.empty() ? std::nullopt : std::optional(cuts_);
}

const Tracking::Record& Tracking::record_of(size_t node) const {
  return *std::prev(std::ranges::upper_bound(records_, node, {}, &Record::first_node));
}

bool Tracking::multiplies() const {
  return std::ranges::count(builder_.nodes().subspan(records_.back().first_node), tensor::Op::kMatmul,
                            &tensor::Node::op) > 0;
}

bool Tracking::is_saved_by_eager(size_t node, tensor::ValueId value) const {
  const auto is_copy = [&](const Cast& cast) { return builder_.value_of(cast.copy.storage) == value; };
  return std::ranges::count(record_of(node).saved, value) > 0 || std::ranges::any_of(context_.casts, is_copy);
}

}  // namespace legato::lower
