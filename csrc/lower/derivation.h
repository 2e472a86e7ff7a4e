// A function that is cut into pieces for autograd, and the backward plans that have been derived from those.
//
// A backward pass is such a function too. Where it builds a graph it has a piece of its own, which gives derivatives of
// any order. The GIL guards all of this.
#pragma once

#include "cpu/bound_plan.h"
#include "lower/table.h"
#include "tensor/reverse.h"

namespace legato::lower {

// It serves all sizes that meet the conditions of its symbols. Deriving a plan may add to those.
struct Derivation {
  using Key = std::pair<size_t, tensor::Question>;  // a piece, and what it is asked

  // Throws Unsupported.
  std::shared_ptr<Derivation> backward(const Key& key);
  std::shared_ptr<Derivation> with_fixed_sizes(const tensor::Bindings& bindings) const;

  std::shared_ptr<tensor::Symbols> symbols;
  tensor::Function function;  // without pieces, it has no graph
  std::vector<tensor::Piece> pieces;
  std::map<Key, std::shared_ptr<Derivation>> derived;

  // Only a backward pass has these. The plan of a region is its own.
  std::optional<cpu::Plan> plan;
  std::vector<int32_t> gradients;
};

// A derivation with the sizes of one call.
class BoundDerivation {
 public:
  BoundDerivation(const Table& table, std::shared_ptr<Derivation> derivation, tensor::Bindings bindings);

  const Table& table() const { return table_; }
  const Derivation& derivation() const { return *derivation_; }
  const tensor::FixedLayout& layout_of(size_t carrier) const { return carriers_[carrier].layout; }
  const cpu::BoundPlan& plan() const { return *plan_; }

  // Throws Unsupported. It runs no Python.
  std::shared_ptr<BoundDerivation> backward(const Derivation::Key& key);

  // A tensor for the carrier, with no contents.
  Ref allocate(size_t carrier) const;
  // Points the bases of its members into the tensor. False unless that is plain memory with the carrier's layout.
  bool locate(size_t carrier, PyObject* tensor, char** bases) const;

 private:
  struct Carrier {
    tensor::FixedLayout layout;
    std::vector<std::pair<int32_t, int64_t>> members;  // each one's base, and its offset in bytes
    mutable Ref allocator_arguments;
  };

  const Table& table_;
  std::shared_ptr<Derivation> derivation_;
  tensor::Bindings bindings_;
  std::vector<Carrier> carriers_;
  std::optional<cpu::BoundPlan> plan_;
  std::map<Derivation::Key, std::shared_ptr<BoundDerivation>> derived_;
};

}  // namespace legato::lower
