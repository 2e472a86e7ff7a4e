#include "driver/call.h"

#include <algorithm>

#include "base/scope.h"
#include "driver/boundaries.h"
#include "driver/loop_seeker.h"
#include "driver/recording.h"
#include "driver/replayer.h"
#include "driver/sight.h"
#include "driver/units.h"
#include "driver/weigher.h"
#include "interp/handover.h"

namespace legato::driver {
namespace {

Target::Crossing& crossing_of(std::vector<Target::Crossing>& all, const std::shared_ptr<const Boundary>& boundary) {
  const auto known = std::ranges::find(all, boundary, &Target::Crossing::boundary);
  return known != all.end() ? *known : all.emplace_back(Target::Crossing{boundary, 0});
}

void check_framework(SegmentCache& cache, Args args) {
  std::vector<const graph::Graph*> graphs;
  const auto segments = cache.segments();
  for (const auto& segment : segments) {
    if (segment->has_tensor_work) graphs.push_back(&segment->graph);
  }
  cache.backend.check_framework(args, graphs);
}

bool is_forward(PyObject* function) {
  return PyUnicode_CompareWithASCIIString(reinterpret_cast<PyFunctionObject*>(function)->func_name, "forward") == 0;
}

// Takes the steps that `state.h` describes.
class Driver : NonCopyable {
 public:
  Driver(SegmentCache& cache, Target& target, Way way, Deeds& deeds, region::Rooms* rooms)
      : call_(cache, target, rooms), weigher_(call_, way), deeds_(deeds) {}
  ~Driver() { deeds_ = {call_.replayed > 0, call_.has_recorded}; }

  Ref call(PyObject* function, Args args, PyObject* keywords) {
    SegmentCache& cache = call_.cache;
    const bytecode::Code& code = bytecode::code_of(PyFunction_GET_CODE(function));
    if (code.is_generator || !code.rejection.empty()) {
      reject(call_, code);
      return {};
    }
    interp::Defaults defaults;
    Ref frame = interp::bind(function, code, args, keywords, defaults);
    if (!frame) return {};
    const NestedCall nested;
    if (!call_.rooms.is_empty()) note_private_arguments(call_, args);
    if (cache.recorded == 0) cache.marks.modules.is_root = is_forward(function);
    if (cache.backend.may_not_suit()) check_framework(cache, args);
    Ref result = run(std::move(frame));
    if (cache.backend.may_not_suit()) check_framework(cache, args);
    if (cache.backend.is_out_of_time() && !cache.limit) report_compile_time();
    if (result && call_.has_recorded && !cache.marks.forked_frames.empty()) {
      if (Ref again = interp::bind(function, code, args, keywords, defaults))
        stitcher_.stitch_for_next_call(std::move(again));
    }
    weigher_.finish(args, code);
    return result;
  }

 private:
  // Returns null, having run nothing, if CPython must make the whole call.
  Ref run(Ref frame) {
    interp::Machine& machine = call_.machine;
    machine.push(std::move(frame));
    for (bool at_entry = true; machine.depth() > 0; at_entry = false) {
      try {
        if (!at_entry && attend_to_others()) continue;
        if (advance()) continue;
        if (at_entry) return {};
        if (machine.depth() > 0) hand_over(machine.depth());
        continue;
      } catch (...) {
        if (machine.depth() == 0) throw;
        set_error_from_exception();
      }
      call_.rooms.settle_all();
      // An error of Legato's own, or a signal's, is raised where the program stands, so that its `finally` blocks run.
      call_.arrival = {.is_accidental = true};
      machine.interrupt();
    }
    call_.mask.lift();
    replayer_.do_deferred_work();
    interp::hand_over_generators(machine.result);
    return std::move(machine.result);
  }

  // Lets signal handlers and other threads run where eager could. A boundary may also have started a debugger, which
  // must see every line. In that case this runs one instruction plainly, and gives true.
  bool attend_to_others() {
    if (call_.arrival.allows_switch) {
      call_.mask.lift();
      replayer_.do_deferred_work();
      call_.as_work(poll);
    }
    if (!compat::is_traced()) return false;
    call_.rooms.settle_all();
    call_.mask.lift();
    interp::Observer plain(call_.machine);
    call_.machine.step(plain);
    return true;
  }

  // Takes one step. False if the position has no segment that passes, and may not be recorded.
  bool advance() {
    SegmentCache& cache = call_.cache;
    Position* position = cache.limit ? cache.find_position(call_.machine) : &cache.position_of(call_.machine);
    if (const size_t depth = weigher_.arrive(position)) {
      hand_over(depth);
      weigher_.after_hand_over();
      return true;
    }
    if (!std::exchange(call_.arrival.needs_segment, false) && run_loop()) return true;
    guard::Miss miss;
    if (!seeker_.is_on() && position != nullptr && replayer_.replay(*position, miss)) return true;
    call_.rooms.settle_all();
    return seeker_.is_on() ? seeker_.seek() : record_miss(call_, stitcher_, position, miss);
  }

  // False if no compiled loop starts here.
  bool run_loop() {
    if (call_.machine.top().instruction().loop_end == 0) return false;
    loops::Cache::Progress progress{.begin = [this] { call_.rooms.settle_all(); }};
    const AtExit count([&] {
      if (!progress.has_run) return;
      call_.cache.has_tensor_work = true;
      ++call_.replayed;
      call_.target.tally.add(&Counts::statements, progress.turns);
      call_.target.tally.add(&Counts::native_statements, progress.turns);
      if (call_.ledger) call_.ledger->add_turns(progress.turns);
    });
    const profiler::Span span(profiler::Activity::kKernel, &call_.target.tally,
                              [&] { return "the loop at " + runtime::locate(call_.machine).text(); });
    call_.as_work([&] { call_.cache.loops.run(call_.machine, call_.mask, progress); });
    if (!progress.has_run) return false;
    call_.arrival = {.allows_switch = false, .needs_segment = progress.is_stuck};
    return true;
  }

  // CPython runs the rest of the frame at this depth, counting from one, and of the frames above it.
  void hand_over(size_t depth) {
    call_.rooms.settle_all();
    call_.arrival = {.is_accidental = call_.arrival.is_accidental};
    call_.mask.lift();
    // These may take longer than in eager, where the prelude's functions are C and CPython runs the generators.
    const auto is_slower = [](const interp::Activation& at) {
      return at.frame->code->hidden || at.frame->code->is_generator;
    };
    if (call_.ledger && std::ranges::any_of(call_.machine.stack().subspan(depth - 1), is_slower))
      call_.ledger->doubt_work();
    call_.as_work([&] { with_units(call_, [&] { call_.machine.finish_in_cpython(depth - 1); }); });
  }

  void report_compile_time() {
    const auto segments = call_.cache.segments();
    report(call_, record::at_limit(limits.compile_seconds, "seconds of compiling"),
           segments.empty() ? runtime::Line{} : segments.back()->notes.start, {});
  }

  CallState call_;
  Weigher weigher_;
  Deeds& deeds_;
  LoopSeeker seeker_{call_};
  Stitcher stitcher_{call_};
  Replayer replayer_{call_, stitcher_};
};

}  // namespace

void Target::note(const std::shared_ptr<const Boundary>& boundary) {
  if (crossing_of(boundaries, boundary).count++ == 0) tally.add(&Counts::boundaries);
}

void Target::add(const Target& other) {
  runtime::for_each_count([&](const char* /*name*/, auto member) { tally.own.*member += other.tally.own.*member; });
  for (const Crossing& crossing : other.boundaries) crossing_of(boundaries, crossing.boundary).count += crossing.count;
  tally.own.boundaries = boundaries.size();
}

Ref run_program(SegmentCache& cache, Target& target, PyObject* function, Args args, PyObject* keywords, Deeds& deeds,
                region::Rooms* rooms) {
  const record::Modules& modules = cache.marks.modules;
  const Way way = modules.are_all_that_is_compiled ? Way::kCPython
                  : is_weighed(cache)              ? cache.payoff.next(args)
                                                   : Way::kCompiled;
  const bool is_traced = compat::is_traced();
  if (!is_traced && way != Way::kCPython && way != Way::kTimedCPython) {
    if (Ref result = Driver(cache, target, way, deeds, rooms).call(function, args, keywords)) return result;
  }
  if (rooms != nullptr) rooms->settle_all();
  if (is_traced) return {};
  const bool is_timed = way == Way::kTimedCPython;
  // A race is no reason to record a module anew, and a comparison with eager must run none.
  if (modules.large_types.empty() || (is_timed && (!modules.has_units || cache.payoff.is_compared())))
    return is_timed ? time_cpython(cache, function, args, keywords) : Ref();
  const Host host(cache, target);
  const AtExit note([&] { deeds = host.deeds(); });
  require_stack();
  return is_timed ? time_cpython(cache, function, args, keywords) : call(function, args, keywords);
}

Ref call_compiled(SegmentCache& cache, Target& target, PyObject* function, Args args, PyObject* keywords) {
  target.tally.add(&Counts::calls);
  Deeds deeds;
  const AtExit count([&] {
    if (!deeds.has_recorded) target.tally.add(deeds.has_replayed ? &Counts::replays : &Counts::fallbacks);
  });
  return run_program(cache, target, function, args, keywords, deeds);
}

}  // namespace legato::driver
