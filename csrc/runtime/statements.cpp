// The `replay` back end: a graph's statements, one call each.

#include "adapter/arrays.h"
#include "base/values.h"
#include "compat/frames.h"
#include "lower/turns.h"
#include "runtime/segment.h"
#include "runtime/settings.h"

namespace legato::runtime {
namespace {

using graph::Kind;
using graph::Statement;

bool is_as_recorded(const graph::Value& value, PyObject* result, const Registers& registers) {
  return (!value.type || as_object(Py_TYPE(result)) == value.type.get()) &&
         (!value.must_be_new || Py_REFCNT(result) == 1) && (value.length < 0 || Py_SIZE(result) == value.length) &&
         (value.same_as == graph::kNoValue || registers[value.same_as] == result);
}

// An op's warnings name the line that called it. One proxy frame serves a run of ops from one function.
class Locator {
 public:
  void go_to(const record::Location& location) {
    PyObject* function = location.function ? referent(location.function.get()) : nullptr;
    if (function != nullptr && function == function_.get() && location.code.get() == as_object(view_.code)) {
      return proxy_->move_to(location.offset);
    }
    proxy_.reset();
    function_ = Ref::borrow(function);
    view_ = {function, reinterpret_cast<PyCodeObject*>(location.code.get()), location.offset};
    if (function != nullptr) proxy_.reset(new (memory_) compat::ProxyFrames({&view_, 1}, nullptr));
  }

 private:
  Ref function_;
  compat::FrameView view_{};
  // Not a `std::optional`, whose two kilobytes GCC clears.
  alignas(compat::ProxyFrames) std::byte memory_[sizeof(compat::ProxyFrames)];
  std::unique_ptr<compat::ProxyFrames, decltype([](compat::ProxyFrames* made) { std::destroy_at(made); })> proxy_;
};

[[gnu::always_inline]] inline bool run(const Segment& segment, const Statement& statement, int temporary,
                                       Registers& registers) {
  if (statement.kind == Kind::kCheck)
    return same_value(registers[statement.operands[1]], registers[statement.operands[0]]);
  if (!statement.blocks.empty())
    return run_nested(statement, segment.stitches[&statement - segment.graph.body.statements.data()], registers);
  SmallVector<PyObject*, 16> args;
  for (const graph::ValueId operand : statement.operands) args.push_back(registers[operand]);
  Ref result;
  if (statement.kind == Kind::kItem) {
    result = Ref::borrow(parts_of(args[0])[statement.index]);
  } else if (statement.kind == Kind::kPack) {
    result = Ref::steal(for_python([&] { return pack(as_type(registers[statement.callee]), args); }));
  } else if (temporary < 0 ||
             !adapter::arrays.compute_into_temporary(registers[statement.callee], args, temporary, result)) {
    result = Ref::steal(invoke(registers[statement.callee], args, statement.keywords.get()));
  }
  if (!result) return false;
  if (statement.result == graph::kNoValue) {
    if (result.get() == Py_None) return true;
    registers.unexpected = std::move(result);
    return false;
  }
  const bool expected = is_as_recorded(segment.graph.value(statement.result), result.get(), registers);
  registers.set(statement.result, std::move(result));
  return expected;
}

// The user's own Python may wait for a signal.
bool run_leaf(const Segment& segment, const Statement& statement, Registers& registers) {
  const compat::Unmasked interruptible;
  return run(segment, statement, -1, registers);
}

// The truth of a kernel's result needs no call of the framework. Any other statement takes its operands for good.
bool answer_from_memory(const Statement& statement, lower::Turns& turns, Registers& registers) {
  if (!statement.blocks.empty()) return false;
  if (statement.kind == Kind::kRead && registers[statement.callee] == as_object(&PyBool_Type)) {
    if (const std::optional<bool> truth = turns.truth_of(registers[statement.operands[0]])) {
      registers.set(statement.result, boolean(*truth));
      return true;
    }
  }
  if (statement.kind == Kind::kState || (statement.kind == Kind::kOp && !graph::is_constant(statement.callee)))
    turns.forget();
  for (const graph::ValueId id : statement.operands) turns.withdraw(registers[id]);
  return false;
}

void expose_operands(const Statement& statement, bool is_leaf, const Registers& registers) {
  if (is_leaf) return registers.rooms->settle_all();
  for (const graph::ValueId id : statement.operands) {
    if (!graph::is_constant(id)) registers.rooms->expose(registers[id]);
  }
}

}  // namespace

uint32_t run_statements(const Segment& segment, uint32_t first, uint32_t last, Registers& registers) {
  Locator locator;
  Monitor& monitor = *registers.monitor;
  lower::Turns* const turns = lower::Turns::of(&registers);
  for (uint32_t i = first; i < last; ++i) {
    const Statement& statement = segment.graph.body.statements[i];
    const bool is_op = statement.kind == Kind::kOp;
    if (is_op) {
      locator.go_to(segment.locations[i]);
      if (monitor.has_news() && !monitor.before_op(i, segment.graph.body.statements.size())) return i;
    }
    const bool is_faulty = fault.countdown != 0 && statement.blocks.empty() && fault.strikes();
    if (is_faulty && is_op && fault.exception != nullptr) {
      restore_error(Ref::borrow(fault.exception));
      return i;
    }
    const bool is_leaf = is_op && !graph::is_constant(statement.callee);
    if (registers.rooms != nullptr && !registers.rooms->is_empty()) expose_operands(statement, is_leaf, registers);
    const bool has_run = (turns != nullptr && answer_from_memory(statement, *turns, registers)) ||
                         (is_leaf ? run_leaf(segment, statement, registers)
                                  : run(segment, statement, is_op ? segment.locations[i].temporary : -1, registers));
    if (!has_run || is_faulty) return i;
    // Before the releases, which hold only on the recorded path.
    if (is_op && monitor.has_switched() && !monitor.after_op(i)) return i;
    for (const graph::ValueId id : statement.releases) registers.take(id);
  }
  return last;
}

}  // namespace legato::runtime
