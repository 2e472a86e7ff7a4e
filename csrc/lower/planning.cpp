#include "lower/planning.h"

#include "base/object.h"
#include "lower/settings.h"
#include "tensor/passes.h"

namespace legato::lower {

// A graph that the verifier objects to is our bug. It is reported as LEGATO_VERIFY reports a wrong result.
cpu::Plan make_plan(tensor::Graph graph, const char* origin, const tensor::Symbols& symbols,
                    const cpu::PlanOptions& options) {
  std::string dumped;
  const auto inspect = [&](const char* stage) {
    if (const std::string text = settings().dumps_passes ? print(graph) : ""; text != dumped) {
      dumped = text;
      PySys_FormatStderr("== after %s\n%s", stage, text.c_str());
    }
    const std::string defect = settings().verify ? find_defect(graph) : "";
    if (!defect.empty()) {
      PyErr_Format(PyExc_AssertionError, "LEGATO_VERIFY: after %s, %s", stage, defect.c_str());
      PyErr_WriteUnraisable(nullptr);
      throw tensor::Unsupported("its graph has a defect");
    }
    options.poll();
  };
  inspect(origin);
  run_passes(graph, {options.float_errors}, settings().skipped_passes, inspect);
  cpu::Plan plan(std::move(graph), symbols.hints(), *settings().kernels, options);
  if (settings().dumps_passes)
    PySys_FormatStderr("== plan\n%s== conditions\n%s", plan.listing().c_str(), symbols.print_conditions().c_str());
  return plan;
}

}  // namespace legato::lower
