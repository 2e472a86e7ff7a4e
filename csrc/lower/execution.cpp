#include "lower/execution.h"

#include "base/threads.h"
#include "compat/concurrency.h"
#include "cpu/threads.h"
#include "lower/settings.h"

namespace legato::lower {
namespace {

// A run that has written to an input lets signals wait for this many of its pauses, about a fifth of a second.
constexpr int kPausesBeforeUndoing = 6;

// In a plan with this much work, loops follow each other before the workers fall asleep.
constexpr int64_t kLongPlan = 100 * cpu::kWorkPerThread;

}  // namespace

Threads::Threads(const Table& table, int64_t work) {
  if (work < 2 * cpu::kWorkPerThread) return;
  const int own = table.threads();
  const int threads = settings().threads > 0 ? settings().threads : own;
  const bool is_long = work >= kLongPlan;
  limit_.emplace(cpu::forecast != nullptr ? cpu::forecast->threads : threads, threads == own ? table.team : nullptr,
                 is_long ? cpu::kWorkPerBusyThread : cpu::kWorkPerThread);
}

Execution::Execution(const Specialization& specialization, const cpu::BoundPlan& plan, const Values& values,
                     char** bases)
    : specialization_(specialization),
      table_(specialization.table_),
      values_(values),
      bases_(bases),
      run_(plan, bases) {}

bool Execution::is_in_place(const Specialization::Input& input, Doubt doubt) const {
  PyObject* const tensor = tensor_of(input);
  const char* const data = bases_[input.base];
  if (!table_.storages.has(tensor, data + input.first_byte, data + input.end_byte)) return false;
  if (doubt != Doubt::kChanged && table_.storages.can_be_read()) return true;
  adapter::Memory memory;
  return adapter::view_memory(tensor, memory) && memory.data == data && memory.layout == input.layout &&
         (memory.writable || !input.written);
}

// An input that the kernels are done with may be gone, as it may in eager.
bool Execution::confirm_inputs(Doubt doubt) const {
  if (doubt == Doubt::kNone && !table_.storages.can_be_read()) return true;  // their export has checked their sizes
  return std::ranges::all_of(specialization_.inputs_, [&](const Specialization::Input& input) {
    return input.is_number || !run_.needs(input.base) || is_in_place(input, doubt);
  });
}

// Taking hold may run Python, so it comes before the addresses are confirmed.
bool Execution::prepare_to_release_gil(Doubt doubt) {
  if (!has_other_threads()) return confirm_inputs(doubt);
  const auto is_held = [&](const Specialization::Input& input) { return !input.is_number && run_.needs(input.base); };
  held_.reserve(specialization_.inputs_.size());
  tripwires_.assign(specialization_.plan_->plan().bases(), {});
  for (const Specialization::Input& input : specialization_.inputs_) {
    if (is_held(input)) held_.push_back(table_.storages.hold(tensor_of(input)));
  }
  if (!confirm_inputs(std::max(doubt, Doubt::kMoved))) return false;
  for (const Specialization::Input& input : specialization_.inputs_) {
    if (is_held(input)) tripwires_[input.base] = table_.storages.tripwires(tensor_of(input));
  }
  run_.set_tripwires(tripwires_);
  return true;
}

// A handler must not see writes that may yet be undone: it could copy them, or free the memory. So a run that has
// written gives up instead, and the handler runs before replay's first op.
bool Execution::attend_to_signals() noexcept {
  ++pauses_;
  if (!(compat::has_pending_signal() && compat::runs_signal_handlers()) && postponed_errors == 0) return true;
  if (run_.has_written()) return pauses_ < kPausesBeforeUndoing;
  run_.set_tripwires({});
  held_.clear();
  if (!check_signals()) {
    postpone(take_error());
    return false;
  }
  try {
    return prepare_to_release_gil(Doubt::kChanged);
  } catch (...) {
    region::reason_for_failure();
    return false;
  }
}

bool Execution::may_go_on() noexcept {
  if (released_ == nullptr) return attend_to_signals();
  PyEval_RestoreThread(released_);
  const bool goes_on = attend_to_signals();
  PyEval_SaveThread();
  return goes_on;
}

bool Execution::let_others_in() noexcept try {
  if (!prepare_to_release_gil(Doubt::kMoved)) return false;
  released_ = PyEval_SaveThread();
  return true;
} catch (...) {
  region::reason_for_failure();
  return false;
}

// Many programs have a thread that sleeps nearly always, such as a progress bar's. To hold a large model's allocations
// against it costs a twentieth of a token, so a long plan keeps the GIL until it is asked for. Now and then one
// lets go of it anyway, since under a long switch interval nobody asks.
bool Execution::are_others_idle() const {
  constexpr size_t kFewInputs = 32;
  constexpr unsigned kRunsInARow = 16;
  thread_local unsigned long switches_at_last_run = 0;
  thread_local unsigned runs = 0;
  const unsigned long switches = compat::thread_switches();
  return std::exchange(switches_at_last_run, switches) == switches && specialization_.inputs_.size() > kFewInputs &&
         ++runs % kRunsInARow != 0 && has_other_threads();
}

void Execution::exclude_others() noexcept {
  if (released_ != nullptr) PyEval_RestoreThread(std::exchange(released_, nullptr));
}

bool Execution::execute_without_gil(unsigned watched, bool waits_for_request) {
  if (waits_for_request) {
    run_.wait_for_request(compat::gil_request());
  } else if (specialization_.plan_->plan().first_atomic_step() > 0) {
    released_ = PyEval_SaveThread();
  }
  const bool done = run_.execute(watched, this);
  exclude_others();
  return done;
}

Specialization::Outcome Execution::execute(unsigned watched, bool is_undisturbed) {
  using Kind = Specialization::Outcome::Kind;
  const Doubt doubt = is_undisturbed ? Doubt::kNone : Doubt::kMoved;
  const int64_t work = specialization_.plan_->work();
  const Threads threads(table_, work);
  const bool releases_gil = work >= kWorkWithoutGil;
  const bool waits = releases_gil && are_others_idle();
  if (!(releases_gil && !waits ? prepare_to_release_gil(doubt) : confirm_inputs(doubt)))
    return {Kind::kDeclined, region::kLostMemory};
  if (releases_gil ? execute_without_gil(watched, waits) : run_.execute(watched)) return {};
  return {Kind::kGaveUp, run_.lacked_memory() ? "a kernel found no memory within the limit on scratch" : kGaveUp};
}

}  // namespace legato::lower
