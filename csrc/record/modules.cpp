#include "record/modules.h"

#include <algorithm>

#include "base/hash.h"

namespace legato::record {
namespace {

// Entering a unit costs about as much as a few ops do, and no kernel can fuse across it.
constexpr uint32_t kOpsOfALargeModule = 48;
// A loop that has made fewer in one module stays unrolled.
constexpr uint32_t kOpsOfALongLoop = 500;
// A few needless recordings are cheaper than a cut on every call, since most values turn dynamic only once.
constexpr uint32_t kMostWaste = 3;

}  // namespace

void ModuleCalls::begin(Occasion occasion) {
  occasion_ = std::move(occasion);
  for (size_t depth = 1; depth < machine_.depth() && !all_.interrupted.empty(); ++depth) {
    const auto call = all_.interrupted.find(machine_.site(depth - 1));
    if (call == all_.interrupted.end()) continue;
    Modules::Module& module = all_.by_address[call->second];
    if (module.is_large && is_needless_miss(call->second)) charge(call->second, module, 1);
    open(call->second, depth, 0, module.type, nullptr);
    began_outside = false;
  }
}

// Within one model, a miss in one part is expected to change the others too, as a new size does.
bool ModuleCalls::is_needless_miss(const void* module) const {
  return occasion_.is_miss && open_.empty() && !all_.is_root && std::ranges::count(occasion_.culprits, module) == 0;
}

// The call lies in a loop of a caller that is in pieces already. A later turn will come to it by another way.
bool ModuleCalls::is_bound_to_recur() const {
  const auto is_in_loop = [](const interp::Activation& at) {
    const int32_t next = at.frame->state.next;
    const auto leads_past = [&](const bytecode::Instruction& one) { return one.loop_end >= next; };
    return !at.frame->code->hidden &&
           std::ranges::any_of(std::span(at.frame->code->instructions).first(next), leads_past);
  };
  return occasion_.may_recur && !is_at_entry_ && open_.empty() && !all_.is_root &&
         std::ranges::any_of(machine_.stack(), is_in_loop);
}

void ModuleCalls::charge(const void* address, Modules::Module& module, uint32_t waste) {
  if (!occasion_.may_recur || module.is_unit) return;
  module.waste += waste;
  if (module.waste < kMostWaste) return;
  module.is_unit = all_.has_units = true;
  new_units.push_back(address);
}

bool ModuleCalls::enter(PyObject* module, PyObject* method, uint32_t ops, const std::function<bool()>& may_stop,
                        const std::function<bool()>& has_many_layers) {
  // Its size shows before its first call, which then need not be recorded twice.
  if (!all_.by_address.contains(module) && is_bound_to_recur() && has_many_layers() && may_stop()) {
    all_.by_address[module] = {.type = Py_TYPE(module), .is_large = true, .is_unit = true};
    all_.large_types.insert(Py_TYPE(module));
    all_.has_units = true;
    methods.push_back(Ref::borrow(method));
    return true;
  }
  if (const auto found = all_.by_address.find(module); found != all_.by_address.end()) {
    Modules::Module& known = found->second;
    if (known.type != Py_TYPE(module)) known = {Py_TYPE(module)};
    const uint64_t site = machine_.site();
    const bool may_be_unit = known.is_large && may_stop();
    if (!may_be_unit) {
      // It is inlined like any function.
    } else if (const auto earlier = ops_by_call_.find(mix(site, module)); earlier != ops_by_call_.end()) {
      if (earlier->second >= kOpsOfALongLoop) charge(module, known, kMostWaste);
    } else if (const auto start = known.starts.find(site); start != known.starts.end() && start->second != start_) {
      // Several ways lead to this call, as to the first turn of a loop and to the later ones.
      charge(module, known, kMostWaste);
    } else if (is_needless_miss(module)) {
      charge(module, known, 1);
    }
    if (may_be_unit && known.is_unit) return true;
  }
  open(module, machine_.depth(), ops, Py_TYPE(module), method);
  return false;
}

void ModuleCalls::open(const void* module, size_t depth, uint32_t ops, const void* type, PyObject* method) {
  std::vector<ModuleCall>& calls = recording_.module_calls;
  open_.push_back({calls.size(), depth, machine_.site(depth - 1), ops, ops_inside, type, Ref::borrow(method)});
  calls.push_back({module, {recording_.steps.size()}, {recording_.graph.body.statements.size()}});
}

void ModuleCalls::close(uint32_t ops, bool is_running) {
  Open call = std::move(open_.back());
  open_.pop_back();
  std::vector<ModuleCall>& calls = recording_.module_calls;
  ModuleCall& extent = calls[call.call];
  const uint32_t made = ops - call.first_op;
  const bool is_whole = call.method && !is_running;
  if (is_whole && made < kOpsOfALargeModule) return calls.resize(call.call);
  extent.steps.last = recording_.steps.size();
  extent.statements.last = recording_.graph.body.statements.size();
  Modules::Module& module = all_.by_address[extent.module];
  if (module.type != call.type) module = {call.type};
  if (is_running) all_.interrupted[call.site] = extent.module;
  // A call with boundaries in it is measured piece by piece.
  module.ops = call.method ? made : module.ops + made;
  module.is_large = module.is_large || module.ops >= kOpsOfALargeModule;
  if (module.is_large) {
    all_.large_types.insert(module.type);
    ops_inside = call.ops_inside + made;
  }
  if (!call.method) return;
  if (occasion_.may_recur) module.starts[call.site] = start_;
  ops_by_call_[mix(call.site, extent.module)] += made;
  methods.push_back(std::move(call.method));
}

void ModuleCalls::finish(uint32_t ops) {
  settle(ops);
  while (!open_.empty()) close(ops, true);
}

}  // namespace legato::record
