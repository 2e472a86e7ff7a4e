// Runs statements on symbols: an op through its rule, and whatever depends only on sizes and numbers for real.
#pragma once

#include "ir/graph.h"
#include "lower/symbols.h"
#include "lower/table.h"

namespace legato::lower {

// A statement without its operands.
struct Operation {
  Operation(const ir::Graph& graph, const ir::Statement& statement);

  // What replay does. Null with an error set if that raises; null without one if a check fails.
  Ref perform(Args operands) const;

  ir::Kind kind;
  uint32_t index;
  Ref callee;
  Ref keywords;
};

// Whether it is `operator.is_` or its opposite.
bool compares_identity(PyObject* callee);

class Evaluator {
 public:
  explicit Evaluator(const Table& table);

  native::Builder& builder() { return rule_builder_in(context_.get())->builder; }
  const RuleBuilder& context() const { return *rule_builder_in(context_.get()); }

  // Throws Unsupported if the rule declines or fails, and PythonError if a statement on plain data raises.
  Ref evaluate(const Operation& operation, Args operands);

 private:
  // A tensor of the framework with the symbol's layout and no meaningful contents, to read metadata from.
  Ref example(const Symbol& symbol);

  const Table& table_;
  Ref context_;
  std::vector<std::pair<native::Layout, Ref>> examples_;  // the latest few
};

// Lets signal handlers run. If one raises, its error is postponed and this throws Unsupported(kInterrupted).
void stop_for_signals();

// Inside a `catch (...)` around lowering: why it failed. No error stays set; one that is not about the statement, such
// as KeyboardInterrupt, is raised again when the interpreter next polls for signals.
std::string reason_for_failure() noexcept;

// The reasons that say nothing about the statements. They are short enough for a string to hold without allocating.
inline constexpr const char* kInterrupted = "interrupted";
inline constexpr const char* kOutOfMemory = "out of memory";

}  // namespace legato::lower
