// Follows a lowering while gradients are tracked, and finds the statements whose autograd a plan would not reproduce.
// The region is cut around those, so that the framework runs them.
#pragma once

#include <set>
#include <unordered_map>
#include <unordered_set>

#include "lower/symbols.h"
#include "lower/table.h"
#include "region/backend.h"

namespace legato::lower {

// For each step of its subgraph.
std::vector<uint32_t> statements_of_steps(const region::Extent& extent);

class Tracking {
 public:
  Tracking(const Table& table, const RuleBuilder& context, const region::Site& site);

  // These surround the evaluation of one step of the subgraph. The objects must outlive this.
  void begin(size_t step, const region::Operation& operation, Args operands);
  void end(const region::Slot* slot, PyObject* result);
  // Whether the step that has begun has an operand that needs a gradient.
  bool is_tracked() const;

  // Leaves the step that has begun, or the one that made the node, to replay.
  void refuse(const std::string& reason) { cuts_.left.try_emplace(records_.back().statement, reason); }
  void refuse(size_t node, const std::string& reason) { cuts_.left.try_emplace(record_of(node).statement, reason); }

  // Call it after the last step. Empty if the region can stay whole.
  std::optional<region::Cuts> cuts();
  // Whether eager's autograd would keep the tensor that holds this value, for the op that made the node.
  bool is_saved_by_eager(size_t node, tensor::ValueId value) const;

 private:
  struct Record {
    uint32_t statement;
    size_t first_node;
    std::vector<tensor::ValueId> saved;
  };
  struct Operand {
    PyObject* object;
    tensor::Tensor tensor;
    tensor::ValueId value;  // before the step
  };

  const Record& record_of(size_t node) const;
  bool is_tracked(const Operand& operand) const;
  bool multiplies() const;
  const char* check_writes() const;
  const char* check_gradients(std::span<PyObject* const> results) const;
  void note_saved(std::span<PyObject* const> results);

  const Table& table_;
  const RuleBuilder& context_;
  const tensor::Builder& builder_;
  std::vector<uint32_t> statements_;  // for each step
  std::vector<Record> records_;
  region::Cuts cuts_;
  std::set<int32_t> saved_storages_;   // that eager's autograd may keep
  std::set<int32_t> viewed_storages_;  // that more than one object shows
  std::unordered_set<PyObject*> views_;
  std::unordered_map<PyObject*, uint32_t> first_readers_;  // of those views
  std::vector<PyObject*> exposed_;

  // These describe the step that has begun.
  bool is_op_ = false;
  unsigned gradient_ = 0;
  std::vector<Operand> operands_;
  int32_t first_storage_ = 0;
  size_t first_write_ = 0;
  size_t first_unsaved_ = 0;
};

}  // namespace legato::lower
