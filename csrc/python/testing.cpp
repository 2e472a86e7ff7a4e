// `legato._core.testing`. Its stub says what each function does.
#include <nanobind/nanobind.h>

#include "base/limits.h"
#include "base/scope.h"
#include "base/threads.h"
#include "cpu/threads.h"
#include "loops/cache.h"
#include "lower/settings.h"
#include "lower/turns.h"
#include "region/rooms.h"
#include "runtime/payoff.h"
#include "runtime/settings.h"

namespace nb = nanobind;

namespace legato::python {

void bind_testing(nb::module_& core) {
  nb::module_ module = core.def_submodule("testing");
  module.def("limits", [] {
    nb::dict values;
    for_each_limit([&](const char* name, uint64_t value) { values[name] = value; });
    return values;
  });
  module.def("set_limits", [](const nb::dict& values) {
    for_each_limit([&](const char* name, uint64_t& value) { value = nb::cast<uint64_t>(values[name]); });
  });
  module.def("weigh_by_clock", [](bool on) { runtime::Payoff::uses_clock = on; });
  module.def("compile_loops", [](bool on, bool to_machine_code) {
    loops::is_enabled = on;
    loops::may_use_machine_code = to_machine_code;
  });
  module.def("set_self_checks", [](bool on) {
    lower::settings().verify = on;
    return std::exchange(runtime::settings.verify, on);
  });
  module.def("hand_over_at", [](uint64_t position, size_t frames) {
    runtime::Payoff::frames_to_hand_over = std::max<size_t>(frames, 1);
    return std::exchange(runtime::Payoff::positions_before_hand_over, position);
  });
  module.def("forecast", [](int threads, const nb::callable& function) {
    cpu::Forecast forecast{threads};
    cpu::forecast = &forecast;
    const AtExit end([] { cpu::forecast = nullptr; });
    function();
    return nb::make_tuple(forecast.loops, forecast.seconds, forecast.longest_seconds);
  });
  module.def("repeats", [] { return lower::Turns::repeats; });
  module.def("copies_saved", [] { return region::Rooms::copies_saved; });
  module.def("other_threads", &count_other_threads);
  module.def("ignore_threads", [](int count) { ignored_threads = count; });
  module.def(
      "fail_at",
      [](uint64_t statement, nb::object exception) {
        Py_XSETREF(runtime::fault.exception, exception.is_none() ? nullptr : exception.release().ptr());
        return std::exchange(runtime::fault.countdown, statement);
      },
      nb::arg("statement"), nb::arg("exception") = nb::none());
}

}  // namespace legato::python
