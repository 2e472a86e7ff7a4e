#include "driver/units.h"

#include <algorithm>

#include "base/helpers.h"
#include "base/scope.h"
#include "compat/interception.h"
#include "driver/boundaries.h"
#include "driver/marked_calls.h"
#include "driver/sight.h"

namespace legato::driver {

// It lies on the heap, since a coroutine library may swap C stacks under a host.
struct Host::State {
  SegmentCache* cache = nullptr;  // null if nothing is a unit
  Target* target = nullptr;
  SegmentCache* root = nullptr;    // the target's own program
  PyObject* module = nullptr;      // the unit that is running, whose `__call__` is no new call of it
  region::Rooms* rooms = nullptr;  // the caller's, until CPython runs any of it
  Deeds deeds;
  StackPlace start = StackPlace::here();
};

namespace {

thread_local std::shared_ptr<Host::State> current;
vectorcallfunc call_function = nullptr;  // CPython's own

bool are_alike(const runtime::Options& one, const runtime::Options& other) {
  const runtime::BackendChoice& mine = one.backend;
  const runtime::BackendChoice& theirs = other.backend;
  return one.dynamic == other.dynamic && one.scope == other.scope && mine.native == theirs.native &&
         mine.compiler.get() == theirs.compiler.get() && mine.selection.fewest_ops == theirs.selection.fewest_ops &&
         mine.selection.excluded.get() == theirs.selection.excluded.get();
}

// Its callers own a unit's program. An address that is used again only costs a missed guard.
std::shared_ptr<SegmentCache> program_for(const void* type, const runtime::Options& options) {
  // Reports list a unit's segments after its caller's, and tell segments apart by number.
  constexpr uint64_t kNumbersOfAProgram = 10'000;
  static auto& all = *new std::unordered_multimap<const void*, std::weak_ptr<SegmentCache>>;
  static uint64_t made = 0;
  for (auto [at, end] = all.equal_range(type); at != end; ++at) {
    if (auto program = at->second.lock(); program && are_alike(program->options, options)) return program;
  }
  std::erase_if(all, [](const auto& entry) { return entry.second.expired(); });
  made = all.empty() ? 1 : made + 1;
  auto program = std::make_shared<SegmentCache>(options);
  program->recorded = made * kNumbersOfAProgram;
  program->marks.modules.is_root = true;
  all.emplace(type, program);
  return program;
}

Ref run_unit(Host::State& host, PyObject* function, Args args, PyObject* keywords) {
  const std::shared_ptr<SegmentCache> program = program_for(Py_TYPE(args[0]), host.root->options);
  std::vector<std::shared_ptr<SegmentCache>>& units = host.root->units;
  if (std::ranges::count(units, program) == 0) units.push_back(program);
  const auto inside = std::make_shared<Host::State>(Host::State{nullptr, host.target, host.root, args[0]});
  std::shared_ptr<Host::State> outer = std::exchange(current, inside);
  const AtExit leave([&] {
    inside->target = nullptr;
    current = std::move(outer);
  });
  const size_t misses = program->misses.size();
  Deeds deeds;
  Ref result = run_program(*program, *host.target, function, args, keywords, deeds, host.rooms);
  host.deeds = {host.deeds.has_replayed || deeds.has_replayed, host.deeds.has_recorded || deeds.has_recorded};
  for (size_t i = misses; i < program->misses.size(); ++i) host.root->misses.push_back(program->misses[i]);
  return result ? result : call(function, args, keywords);
}

PyObject* call_watched(PyObject* function, PyObject* const* given, size_t flagged_count, PyObject* keywords) {
  const size_t positional = PyVectorcall_NARGS(flagged_count);
  Host::State* const host = current.get();
  const auto call_plainly = [&] {
    if (host != nullptr && host->rooms != nullptr) std::exchange(host->rooms, nullptr)->settle_all();
    return call_function(function, given, flagged_count, keywords);
  };
  if (host == nullptr || host->cache == nullptr || positional == 0 || given[0] == host->module ||
      !host->cache->marks.modules.large_types.contains(Py_TYPE(given[0]))) {
    return call_plainly();
  }
  return for_python([&] {
    const Args args(given, positional + (keywords != nullptr ? PyTuple_GET_SIZE(keywords) : 0));
    const std::shared_ptr<Host::State> held = current;
    if (may_be_unit(args) && !is_in_marked_call(held->start)) return run_unit(*held, function, args, keywords);
    return checked(call_plainly());
  });
}

// Whether the frames only pass values on, until the last of them has returned.
bool only_returns(const interp::Machine& machine) {
  using bytecode::Op;
  const auto only_moves = [](const bytecode::Instruction& one) {
    return one.op == Op::kPop || one.op == Op::kLoad || one.op == Op::kLoadRaw || one.op == Op::kStore ||
           one.op == Op::kSwap || one.op == Op::kConstant ||
           (one.op == Op::kInvoke && one.object == LEGATO_HELPER("tuple_of"));
  };
  return std::ranges::all_of(machine.stack(), [&](const interp::Activation& at) {
    const std::vector<bytecode::Instruction>& all = at.frame->code->instructions;
    int32_t next = at.frame->state.next + (at.frame == &machine.top() ? 0 : 1);
    while (only_moves(all[next]) || (all[next].op == Op::kJump && all[next].number > next))
      next = all[next].op == Op::kJump ? all[next].number : next + 1;
    return all[next].op == Op::kReturn;
  });
}

}  // namespace

Host::Host(SegmentCache& cache, Target& target, region::Rooms* rooms)
    : state_(std::make_shared<State>()), outer_(current) {
  const bool is_in_unit = outer_ && outer_->module != nullptr && outer_->target == &target;
  *state_ = {cache.limit ? nullptr : &cache, &target, is_in_unit ? outer_->root : &cache,
             is_in_unit ? outer_->module : nullptr, rooms};
  current = state_;
}

Host::~Host() {
  state_->cache = nullptr;
  state_->target = nullptr;
  state_->rooms = nullptr;
  current = std::move(outer_);
}

Deeds Host::deeds() const { return state_->deeds; }

void watch_calls_of(PyObject* method) {
  if (call_function == nullptr) call_function = PyVectorcall_Function(LEGATO_HELPER("call_any"));
  compat::route_calls(method, call_watched);
}

void run_apart(CallState& call, PyObject* unit_method) {
  PyObject* const method = unit_method != nullptr ? referent(unit_method) : nullptr;
  const bool goes_straight_to_unit = method != nullptr && PyVectorcall_Function(method) == call_watched;
  if (!goes_straight_to_unit) call.rooms.settle_all();
  interp::Observer plain(call.machine);
  const uint64_t replayed = call.replayed;
  const int64_t began = call.ledger ? profiler::now() : 0;
  with_units(call, [&] { cross(call, nullptr, plain); }, goes_straight_to_unit ? &call.rooms : nullptr);
  // Inlined, the unit would have counted in its caller's favour. The rest of a frame is not judged more harshly for it.
  if (began != 0 && call.replayed != replayed) call.ledger->add_saving(profiler::now() - began);
  if (!call.rooms.is_empty()) settle_what_others_can_reach(call);
  while (call.machine.depth() > 0 && only_returns(call.machine)) call.machine.step(plain);
}

}  // namespace legato::driver
