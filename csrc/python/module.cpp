// `legato._core`. Its stub, `_core/__init__.pyi`, says what each function does.
#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>

#include "adapter/registry.h"
#include "base/helpers.h"
#include "base/packages.h"
#include "compat/concurrency.h"
#include "driver/units.h"
#include "interp/intrinsics.h"
#include "numpy/arrays.h"
#include "numpy/elements.h"
#include "python/compiled.h"
#include "python/finder.h"
#include "python/tracers.h"
#include "record/emulators.h"
#include "runtime/settings.h"

namespace nb = nanobind;

namespace legato::python {

void bind_backends(nb::module_& module);
void bind_export(nb::module_& module);
void bind_native(nb::module_& module);
void bind_reports(nb::module_& core);
void bind_testing(nb::module_& core);

namespace {

std::shared_ptr<Cache> new_cache(bool native, bool fullgraph, std::optional<bool> dynamic, nb::handle compiler,
                                 uint32_t fewest_ops, nb::handle excluded, uint8_t scope) {
  const record::Dynamic mode = !dynamic   ? record::Dynamic::kWhenChanged
                               : *dynamic ? record::Dynamic::kAlways
                                          : record::Dynamic::kNever;
  runtime::BackendChoice backend{
      native, Ref::borrow(compiler.is_none() ? nullptr : compiler.ptr()), {fewest_ops, Ref::borrow(excluded.ptr())}};
  return std::make_shared<Cache>(
      runtime::Options{std::move(backend), fullgraph, mode, static_cast<runtime::Scope>(scope)});
}

void bind_finder(nb::module_ module) {
  module.def("start", [](nb::handle notice, nb::handle take) { finder::start(notice.ptr(), take.ptr()); });
  module.def("stop", &finder::stop);
  module.def("watch",
             [](nb::handle function, uint8_t kind) { finder::watch(function.ptr(), static_cast<finder::Kind>(kind)); });
}

void bind_set_up(nb::module_& module) {
  module.def("set_tables", [](const nb::str& hidden_folder, const nb::dict& helpers, const nb::dict& emulators,
                              const nb::dict& rows, const nb::dict& substitutes) {
    bytecode::set_hidden_folder(hidden_folder.ptr());
    set_helpers(helpers.ptr());
    record::set_tables(emulators.ptr(), rows.ptr(), substitutes.ptr());
  });
  module.def("configure", [](bool record_all, bool verify, nb::object capture_error, nb::object load_adapters,
                             nb::set topics, nb::object log) {
    runtime::settings = {record_all,
                         verify,
                         capture_error.release().ptr(),
                         load_adapters.release().ptr(),
                         topics.release().ptr(),
                         log.release().ptr()};
    runtime::Payoff::uses_clock = !verify;  // self-checks would lose every race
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
  adapter::arrays = numpy::array_interface();
  adapter::elements = numpy::element_interface();
  driver::may_be_unit = may_be_unit;
  compat::find_runtime_words();
  interp::prepare_frame_types();
  interp::add_intrinsics(module.def_submodule("intrinsics").ptr());
  module.attr("HAS_DECODER") = bytecode::has_decoder();
  module.attr("Compiled") = nb::handle(as_object(compiled_type()));
  nb::class_<Cache>(module, "Cache", nb::is_weak_referenceable())
      .def(nb::new_(&new_cache), nb::arg("native"), nb::arg("fullgraph"), nb::arg("dynamic").none(),
           nb::arg("compiler").none(), nb::arg("fewest_ops"), nb::arg("excluded"), nb::arg("scope") = 0)
      .def("set_review", [](Cache& cache, nb::handle review) { cache.review = Ref::borrow(review.ptr()); })
      .def("clear", [](Cache& cache) { std::exchange(cache.segments, nullptr); });
  module.def(
      "compile",
      [](nb::handle wrapped, nb::handle function, const nb::tuple& first, std::shared_ptr<Cache> cache) {
        PyObject* argument = !first.empty() ? first[0].ptr() : nullptr;
        return nb::steal(new_compiled(wrapped.ptr(), function.ptr(), argument, std::move(cache)).release());
      },
      nb::arg("wrapped"), nb::arg("function"), nb::arg("first"), nb::arg("cache").none());
  module.def("set_drop_in", [](nb::handle compiled, nb::handle fields) { set_drop_in(compiled.ptr(), fields.ptr()); });
  module.def("add_symbolic_test", [](nb::handle test) { add_symbolic_test(test.ptr()); });
  module.def("add_frame_compiler", [](nb::handle swap_callback) { add_frame_compiler(swap_callback.ptr()); });
  module.def("count_tracers", &count_tracers);
  module.def("start_of_package", [](const nb::str& path) { return start_of_package(path.ptr()); });
  module.def("reset", &reset_all);
  bind_set_up(module);
  bind_finder(module.def_submodule("finder"));
  bind_backends(module);
  bind_native(module);
  bind_reports(module);
  bind_export(module);
  bind_testing(module);
}
