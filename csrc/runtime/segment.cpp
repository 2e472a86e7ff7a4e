#include "runtime/segment.h"

#include "adapter/registry.h"
#include "base/interruptions.h"
#include "base/scope.h"
#include "record/actions.h"
#include "runtime/foreign_profilers.h"
#include "runtime/gain.h"
#include "runtime/profiler.h"
#include "runtime/settings.h"

namespace legato::runtime {
namespace {

void add(const CompileCounts& counts, double seconds, Tally& tally) {
  tally.add(&Counts::compiles, counts.compiles);
  tally.add(&Counts::compile_hits, counts.compile_hits);
  tally.add(&Counts::compile_seconds, seconds);
}

// Of plain data, which a recording may keep at any size. A tuple's items count as small.
size_t bytes_of(PyObject* constant) {
  if (constant == nullptr) return 0;
  if (PyUnicode_Check(constant)) return static_cast<size_t>(PyUnicode_GET_LENGTH(constant)) * PyUnicode_KIND(constant);
  if (PyBytes_Check(constant)) return Py_SIZE(constant);
  return PyTuple_Check(constant) || PyList_Check(constant) ? Py_SIZE(constant) * (sizeof(void*) + sizeof(PyFloatObject))
                                                           : 0;
}

using profiler::Activity;

constexpr size_t kMostOpsNamed = 4;

// A region goes by its first few ops.
std::string title_of(const graph::Graph& graph, const Region& region) {
  std::string title;
  size_t ops = 0;
  for (uint32_t i = region.first; i < region.last; ++i) {
    const graph::Statement& statement = graph.body.statements[i];
    if (statement.kind != graph::Kind::kOp || ++ops > kMostOpsNamed) continue;
    title += (ops > 1 ? ", " : "") + callee_name(graph, statement);
  }
  return ops > kMostOpsNamed ? title + " and " + std::to_string(ops - kMostOpsNamed) + " more" : title;
}

// What an action stores in an object that others can reach, they can read at once. An object that only its register
// holds is new. No search looks into a tensor, so that counts as reachable.
void expose_stored(const record::Action& action, Args operands, region::Rooms& rooms) {
  namespace actions = record::actions;
  const size_t holder = action.run == actions::call ? actions::kFirstArgument : 0;
  if (holder >= operands.size() || operands[holder] == nullptr) return;
  const bool writes_generator = action.run == actions::set_slots && interp::as_frame(operands[0]).code->is_generator;
  if (!adapter::is_tensor(operands[holder]) && (!(action.is_effect || writes_generator) ||
                                                Py_REFCNT(operands[holder]) == 1 || rooms.is_private(operands[holder])))
    return;
  for (size_t i = holder + 1; i < operands.size(); ++i) {
    if (!graph::is_constant(action.operands[i])) rooms.expose(operands[i]);
  }
}

}  // namespace

Segment::Segment(record::Recording recording) : Recording(std::move(recording)), drops(*this) {
  Gain::recorded_work += static_cast<double>(op_nanoseconds + Ledger::python_of(*this)) * 1e-9;
}

// Each step and each statement has entries in a few parallel tables, and in the shortcut.
size_t Segment::bytes() const {
  size_t total =
      sizeof(Segment) + steps.size() * (2 * sizeof(guard::Step) + sizeof(record::Read)) +
      graph.values.size() * sizeof(graph::Value) +
      graph.body.statements.size() * (sizeof(graph::Statement) + sizeof(record::Location) + sizeof(record::Query));
  for (const record::Action& action : exit.actions)
    total += sizeof(action) + action.operands.size() * sizeof(graph::ValueId);
  for (const Ref& constant : graph.constants) total += bytes_of(constant.get());
  for (const guard::Step& step : steps) total += bytes_of(step.key.get()) + bytes_of(step.expected.get());
  return total;
}

void Segment::compile(BackendChoice& backend, Tally& tally) {
  if (compiled_) return;
  compiled_ = true;
  if (!has_tensor_work || !(backend.native || backend.compiler) || backend.is_out_of_time()) return;
  // A segment of shared writes must hold the GIL throughout, and planning might let it go.
  if (has_shared_writes && !lets_others_run && has_other_threads()) return;
  backend_ = &backend;
  for (const Stitch& stitch : stitches) {
    for (const auto& block : stitch.blocks) {
      block->backend_ = &backend;
      block->is_pending_ = true;
    }
  }
  const auto began = profiler::now();
  const compat::Unmasked interruptible;
  CompileCounts counts;
  // A replay that another thread began meanwhile has its own view of the regions: none.
  std::vector<std::unique_ptr<Region>> found = backend.regions_of(graph, counts);
  compiled_ = postponed_errors == 0;  // a signal has cut the search short
  if (compiled_) regions = std::move(found);
  const double seconds = profiler::seconds_since(began);
  backend.selection.seconds += seconds;
  add(counts, seconds, tally);
  for (const auto& region : regions) fused_nanoseconds += nanoseconds_to_call(graph, region->site().extent);
  if (!backend.native) return;
  for (const auto& region : regions) log("kernels", [&] { return region->listing(); });
}

std::vector<std::string> Segment::programs() const {
  std::vector<const Region*> numbered;  // printing may run Python, and so let another thread split a region
  for (const auto& region : regions) {
    if (region->number != 0) numbered.push_back(region.get());
  }
  std::vector<std::string> texts;
  texts.reserve(numbered.size());
  for (const Region* region : numbered) texts.push_back(region->listing());
  for (const Stitch& stitch : stitches) {
    for (const auto& block : stitch.blocks) std::ranges::move(block->programs(), std::back_inserter(texts));
  }
  return texts;
}

std::vector<std::string> Segment::replay_reasons(const BackendChoice& backend) const {
  std::vector<std::string> reasons = backend.replay_reasons(graph, regions);
  for (const std::unique_ptr<Region>& region : split_regions_) {
    for (const auto& [statement, reason] : region->left) reasons[statement] = reason;
  }
  return reasons;
}

void Segment::take_news(Region& region, Tally& tally) {
  const std::unique_ptr<Region::News> news = std::move(region.news);
  if (!backend_->native) backend_->selection.seconds += news->seconds;  // plans are rationed by their own budget
  add(news->counts, news->seconds, tally);
  const auto place = std::ranges::find(regions, &region, &std::unique_ptr<Region>::get);
  if (news->is_split && place != regions.end()) {
    split_regions_.push_back(std::move(*place));
    regions.insert(regions.erase(place), std::move_iterator(news->parts.begin()),
                   std::move_iterator(news->parts.end()));
  }
}

uint32_t Segment::observe_statements(uint32_t first, uint32_t last, Registers& registers, const Onlookers& onlookers) {
  for (uint32_t i = first; i < last; ++i) {
    const graph::Statement& statement = graph.body.statements[i];
    const bool is_op = statement.kind == graph::Kind::kOp;
    profiler::Span span(Activity::kOp, nullptr, [&] { return callee_name(graph, statement); });
    if (!is_op && statement.blocks.empty()) span.cancel();
    const int64_t began = is_op && onlookers.is_sampled ? profiler::now() : 0;
    if (run_statements(*this, i, i + 1, registers) == i) return i;
    if (began == 0) continue;
    const double seconds = profiler::seconds_since(began);
    notes.left_ops.resize(graph.body.statements.size());
    notes.left_ops[i].add(seconds);
  }
  return last;
}

bool Segment::observe_region(Region& region, Registers& registers, Onlookers& onlookers) {
  std::optional<foreign_profilers::Event> event;
  if (onlookers.has_foreign_profiler) event.emplace("legato::" + title_of(graph, region));
  profiler::Span span(Activity::kKernel, nullptr, [&] { return title_of(graph, region); });
  const int64_t began = profiler::now();
  const bool ran = run_on_registers(region, registers);
  if (ran) {
    onlookers.region_seconds +=
        std::max(profiler::seconds_since(began) - (region.news ? region.news->seconds : 0), 0.0);
  } else {
    span.cancel();
  }
  return ran;
}

bool Segment::run_region(Region& region, Registers& registers, Onlookers* onlookers) {
  registers.monitor->before_region(region.first);
  Supervisor* const outer = std::exchange(Supervisor::current, registers.monitor);
  const AtExit restore([&] { Supervisor::current = outer; });
  return onlookers != nullptr ? observe_region(region, registers, *onlookers) : run_on_registers(region, registers);
}

uint32_t Segment::run(Registers& registers) {
  if (is_pending_) compile(*backend_, *registers.tally);
  Onlookers onlookers{is_sampled(++notes.runs), !regions.empty() && foreign_profilers::any_listens()};
  const bool is_observed = onlookers.is_sampled || onlookers.has_foreign_profiler || profiler::tracers > 0;
  const uint32_t next = run_body(registers, is_observed ? &onlookers : nullptr);
  if (onlookers.is_sampled) notes.regions.add(onlookers.region_seconds);
  return next;
}

uint32_t Segment::run_body(Registers& registers, Onlookers* onlookers) {
  Tally& tally = *registers.tally;
  const auto size = static_cast<uint32_t>(graph.body.statements.size());
  const auto run = [&](uint32_t first, uint32_t last) {
    return onlookers != nullptr ? observe_statements(first, last, registers, *onlookers)
                                : run_statements(*this, first, last, registers);
  };
  uint32_t next = 0;
  bool failed = false;
  // By index, since a region may give way to its parts meanwhile.
  for (size_t i = 0; i < regions.size(); ++i) {
    Region* const region = regions[i].get();
    if (region->is_excluded || region->first < next || postponed_errors > 0) continue;
    next = run(next, region->first);
    failed = next < region->first;
    if (failed) break;
    const bool ran = run_region(*region, registers, onlookers);
    if (region->news) {
      if (region->news->is_split) --i;
      take_news(*region, tally);
    }
    failed = !registers.monitor->after_region(region->first, region->last, ran);
    if (failed) break;
    if (!ran) continue;
    if (backend_->native) tally.add(&Counts::native_statements, region->last - region->first);
    for (; next < region->last; ++next) {
      for (const graph::ValueId id : graph.body.statements[next].releases) registers.take(id);
    }
  }
  if (!failed) next = run(next, size);
  tally.add(&Counts::statements, next);
  if (next < stitches.size() && registers.failed == nullptr) registers.failed = &stitches[next];
  return next;
}

std::unique_ptr<Failure> Segment::replay(Registers& registers, guard::Loaded& loaded, interp::Machine& machine,
                                         SegmentPath& segment_path, Ledger* ledger) {
  Monitor& monitor = *registers.monitor;
  const int64_t began = ledger != nullptr ? profiler::now() : 0;
  const uint32_t next = run(registers);
  if (ledger != nullptr) ledger->add_replay(*this, registers, profiler::now() - began);
  const auto may_commit = [&] {
    const ErrorSetAside pending;
    return monitor.may_commit();
  };
  if (is_transaction() && (PyErr_Occurred() == nullptr || !is_interrupted()) && !may_commit()) {
    PyErr_Clear();
    return std::make_unique<Failure>(Failure{.is_dropped = true});
  }
  if (next == graph.body.statements.size()) {
    segment_path.replayed(number, hits, exit.returned != graph::kNoValue, graph, registers, notes);
    run_exit(exit, registers, machine);
    if (allows_switch) monitor.mask.lift();
    loaded.truncate(0);
    return nullptr;
  }
  Ref exception = PyErr_Occurred() != nullptr ? take_error() : Ref();
  const bool raised = static_cast<bool>(exception);
  Failure failure{next, raised, monitor.leaving != Monitor::Leaving::kNo};
  if (registers.failed != nullptr) {
    failure = leave_by_side_exit(registers, std::move(exception), machine);
  } else if (raised || lets_others_run || !has_shared_writes || !has_other_threads()) {
    // The condition leaves out a segment of shared writes beside other threads. It has no op that must not run twice,
    // and others may change what it has read, so it is recorded afresh with no journal.
    failure.journal = make_journal(*this, registers, next, exception, monitor.leaving);
  }
  monitor.hand_over(failure.journal);
  loaded.truncate(0);
  return std::make_unique<Failure>(std::move(failure));
}

void run_exit(const record::Exit& exit, Registers& registers, interp::Machine& machine) try {
  const bool is_watched = registers.rooms != nullptr && registers.rooms->watches_stores();
  for (const record::Action& action : exit.actions) {
    SmallVector<PyObject*, 16> operands;
    for (const graph::ValueId id : action.operands) operands.push_back(id != graph::kNoValue ? registers[id] : nullptr);
    if (is_watched) expose_stored(action, operands, *registers.rooms);
    registers.set(action.result, action.run(operands, action.word));
  }
  machine.pop_to(exit.kept_frames);
  for (const graph::ValueId frame : exit.pushed_frames) machine.push(Ref::borrow(registers[frame]));
  if (exit.returned != graph::kNoValue) machine.result = Ref::borrow(registers[exit.returned]);
} catch (...) {
  const ErrorSetAside aside;
  if (registers.rooms != nullptr) registers.rooms->settle_all();
  machine.pop_to(0);  // the frames are half written, so no handler in them can run
  throw;
}

}  // namespace legato::runtime
