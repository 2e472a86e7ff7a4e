// Writes the guard program of a recording. A load or a test that is there already is not added again.
#pragma once

#include "interp/machine.h"
#include "record/origins.h"
#include "record/recording.h"

namespace legato::record {

class Guards {
 public:
  Guards(interp::Machine& machine, Recording& recording, const Origins& origins)
      : machine_(machine), recording_(recording), origins_(origins) {}

  const guard::Step& step(Source source) const { return recording_.steps[source]; }
  Source load(guard::Step step);
  Source constant_source(PyObject* object);
  // Loads a part of the tuple, list or slice at `source`.
  Source load_item(Source source, PyObject* sequence, size_t index);
  // Loads callee(*operands), where `callee` is a constant.
  Source load_call(PyObject* callee, std::vector<Source> operands) {
    return load({.load = guard::Load::kApply, .from = constant_source(callee), .operands = std::move(operands)});
  }
  void test(Source source, guard::Test test, PyObject* expected = nullptr, uint64_t number = 0);
  void test_word(Source source, PyObject* object, Py_ssize_t offset, PyObject* keep = nullptr);
  void test_distinct(std::vector<Source> sources, size_t leading);

  // From now until the first write to anything, each guard is run as it is made, and must pass.
  void start_verifying();
  void stop_verifying() { verified_.reset(); }

 private:
  Source add_step(guard::Step step);
  template <class Same>
  Source find_or_add(guard::Step& step, uint64_t hash, Same same);
  void verify();

  interp::Machine& machine_;
  Recording& recording_;
  const Origins& origins_;
  AddressMap<uint32_t> loads_;  // by hash: one more than the source
  SmallVector<PyObject*, 8> roots_;
  std::unique_ptr<guard::Loaded> verified_;
};

}  // namespace legato::record
