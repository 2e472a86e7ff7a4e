#include "driver/boundaries.h"

#include "runtime/settings.h"

namespace legato::driver {
namespace {

Ref capture_error(const Boundary& boundary) {
  return checked(PyObject_CallFunction(runtime::settings.capture_error, "sssi", boundary.reason.c_str(),
                                       boundary.hint.c_str(), boundary.file.c_str(), boundary.line));
}

// Ends the call: `finally` blocks run, but no handler can keep the error from the caller.
[[noreturn]] void forbid(CallState& call, const Boundary& boundary) {
  const Ref error = capture_error(boundary);
  call.mask.lift();
  restore_error(error);
  call.machine.interrupt();
  interp::Observer plain(call.machine);
  call.machine.run(plain);
  throw_error(error);
}

}  // namespace

std::shared_ptr<const Boundary> report(CallState& call, const record::Stop& stop) {
  return report(call, stop, runtime::locate(call.machine), runtime::stack_of(call.machine));
}

std::shared_ptr<const Boundary> report(CallState& call, const record::Stop& stop, const runtime::Line& place,
                                       std::vector<runtime::Line> stack) {
  auto boundary = call.cache.intern({stop.reason, stop.hint, place.file, place.line, std::move(stack)});
  if (stop.kind == record::Stop::Kind::kLimit) call.cache.limit = boundary;
  call.target.note(boundary);
  if (call.cache.options.fullgraph || runtime::forbids_boundary(call.machine)) forbid(call, *boundary);
  return boundary;
}

void report_limit(CallState& call, const record::Stop& stop) {
  if (!call.cache.limit) {
    report(call, stop);
    return;
  }
  call.target.note(call.cache.limit);
  if (call.cache.options.fullgraph) forbid(call, *call.cache.limit);
}

void reject(CallState& call, const bytecode::Code& code) {
  const std::string why = code.is_generator ? "it is a generator function" : code.rejection;
  const auto boundary = call.cache.intern({text_of(code.object->co_qualname) + "() runs in CPython: " + why,
                                           "compile the functions that it calls", text_of(code.object->co_filename),
                                           code.object->co_firstlineno});
  call.target.note(boundary);
  if (call.cache.options.fullgraph) throw_error(capture_error(*boundary));
}

void cross(CallState& call, const Boundary* boundary, interp::Observer& observer) {
  const profiler::Span span(profiler::Activity::kBoundary, &call.target.tally, [&] {
    return boundary != nullptr ? boundary->file + ":" + std::to_string(boundary->line) + ": " + boundary->reason
                               : "an instruction between segments";
  });
  call.mask.lift();
  const int64_t began = boundary != nullptr && runtime::is_sampled(++boundary->crossings) ? profiler::now() : 0;
  call.as_work([&] { call.machine.step(observer); });
  if (began != 0) boundary->timing.add(profiler::seconds_since(began));
  call.segment_path.crossed(call.machine);
}

}  // namespace legato::driver
