// What `legato.export` needs of a target's segments.
#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>

#include <algorithm>

#include "python/compiled.h"
#include "region/graph_view.h"

namespace nb = nanobind;

namespace legato::python {
namespace {

using guard::Load;
using guard::Source;
using guard::Step;
using guard::Test;

// The target's own frame, with the arguments that it has bound and no others.
Ref frame_of(const Compiled& compiled, const nb::tuple& bound) {
  const bytecode::Code& code = bytecode::code_of(PyFunction_GET_CODE(compiled.function));
  if (code.is_generator || !code.rejection.empty()) return {};
  std::vector<PyObject*> known(compiled.first != nullptr ? 1 : 0, compiled.first);
  for (const nb::handle argument : bound) known.push_back(argument.ptr());
  Ref frame = interp::new_frame(compiled.function, code);
  PyObject** locals = interp::as_frame(frame.get()).slots + bytecode::kFirstLocal;
  const size_t named = std::min<size_t>(known.size(), code.object->co_argcount);
  for (size_t i = 0; i < named; ++i) locals[i] = Py_NewRef(known[i]);
  if ((code.object->co_flags & CO_VARARGS) != 0) {
    locals[code.object->co_argcount + code.object->co_kwonlyargcount] =
        make_tuple(Args(known).subspan(named)).release();
  }
  return frame;
}

// Runs those of a segment's guards that need nothing but `frame`. What they cannot load, or reject, is null.
std::vector<Ref> load_from(PyObject* frame, const guard::Steps& steps) {
  guard::Loaded loaded({&frame, 1});
  std::vector<Ref> values(steps.size());
  const auto is_known = [&](Source source) { return source != guard::kNoSource && values[source]; };
  for (Source i = 0; i < steps.size(); ++i) {
    const Step& step = steps[i];
    const bool is_of_frame = is_known(step.from) && values[step.from].get() == frame;
    const bool needs_another = step.test == Test::kDistinct || (step.compares_registers() && !is_known(step.number));
    const bool can_load = step.load == Load::kRoot ? step.word == 0
                          : is_of_frame            ? step.word < interp::Frame::offset_of(Py_SIZE(frame))
                                                   : step.from == guard::kNoSource || is_known(step.from);
    if (needs_another || !can_load || !std::ranges::all_of(step.operands, is_known)) {
      loaded.push(nullptr);
      continue;
    }
    // The tests of a type make the loads after them safe. The frame's state and a tuple's length may well differ.
    if (loaded.run(std::span(steps).first(i + 1)) || loaded[i] == frame || step.test == Test::kLength) {
      values[i] = Ref::borrow(loaded[i]);
    } else if (step.load == Load::kAgain && step.from != guard::kNoSource) {
      values[step.from] = {};
    }
  }
  return values;
}

nb::object or_none(const Ref& object) { return object ? nb::borrow(object.get()) : nb::none(); }

// How a step computes its value from earlier ones: (callee's source, operands, keywords), (source, index) or
// (constant,).
nb::object formula_of(const Step& step) {
  if (step.load == Load::kConstant) return nb::make_tuple(nb::borrow(step.key.get()));
  if (step.load == Load::kItem) return nb::make_tuple(step.from, step.word);
  if (step.load != Load::kApply) return nb::none();
  nb::list operands;
  for (const Source operand : step.operands) operands.append(operand);
  return nb::make_tuple(step.from, operands, or_none(step.key));
}

nb::tuple fields_of(const runtime::Segment& segment, PyObject* frame, bool ran_last) {
  const std::vector<Ref> live =
      frame != nullptr ? load_from(frame, segment.steps) : std::vector<Ref>(segment.steps.size());
  nb::list inputs;
  for (size_t i = 0; i < segment.sources.size(); ++i) {
    const Source source = segment.sources[i];
    inputs.append(nb::make_tuple(source, guard::describe_source(segment.steps, source), or_none(segment.examples[i]),
                                 or_none(live[source]),
                                 ran_last ? reinterpret_cast<uintptr_t>(segment.addresses[i]) : 0));
  }
  nb::list formulas;
  for (const Step& step : segment.steps) formulas.append(formula_of(step));
  return nb::make_tuple(segment.notes.start.text(), nb::steal(region::to_python(segment.graph).release()), inputs,
                        formulas, nb::steal(region::to_python(segment.exit.returned).release()));
}

}  // namespace

void bind_export(nb::module_& module) {
  module.def(
      "graphs_of",
      [](const Compiled::State& history, nb::handle target, const nb::tuple& bound) {
        const auto* compiled =
            Py_IS_TYPE(target.ptr(), compiled_type()) ? reinterpret_cast<Compiled*>(target.ptr()) : nullptr;
        const Ref frame = compiled != nullptr ? frame_of(*compiled, bound) : Ref();
        const std::shared_ptr<runtime::SegmentCache> program = history.cache ? history.cache->segments : nullptr;
        nb::list graphs;
        if (!program) return graphs;
        for (const auto& segment : program->segments()) {
          const bool ran_last = compiled != nullptr && segment->last_caller == &compiled->state->target.tally;
          if (segment->has_tensor_work) graphs.append(fields_of(*segment, frame.get(), ran_last));
        }
        return graphs;
      },
      nb::arg("history"), nb::arg("compiled").none(), nb::arg("bound"));
}

}  // namespace legato::python
