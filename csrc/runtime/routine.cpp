#include "runtime/routine.h"

#include "base/small_vector.h"
#include "base/values.h"

namespace legato::runtime {

Routine::Routine(PyObject* steps) {
  const auto unless_none = [](PyObject* object) { return Ref::borrow(object != Py_None ? object : nullptr); };
  const auto slot = [&](PyObject* number) {
    const Py_ssize_t index = checked_status(PyLong_AsSsize_t(number));
    slot_count_ = std::max<size_t>(slot_count_, index + 1);
    return index;
  };
  for (PyObject* item : items_of(steps)) {
    const Args fields = items_of(item);
    Step& step = steps_.emplace_back(
        Step{unless_none(fields[0]), {}, unless_none(fields[2]), fields[3] != Py_None ? slot(fields[3]) : -1});
    for (PyObject* operand : items_of(fields[1])) {
      step.operands.push_back(PyTuple_Check(operand) ? Operand{.constant = Ref::borrow(items_of(operand)[0])}
                                                     : Operand{static_cast<size_t>(slot(operand))});
    }
  }
}

bool Routine::run(Slots& slots) const {
  if (slots.size() < slot_count_) slots.resize(slot_count_);
  SmallVector<PyObject*, 16> args;
  for (const Step& step : steps_) {
    args.clear();
    for (const Operand& operand : step.operands) {
      args.push_back((operand.constant ? operand.constant : slots[operand.slot]).get());
      LEGATO_ASSERT(args.back() != nullptr);
    }
    if (!step.callee) {
      if (!same_value(args[0], args[1])) return false;
      continue;
    }
    Ref result = checked(invoke(step.callee.get(), args, step.keywords.get()));
    if (step.result >= 0) slots[step.result] = std::move(result);
  }
  return true;
}

}  // namespace legato::runtime
