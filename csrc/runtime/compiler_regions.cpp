// The frameworks' own compilers as replay sees them. `legato.backends.plans` is the other half: it is asked once for
// each new signature, and its answer is kept here.
#include <algorithm>

#include "base/interruptions.h"
#include "base/scope.h"
#include "base/threads.h"
#include "base/values.h"
#include "compat/concurrency.h"
#include "runtime/backend.h"
#include "runtime/graph_view.h"
#include "runtime/profiler.h"
#include "runtime/routine.h"
#include "runtime/settings.h"
#include "runtime/signature.h"

namespace legato::runtime {
namespace {

constexpr size_t kMostEntries = 64;

using Regions = std::vector<std::unique_ptr<Region>>;
Regions regions_for(PyObject* plans, Backend& backend);

size_t to_index(PyObject* number) { return checked_status(PyLong_AsSsize_t(number)); }

std::vector<size_t> indices_in(PyObject* owner, const char* field) {
  const Ref numbers = tuple_from(attribute(owner, field).get());
  std::vector<size_t> indices;
  for (PyObject* number : items_of(numbers.get())) indices.push_back(to_index(number));
  return indices;
}

// What to do for one signature.
struct Entry {
  Signature::Kept signature;
  Ref answer;  // a `plans.Entry`, or None for replay
  Routine routine;
  std::vector<size_t> written;
  Ref lock;  // or None
};

class CompilerRegion final : public Region {
 public:
  CompilerRegion(PyObject* plan, Backend& backend)
      : Region(to_index(attribute(plan, "first").get()), to_index(attribute(plan, "last").get())),
        backend_(backend),
        plan_(Ref::borrow(plan)),
        flag_reads_(attribute(backend.compiler.get(), "flag_reads")),
        prologue_(attribute(plan, "prologue").get()),
        registers_(indices_in(plan, "registers")),
        inputs_(indices_in(plan, "inputs")),
        outputs_(indices_in(plan, "outputs")),
        arguments_(indices_in(plan, "arguments")),
        state_(indices_in(plan, "state")) {}

  bool run(Registers& registers) noexcept override {
    try {
      Slots slots(registers_.size());
      for (const size_t slot : inputs_) slots[slot] = Ref::borrow(registers[id_of(slot)]);
      if (!run_prologue(slots) || !run_body(slots)) return false;
      for (const size_t slot : outputs_) registers.set(id_of(slot), std::move(slots[slot]));
      return true;
    } catch (...) {
      set_error_from_exception();
      postpone(take_error());
      return false;
    }
  }

  std::string print() const override { return text_of(checked(PyObject_Str(plan_.get())).get()); }

 private:
  ir::ValueId id_of(size_t slot) const { return ir::ValueId{static_cast<uint32_t>(registers_[slot])}; }

  // Inside a `catch (const PythonError&)`: the error, unless it must reach the program.
  static Ref take_ordinary_error() {
    if (is_interrupted()) throw PythonError{};
    return take_error();
  }

  bool run_prologue(Slots& slots) const {
    try {
      return prologue_.run(slots);
    } catch (const PythonError&) {
      take_ordinary_error();
      return false;
    }
  }

  bool run_body(Slots& slots) {
    Signature signature;
    for (const size_t slot : state_) signature.add_state(slots[slot].get());
    for (const size_t slot : arguments_) {
      if (!signature.add_argument(slots[slot].get(), items_of(flag_reads_.get()))) return false;
    }
    std::shared_ptr<Entry> entry = find(signature);
    if (!entry && !backend_.is_out_of_time()) entry = ask(signature, slots);
    if (!entry || entry->answer.get() == Py_None) return false;
    if (std::ranges::any_of(entry->written, [&](size_t index) { return signature.shares_memory(index); })) return false;
    return run_entry(*entry, slots);
  }

  bool run_entry(const Entry& entry, Slots& slots) const {
    PyObject* lock = entry.lock.get();
    if (lock != Py_None && checked(PyObject_CallMethodOneArg(lock, LEGATO_NAME("acquire"), Py_False)).get() != Py_True)
      return false;
    const AtExit release([&] {
      if (lock == Py_None) return;
      const ErrorSetAside pending;
      Py_XDECREF(PyObject_CallMethodNoArgs(lock, LEGATO_NAME("release")));
    });
    try {
      return entry.routine.run(slots);
    } catch (const PythonError&) {
      const Ref error = take_ordinary_error();
      call(attribute(entry.answer.get(), "failed").get(), {error.get(), gather(arguments_, slots).get()});
      return false;
    }
  }

  // The most recently used entry stands last.
  std::shared_ptr<Entry> find(const Signature& signature) {
    for (size_t i = entries_.size(); i-- > 0;) {
      std::shared_ptr<Entry> entry = i < entries_.size() ? entries_[i] : nullptr;
      if (!entry || !signature.equals(entry->signature)) continue;
      if (i < entries_.size()) std::rotate(&entries_[i], &entries_[i] + 1, &entries_.back() + 1);
      return entry;
    }
    return nullptr;
  }

  static Ref gather(const std::vector<size_t>& which, const Slots& slots) {
    SmallVector<PyObject*, 16> objects;
    for (const size_t slot : which) objects.push_back(slots[slot].get());
    return make_tuple(objects);
  }

  News& own_news() { return *(news ? news : news = std::make_unique<News>()); }

  // Null if there is nothing to keep.
  std::shared_ptr<Entry> ask(const Signature& signature, const Slots& slots) {
    const auto began = profiler::now();
    const compat::Unmasked interruptible;
    Ref answer =
        call(attribute(plan_.get(), "examine").get(), {gather(arguments_, slots).get(), gather(state_, slots).get()});
    if (PyCallable_Check(answer.get()) != 0) {
      if (number == 0) backend_.admit(*this);
      answer = is_excluded ? none() : call(answer.get(), {});
    }
    Regions parts = PyList_Check(answer.get()) ? regions_for(answer.get(), backend_) : Regions();
    std::shared_ptr<Entry> entry;
    if (!PyList_Check(answer.get()) && answer.get() != Py_NotImplemented) entry = keep(signature, answer);
    // No Python runs from here on, so that no other thread sees half of the news.
    News& latest = own_news();
    latest.seconds += profiler::seconds_since(began);
    if (PyList_Check(answer.get())) {
      latest.is_split = true;
      latest.parts = std::move(parts);
    }
    return entry;
  }

  std::shared_ptr<Entry> keep(const Signature& signature, const Ref& answer) {
    auto entry = std::make_shared<Entry>(Entry{signature.keep(), answer});
    if (PyObject* fields = answer.get(); fields != Py_None) {
      entry->routine = Routine(attribute(fields, "steps").get());
      entry->written = indices_in(fields, "written");
      entry->lock = attribute(fields, "lock");
      const bool is_compiled = attribute(fields, "is_compiled").get() == Py_True;
      const bool is_found = attribute(fields, "is_found").get() == Py_True;
      if (is_compiled) log("kernels", [&] { return listing_of(*this); });
      own_news().counts.compiles += is_compiled ? 1 : 0;
      own_news().counts.compile_hits += is_found ? 1 : 0;
    }
    entries_.push_back(entry);
    if (entries_.size() > kMostEntries) {
      const std::shared_ptr<Entry> oldest = std::move(entries_.front());
      entries_.erase(entries_.begin());
    }
    return entry;
  }

  Backend& backend_;
  Ref plan_;
  Ref flag_reads_;
  Routine prologue_;
  std::vector<size_t> registers_;  // by slot
  std::vector<size_t> inputs_;
  std::vector<size_t> outputs_;
  std::vector<size_t> arguments_;
  std::vector<size_t> state_;
  std::vector<std::shared_ptr<Entry>> entries_;
};

Regions regions_for(PyObject* plans, Backend& backend) {
  Regions regions;
  for (PyObject* plan : items_of(plans)) regions.push_back(std::make_unique<CompilerRegion>(plan, backend));
  return regions;
}

}  // namespace

Regions compiler_regions(const ir::Graph& graph, Backend& backend) {
  const Ref plans = call(imported("legato.backends.plans", "plans_of").get(),
                         {to_python(graph).get(), backend.compiler.get(), integer(backend.fewest_ops).get(),
                          boolean(settings.record_all).get()});
  return regions_for(plans.get(), backend);
}

}  // namespace legato::runtime
