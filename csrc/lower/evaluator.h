// Runs statements on symbols: an op through its rule, and whatever depends only on sizes and numbers for real.
#pragma once

#include "lower/symbols.h"
#include "lower/table.h"
#include "region/backend.h"

namespace legato::lower {

using region::Operation;

// Whether it is `operator.is_` or its opposite.
bool compares_identity(PyObject* callee);

class Evaluator {
 public:
  explicit Evaluator(const Table& table);

  tensor::Builder& builder() { return rule_builder_in(context_.get())->builder; }
  RuleBuilder& context() { return *rule_builder_in(context_.get()); }

  // Throws Unsupported if the rule declines or fails, and PythonError if a statement on plain data raises.
  Ref evaluate(const Operation& operation, Args operands);

 private:
  // A tensor of the framework with the symbol's layout and no meaningful contents, to read metadata from.
  Ref example(const Symbol& symbol);
  Ref read_layout(const Operation& operation, const Table::Entry& entry, Args operands);

  const Table& table_;
  Ref context_;
  std::vector<std::pair<tensor::FixedLayout, Ref>> examples_;  // the latest few
};

// Lets signal handlers run. If one raises, its error is postponed and this throws Unsupported(kInterrupted).
void stop_for_signals();

}  // namespace legato::lower
