// A lowered region that is bound to one signature.
#pragma once

#include "cpu/run.h"
#include "lower/lifetimes.h"
#include "lower/lowered.h"

namespace legato::lower {

class Specialization final : public region::Executable, public std::enable_shared_from_this<Specialization> {
 public:
  // Throws Unsupported past a limit on memory.
  Specialization(const Lowered& lowered, const tensor::Bindings& bindings, const region::Arguments& arguments);

  Outcome run(region::Arguments& arguments, const region::Site& site) const override;

 private:
  friend class Execution;

  struct Input : BasicInput<int64_t> {
    int64_t first_byte = 0;  // the bytes that it reaches, from its first element
    int64_t end_byte = 0;
  };
  using Action = BasicAction<int64_t>;

  std::vector<Action> bind_actions(std::span<const BasicAction<tensor::Size>> actions,
                                   const tensor::Bindings& bindings);
  bool accept_inputs(const region::Arguments& arguments, char** bases, uint64_t* cells) const;
  bool is_overlap_written(char* const* bases) const;
  void note_writes(const Values& values) const noexcept;
  bool fetch_casts(const region::Arguments& arguments, Values& values, char** bases,
                   std::vector<PyObject*>& copies) const;
  bool attach_results(Values& values, char** bases, Args copies) const;
  bool apply(const Action& action, Values& values, char** bases, Args copies) const;
  bool make_results(Values& values, char** bases, Args copies, bool holds_off_collector) const;
  // Why a run on an untested release must be left to the framework, or null.
  const char* reason_to_distrust() const;
  // False if the run, which has ended, is due to be verified and fails that.
  bool passes_checks(cpu::Run& run, const Values& values, char* const* bases, Draws* draws) const;
  bool is_checked() const;
  bool verify(cpu::Run& run, const Values& values, char* const* bases, Draws* draws) const;

  const Lowered& lowered_;
  const Table& table_;
  const Subgraph& subgraph_;
  SizedPlan plan_;
  bool shows_tensors_;
  Footprint footprint_;
  std::vector<Input> inputs_;
  std::vector<BasicInput<int64_t>> casts_;
  std::vector<Action> before_;
  std::vector<Action> after_;
  std::vector<BasicDraw<int64_t>> draws_;
  std::shared_ptr<BoundDerivation> derivation_;
};

// The reason for a run whose kernels gave up.
inline constexpr const char* kGaveUp = "a kernel met a floating-point error, or data that it leaves to the framework";

}  // namespace legato::lower
