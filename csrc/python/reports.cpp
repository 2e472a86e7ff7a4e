// `legato._core.reports`. Its stub, `_core/reports.pyi`, says what each function does.
#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "adapter/registry.h"
#include "python/compiled.h"
#include "runtime/foreign_profilers.h"
#include "runtime/profiler.h"
#include "runtime/settings.h"

namespace nb = nanobind;

namespace legato::python {
namespace {

using nb::literals::operator""_a;
using runtime::Segment;

template <class... Fields>
nb::object record_of(Fields&&... fields) {
  return nb::handle(as_object(&PyDict_Type))(std::forward<Fields>(fields)...);
}

template <class Items, class Convert>
nb::list list_of(const Items& items, Convert convert) {
  nb::list list;
  for (const auto& item : items) list.append(convert(item));
  return list;
}

nb::tuple fields_of(const runtime::Line& line) { return nb::make_tuple(line.file, line.line, line.function); }

nb::dict fields_of(const runtime::Counts& counts) {
  nb::dict fields;
  runtime::for_each_count([&](const char* name, auto member) { fields[name] = counts.*member; });
  return fields;
}

nb::object line_of(const record::Location& location) {
  auto* code = reinterpret_cast<PyCodeObject*>(location.users_code.get());
  if (code == nullptr) return nb::none();
  return fields_of(
      {text_of(code->co_filename), PyCode_Addr2Line(code, location.users_offset), text_of(code->co_qualname)});
}

const char* kind_of(const graph::Statement& statement) {
  if (!statement.blocks.empty()) return "control";
  if (statement.kind == graph::Kind::kOp) return "op";
  return statement.kind == graph::Kind::kState ? "state" : statement.kind == graph::Kind::kCheck ? "check" : "value";
}

// For each statement, why it is not native; or nothing if it is.
std::vector<std::string> reasons_of(const Segment& segment, const runtime::BackendChoice& backend) {
  const char* why = !backend.native && !backend.compiler ? "the back end is `replay`"
                    : segment.is_compiled()              ? "the chosen back end leaves it to replay"
                                                         : "it has not been replayed yet";
  std::vector<std::string> reasons(segment.graph.body.statements.size(), why);
  if (backend.native && segment.is_compiled()) {
    reasons = segment.replay_reasons(backend);
  }
  for (const auto& region : segment.regions) {
    if (region->number == 0 || (backend.native && !region->is_excluded)) continue;
    std::fill(reasons.begin() + region->first, reasons.begin() + region->last,
              region->is_excluded ? "replay_regions names its region" : "the chosen back end runs it");
  }
  return reasons;
}

// From a part of one run to all the segment's runs.
double over_all_runs(const runtime::Timing& timing, const runtime::Notes& notes) {
  const uint64_t timed_runs = std::max<uint64_t>(notes.regions.samples(), 1);
  return timing.usual() * static_cast<double>(timing.samples() * notes.runs) / static_cast<double>(timed_runs);
}

double seconds_in_regions(const Segment& segment) {
  double seconds = over_all_runs(segment.notes.regions, segment.notes);
  for (const runtime::Stitch& stitch : segment.stitches) {
    for (const auto& block : stitch.blocks) seconds += seconds_in_regions(*block);
  }
  return seconds;
}

// In the order of the graph's text, those of nested blocks included. `runner` is the segment that runs `block`.
void add_statements(const graph::Graph& graph, const graph::Block& block, const Segment& runner,
                    const runtime::BackendChoice& backend, nb::list& list) {
  const std::vector<std::string> reasons = reasons_of(runner, backend);
  for (size_t i = 0; i < block.statements.size(); ++i) {
    const graph::Statement& statement = block.statements[i];
    const runtime::Notes& notes = runner.notes;
    list.append(record_of("text"_a = graph::print(graph, statement), "kind"_a = kind_of(statement),
                          "name"_a = runtime::callee_name(graph, statement), "reason"_a = reasons.at(i),
                          "place"_a = line_of(runner.locations.at(i)),
                          "seconds"_a = i < notes.left_ops.size() ? over_all_runs(notes.left_ops[i], notes) : 0));
    for (size_t j = 0; j < statement.blocks.size(); ++j) {
      add_statements(graph, statement.blocks[j], *runner.stitches.at(i).blocks.at(j), backend, list);
    }
  }
}

// The reads of a tensor's sizes whose result is only guarded by its type, as (the tensor, what was read, the axis).
nb::list dynamic_reads(const guard::Steps& steps) {
  nb::list reads;
  for (const guard::Step& step : steps) {
    if (step.test != guard::Test::kType || referent(step.expected.get()) != as_object(&PyLong_Type)) continue;
    const guard::Step* size = step.load == guard::Load::kAgain ? &steps[step.from] : &step;
    const guard::Step& read = size->load == guard::Load::kItem ? steps[size->from] : *size;
    if (read.load != guard::Load::kApply || read.operands.empty()) continue;
    PyObject* callee = steps[read.from].load == guard::Load::kConstant ? steps[read.from].key.get() : nullptr;
    if (callee == nullptr || adapter::role_of(callee) != adapter::Role::kSizes) continue;
    nb::object axis = size != &read ? nb::object(nb::int_(size->word)) : nb::none();
    if (read.operands.size() == 2 && steps[read.operands[1]].load == guard::Load::kConstant) {
      axis = nb::borrow(steps[read.operands[1]].key.get());
    }
    reads.append(nb::make_tuple(guard::describe_source(steps, read.operands[0]), name_of(callee), axis));
  }
  return reads;
}

// The tensors among the graph's inputs, or among its results.
nb::list tensors_of(const Segment& segment, bool inputs) {
  const graph::Graph& graph = segment.graph;
  const std::vector<graph::ValueId>& ids = inputs ? graph.inputs : graph.body.results;
  nb::list tensors;
  for (size_t i = 0; i < ids.size(); ++i) {
    if (!runtime::is_tensor(graph, ids[i])) continue;
    PyObject* type = graph.value(ids[i]).type.get();
    const size_t place = inputs ? i : graph.inputs.size() + i;
    tensors.append(record_of("value"_a = graph::index_of(ids[i]),
                             "dtype"_a = dtype_name(graph.value(ids[i]).tensor.dtype),
                             "type"_a = nb::handle(type != nullptr ? type : Py_None),
                             "source"_a = inputs ? guard::describe_source(segment.steps, segment.sources[i]) : "",
                             "sizes"_a = list_of(segment.notes.samples, [&](const auto& all) { return all[place]; })));
  }
  return tensors;
}

nb::object fields_of(const Segment& segment, const runtime::Options& options) {
  nb::list guards;
  for (guard::Source i = 0; i < segment.steps.size(); ++i) {
    if (segment.steps[i].test != guard::Test::kNone) guards.append(guard::describe_test(segment.steps, i));
  }
  nb::list programs;
  for (const std::string& program : segment.programs()) programs.append(program);
  nb::list statements;
  add_statements(segment.graph, segment.graph.body, segment, options.backend, statements);
  const runtime::Notes notes = segment.notes;
  const auto way = [](const auto& one) { return nb::make_tuple(one.from, one.count); };
  const auto flow = [](const auto& one) {
    return nb::make_tuple(graph::index_of(one.input), one.from, graph::index_of(one.result));
  };
  const runtime::Boundary* boundary = segment.boundary.get();
  return record_of(
      "number"_a = segment.number, "start"_a = fields_of(notes.start), "hits"_a = segment.hits,
      "graph"_a = graph::print(segment.graph), "guards"_a = guards, "programs"_a = programs,
      "statements"_a = statements, "inputs"_a = tensors_of(segment, true), "outputs"_a = tensors_of(segment, false),
      "dynamic_reads"_a = dynamic_reads(segment.steps),
      "contexts"_a = nb::handle(notes.contexts ? notes.contexts.get() : Py_None), "ways"_a = list_of(notes.ways, way),
      "flows"_a = list_of(notes.flows, flow), "timed_replays"_a = notes.timed_replays, "seconds"_a = notes.seconds,
      "region_seconds"_a = seconds_in_regions(segment), "is_native"_a = options.backend.native,
      "returns"_a = segment.exit.returned != graph::kNoValue,
      "boundary"_a = boundary != nullptr ? nb::object(nb::make_tuple(boundary->reason, boundary->file, boundary->line))
                                         : nb::none());
}

nb::object fields_of(const driver::Target::Crossing& crossing) {
  const runtime::Boundary& boundary = *crossing.boundary;
  return record_of("reason"_a = boundary.reason, "hint"_a = boundary.hint, "file"_a = boundary.file,
                   "line"_a = boundary.line, "count"_a = crossing.count, "seconds_each"_a = boundary.timing.usual(),
                   "stack"_a = list_of(boundary.stack, [](const auto& line) { return fields_of(line); }));
}

nb::object fields_of(const runtime::Miss& miss) {
  return record_of("guard"_a = miss.guard, "old"_a = miss.old_value, "new"_a = miss.new_value,
                   "place"_a = fields_of(miss.place), "segment"_a = miss.segment);
}

nb::object fields_of(const loops::Loop& loop) {
  const bytecode::Code& code = bytecode::code_of(loop.code.get());
  const runtime::Line place{text_of(code.object->co_filename), code.line_at(loop.head),
                            text_of(code.object->co_qualname)};
  const auto print = [](const auto& variant) { return codegen::print(variant->executable->program()); };
  return record_of("place"_a = fields_of(place), "turns"_a = loop.turns, "side_exits"_a = loop.side_exits,
                   "compilations"_a = loop.compilations, "reason"_a = loop.reason,
                   "programs"_a = list_of(loop.variants, print));
}

nb::object fields_of(const runtime::Gain::Estimate& gain) {
  return record_of("compiled"_a = gain.compiled, "saved"_a = gain.saved, "in_backward"_a = gain.in_backward,
                   "recording"_a = gain.recording, "usual_call"_a = gain.usual_call, "handed_over"_a = gain.handed_over,
                   "split"_a = gain.split, "loop_turn"_a = gain.loop_turn, "is_measured"_a = gain.is_measured,
                   "has_met_backward"_a = gain.has_met_backward);
}

// All is copied before any Python runs, which may let another thread record.
nb::object details_of(Compiled::State& history) {
  const std::shared_ptr<runtime::SegmentCache> program = history.cache ? history.cache->segments : nullptr;
  const auto positions = program ? program->positions() : std::vector<runtime::SegmentCache::Recorded>();
  const std::deque<runtime::Miss> misses = program ? program->misses : std::deque<runtime::Miss>();
  const auto loops = program ? program->loops.reported() : std::vector<loops::Loop>();
  const auto gain = program ? program->payoff.gain.estimate() : runtime::Gain::Estimate();
  const auto convert = [](const auto& item) { return fields_of(item); };
  const auto position = [&](const runtime::SegmentCache::Recorded& one) {
    const auto segment = [&](const auto& variant) { return fields_of(*variant, program->options); };
    return nb::make_tuple(one.recordings, list_of(one.variants, segment));
  };
  return record_of("boundaries"_a = list_of(history.target.boundaries, convert), "misses"_a = list_of(misses, convert),
                   "positions"_a = list_of(positions, position), "loops"_a = list_of(loops, convert),
                   "gain"_a = fields_of(gain), "program"_a = reinterpret_cast<uintptr_t>(program.get()),
                   "caller"_a = fields_of(history.target.caller));
}

nb::tuple events_from(size_t first) {
  // A copy, for the same reason.
  const runtime::profiler::Log log = runtime::profiler::log();  // NOLINT(performance-unnecessary-copy-initialization)
  const nb::list names = list_of(log.names, [](const std::string& name) { return name; });
  const auto convert = [&](const runtime::profiler::Event& event) {
    return nb::make_tuple(static_cast<int>(event.activity), names[event.name], event.began, event.ended, event.thread);
  };
  return nb::make_tuple(list_of(std::span(log.events).subspan(std::min(first, log.events.size())), convert),
                        log.dropped);
}

void bind_profiler(nb::module_& module) {
  namespace profiler = runtime::profiler;
  module.def("start_timing", &profiler::start, nb::arg("events"));
  module.def("stop_timing", &profiler::stop, nb::arg("events"));
  module.def("event_count", [] { return profiler::log().events.size(); });
  module.def("events_from", &events_from);
  module.def("compare_with_eager", [](bool compares) { runtime::Gain::compares = compares; });
  module.def("search_seconds", [] { return static_cast<double>(runtime::Gain::search_time) * 1e-9; });
  module.def("add_profiler", [](const nb::dict& variables, const nb::str& flag, const nb::callable& range) {
    runtime::foreign_profilers::add(variables.ptr(), flag.ptr(), range.ptr());
  });
}

}  // namespace

void bind_reports(nb::module_& core) {
  nb::module_ module = core.def_submodule("reports");
  nb::class_<Compiled::State>(module, "History")
      .def_ro("name", &Compiled::State::name)
      .def_prop_ro("place", [](const Compiled::State& history) { return fields_of(history.place); })
      .def("counts", [](const Compiled::State& history) { return fields_of(history.target.tally.own); })
      .def("details", &details_of);
  module.def("history_of", [](nb::handle compiled) {
    if (!Py_IS_TYPE(compiled.ptr(), compiled_type())) throw nb::type_error("expected a compiled function");
    Compiled::State& state = *reinterpret_cast<Compiled*>(compiled.ptr())->state;
    state.current_target();
    return Compiled::State(state);
  });
  module.def("histories", &all_states);
  module.def("keep_histories", &keep_dead_states);
  module.def("process_counts", [] { return fields_of(runtime::Tally::process); });
  module.def("pause", &pause_all);
  module.def("set_hooks", [](nb::object contexts, nb::object forbids_boundary) {
    runtime::hooks.contexts = contexts.release().ptr();
    runtime::hooks.forbids_boundary = forbids_boundary.release().ptr();
  });
  module.def("on_first_call", [](nb::object hook) { runtime::hooks.first_call = hook.release().ptr(); });
  bind_profiler(module);
}

}  // namespace legato::python
