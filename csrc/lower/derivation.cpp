#include "lower/derivation.h"

#include "adapter/memory.h"
#include "cpu/aligned_memory.h"
#include "lower/planning.h"
#include "lower/settings.h"

namespace legato::lower {
namespace {

// A program that asks for other gradients on each pass must not fill the memory with plans.
template <class Map>
void make_room(Map& derived, size_t pieces) {
  constexpr size_t kMostForEachPiece = 16;
  if (derived.size() >= kMostForEachPiece * pieces) derived.clear();
}

}  // namespace

std::shared_ptr<Derivation> Derivation::backward(const Key& key) {
  if (const auto known = derived.find(key); known != derived.end()) return known->second;
  const auto& [piece, question] = key;
  if (!pieces[piece].defect.empty()) throw tensor::Unsupported(pieces[piece].defect);
  tensor::Backward backward = derive(function, pieces[piece], question, *settings().target);
  auto made = std::make_shared<Derivation>(Derivation{
      .symbols = symbols, .function = std::move(backward.function), .gradients = std::move(backward.gradients)});
  if (question.is_tracked) made->pieces = as_one_piece(made->function, *settings().target);
  tensor::Graph& graph = made->function.graph;
  made->plan.emplace(
      make_plan(made->pieces.empty() ? std::move(graph) : tensor::Graph(graph), "the derivatives", *symbols, {}));
  make_room(derived, pieces.size());
  return derived[key] = made;
}

std::shared_ptr<Derivation> Derivation::with_fixed_sizes(const tensor::Bindings& bindings) const {
  tensor::Function fixed{tensor::with_fixed_sizes(function.graph, bindings), function.carriers, function.inputs};
  for (tensor::Carrier& carrier : fixed.carriers) {
    carrier.layout = constant_layout(fix(carrier.layout, bindings));
    for (tensor::Carrier::Member& member : carrier.members) member.bytes = bindings(member.bytes);
  }
  return std::make_shared<Derivation>(Derivation{std::make_shared<tensor::Symbols>(), std::move(fixed), pieces});
}

BoundDerivation::BoundDerivation(const Table& table, std::shared_ptr<Derivation> derivation, tensor::Bindings bindings)
    : table_(table), derivation_(std::move(derivation)), bindings_(std::move(bindings)) {
  carriers_.reserve(derivation_->function.carriers.size());
  for (const tensor::Carrier& carrier : derivation_->function.carriers) {
    Carrier& bound = carriers_.emplace_back(Carrier{fix(carrier.layout, bindings_)});
    int64_t offset = 0;
    for (const tensor::Carrier::Member& member : carrier.members) {
      if (member.argument >= 0) bound.members.emplace_back(cpu::kOwnBases + member.argument, offset);
      offset += cpu::round_up(bindings_(member.bytes), cpu::kCacheLine);
    }
    const tensor::DType dtype = carrier.layout.dtype;
    if (carrier.is_block) bound.layout = tensor::row_major<int64_t>(dtype, {offset / size_of(dtype)});
  }
  if (derivation_->plan) plan_.emplace(*derivation_->plan, bindings_);
}

// The forward pass has run by now. If its sizes do not meet the conditions that deriving has added since, they get a
// backward plan of their own.
std::shared_ptr<BoundDerivation> BoundDerivation::backward(const Derivation::Key& key) {
  if (const auto known = derived_.find(key); known != derived_.end()) return known->second;
  std::shared_ptr<Derivation> backward = derivation_->backward(key);
  std::optional<tensor::Bindings> bindings = derivation_->symbols->bind_again(bindings_);
  if (!bindings) backward = derivation_->with_fixed_sizes(bindings_)->backward(key);
  auto bound =
      std::make_shared<BoundDerivation>(table_, std::move(backward), std::move(bindings).value_or(tensor::Bindings()));
  make_room(derived_, derivation_->pieces.size());
  return derived_[key] = bound;
}

Ref BoundDerivation::allocate(size_t carrier) const {
  const Carrier& own = carriers_[carrier];
  if (!own.allocator_arguments) own.allocator_arguments = table_.allocator_arguments(own.layout);
  Ref tensor = table_.allocate(Ref(own.allocator_arguments).get(), own.layout);
  constexpr int64_t kLargeBytes = int64_t{4} << 20;
  adapter::Memory memory;
  if (own.layout.bytes() >= kLargeBytes && adapter::view_memory(tensor.get(), memory))
    cpu::prefer_huge_pages(memory.data, own.layout.bytes());
  return tensor;
}

bool BoundDerivation::locate(size_t carrier, PyObject* tensor, char** bases) const {
  const Carrier& own = carriers_[carrier];
  adapter::Memory memory;
  if (!table_.owns(as_object(Py_TYPE(tensor))) || !adapter::view_memory(tensor, memory)) return false;
  if (memory.layout.dtype != own.layout.dtype || !same_strides(memory.layout, own.layout)) return false;
  for (const auto& [base, offset] : own.members) bases[base] = memory.data + offset;
  return table_.storages.has(tensor, memory.data,
                             memory.data + span_of(own.layout).count() * size_of(own.layout.dtype));
}

}  // namespace legato::lower
