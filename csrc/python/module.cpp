// `legato._core`. Its stub, `_core/__init__.pyi`, says what each function does.
#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>

#include "adapter/registry.h"
#include "base/helpers.h"
#include "interp/intrinsics.h"
#include "python/compiled.h"
#include "record/rules.h"
#include "runtime/settings.h"

namespace nb = nanobind;

namespace legato::python {

void bind_native(nb::module_& module);

namespace {

Compiled::State& state_of(nb::handle compiled) {
  if (!Py_IS_TYPE(compiled.ptr(), compiled_type())) throw nb::type_error("expected a compiled function");
  return *reinterpret_cast<Compiled*>(compiled.ptr())->state;
}

nb::dict counts_of(nb::handle compiled) {
  const runtime::Counts& counts =
      compiled.is_none() ? runtime::Tally::process : state_of(compiled).current_target().tally.own;
  using nb::literals::operator""_a;
  return nb::cast<nb::dict>(nb::borrow(as_object(&PyDict_Type))(
      "calls"_a = counts.calls, "replays"_a = counts.replays, "recordings"_a = counts.recordings,
      "boundaries"_a = counts.boundaries, "catch_ups"_a = counts.catch_ups, "fallbacks"_a = counts.fallbacks,
      "statements"_a = counts.statements, "native_statements"_a = counts.native_statements,
      "compiles"_a = counts.compiles, "compile_hits"_a = counts.compile_hits,
      "record_seconds"_a = counts.record_seconds, "compile_seconds"_a = counts.compile_seconds));
}

nb::tuple describe(const runtime::Segment& segment) {
  nb::list guards;
  for (guard::Source i = 0; i < segment.steps.size(); ++i) {
    if (segment.steps[i].test != guard::Test::kNone) guards.append(guard::describe_test(segment.steps, i));
  }
  nb::list programs;
  for (const auto& region : segment.regions) programs.append(region->print());
  return nb::make_tuple(segment.start, ir::print(segment.graph), nb::tuple(guards), nb::tuple(programs),
                        segment.graph.body.statements.size(), segment.hits);
}

nb::tuple report_on(nb::handle compiled) {
  Compiled::State& state = state_of(compiled);
  nb::list segments;
  nb::list boundaries;
  nb::list misses;
  for (const auto& boundary : std::vector(state.current_target().boundaries)) {
    boundaries.append(nb::make_tuple(boundary->reason, boundary->file, boundary->line, boundary->hint));
  }
  if (state.cache) {
    const std::shared_ptr<runtime::Program> program = state.current_program();
    for (const auto& segment : program->segments()) segments.append(describe(*segment));
    for (const runtime::Miss& miss : std::deque(program->misses)) {
      misses.append(nb::make_tuple(miss.guard, miss.old_value, miss.new_value, miss.file, miss.line));
    }
  }
  return nb::make_tuple(segments, boundaries, misses);
}

std::shared_ptr<Cache> new_cache(bool native, bool fullgraph, std::optional<bool> dynamic) {
  const record::Dynamic mode = !dynamic   ? record::Dynamic::kWhenChanged
                               : *dynamic ? record::Dynamic::kAlways
                                          : record::Dynamic::kNever;
  return std::make_shared<Cache>(runtime::Options{native, fullgraph, mode});
}

void bind_set_up(nb::module_& module) {
  module.def("set_tables", [](const nb::str& hidden_folder, const nb::dict& helpers, const nb::dict& rules,
                              const nb::dict& rows, const nb::dict& stand_ins) {
    bytecode::set_hidden_folder(hidden_folder.ptr());
    set_helpers(helpers.ptr());
    record::set_tables(rules.ptr(), rows.ptr(), stand_ins.ptr());
  });
  module.def("configure", [](bool record_all, bool verify, nb::object capture_error, nb::object load_adapters,
                             nb::set topics, nb::object log) {
    runtime::settings = {record_all,
                         verify,
                         capture_error.release().ptr(),
                         load_adapters.release().ptr(),
                         topics.release().ptr(),
                         log.release().ptr()};
  });
  module.def("add_adapter", [](nb::handle tables) { adapter::add(tables.ptr()); });
  module.def("add_library_folder", [](const nb::str& folder) { adapter::add_trusted_folder(folder.ptr()); });
}

}  // namespace
}  // namespace legato::python

NB_MODULE(_core, module) {
  using namespace legato;
  using namespace legato::python;
  nb::set_leak_warnings(false);
  nb::register_exception_translator([](const std::exception_ptr& thrown, void* /*payload*/) {
    try {
      std::rethrow_exception(thrown);
    } catch (const PythonError&) {
      return;
    }
  });
  interp::prepare_frame_types();
  interp::add_intrinsics(module.def_submodule("intrinsics").ptr());
  module.attr("HAS_DECODER") = bytecode::has_decoder();
  module.attr("Compiled") = nb::handle(as_object(compiled_type()));
  nb::class_<Cache>(module, "Cache", nb::is_weak_referenceable())
      .def(nb::new_(&new_cache), nb::arg("native"), nb::arg("fullgraph"), nb::arg("dynamic").none())
      .def("clear", [](Cache& cache) { std::exchange(cache.program, nullptr); });
  module.def(
      "compile",
      [](nb::handle wrapped, nb::handle function, const nb::tuple& first, std::shared_ptr<Cache> cache) {
        PyObject* argument = !first.empty() ? first[0].ptr() : nullptr;
        return nb::steal(new_compiled(wrapped.ptr(), function.ptr(), argument, std::move(cache)).release());
      },
      nb::arg("wrapped"), nb::arg("function"), nb::arg("first"), nb::arg("cache").none());
  module.def("counts", &counts_of, nb::arg("compiled").none());
  module.def("report", &report_on);
  module.def("reset", &reset_all);
  bind_set_up(module);
  bind_native(module);
}
