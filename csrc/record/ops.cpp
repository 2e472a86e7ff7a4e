// Calls into a framework: ops, reads of metadata and state, and writes to state.
#include <algorithm>

#include "adapter/arrays.h"
#include "adapter/memory.h"
#include "record/assertions.h"
#include "record/emulators.h"

namespace legato::record {
namespace {

using adapter::Role;
using adapter::Sort;

constexpr int kDeepest = 24;

struct Operands {
  bool takes_objects = false;
  PyObject* refused = nullptr;
  bool known = true;     // no tensor among them holds the user's data
  bool at_entry = true;  // each has a source or is a constant
  std::vector<Origin*> tensors;
  const adapter::Adapter* adapter = nullptr;
};

bool survey(Recorder& recorder, PyObject* value, Operands& operands, int depth) {
  if (has_parts(value) && depth < kDeepest) {
    if (PyList_Check(value)) recorder.heap.expand(value);
    return std::ranges::all_of(parts_of(value),
                               [&](PyObject* part) { return survey(recorder, part, operands, depth + 1); });
  }
  const adapter::TypeInfo info = adapter::type_info(Py_TYPE(value));
  Origin* origin = recorder.origins.find(value);
  if (origin != nullptr && origin->is_nowhere()) recorder.adopter.pin(*origin);
  if (origin != nullptr && !origin->pinned && !origin->place.at_entry()) operands.at_entry = false;
  if (is_atom(value) || (recorder.origins.is_fixed(value) && !PyFunction_Check(value))) return true;
  if (origin == nullptr || info.sort == Sort::kOther) {
    if (recorder.origins.wrapped_token(value) != nullptr) recorder.adopter.pin(value);
    // A member of an IntEnum, say, is as good as its number.
    if (PyLong_Check(value) || PyUnicode_Check(value) || (operands.takes_objects && origin != nullptr)) return true;
    operands.refused = value;
    return false;
  }
  if (info.sort == Sort::kHandle) return true;
  operands.tensors.push_back(origin);
  operands.known = operands.known && origin->known;
  if (operands.adapter == nullptr) operands.adapter = info.adapter;
  return true;
}

Operands survey(Recorder& recorder, Args args, bool takes_objects = false) {
  Operands operands{takes_objects};
  for (PyObject* arg : args) {
    if (!survey(recorder, arg, operands, 0)) break;
  }
  return operands;
}

bool guard_usual(Recorder& recorder, const adapter::EntryGuard& guard) {
  const Args args = items_of(guard.arguments.get());
  if (call(guard.read.get(), args).get() != guard.expected.get()) return false;
  recorder.guards.test(recorder.sources.apply(guard.read.get(), args), guard::Test::kIs, guard.expected.get());
  return true;
}

// Guards that none of the framework's hooks or modes is active, which would let an op run the user's Python.
void guard_entry(Recorder& recorder, const adapter::Adapter* adapter) {
  std::vector<const void*>& guarded = recorder.framework.guarded_adapters;
  if (adapter == nullptr || std::ranges::count(guarded, adapter) > 0) return;
  const bool state_is_the_entrys = recorder.framework.state_writes == 0 && recorder.journal == nullptr;
  for (const adapter::EntryGuard& guard : adapter->entry_guards) {
    if (!guard.usual.empty() && state_is_the_entrys && guard_usual(recorder, guard.usual.front())) continue;
    const Args args = items_of(guard.arguments.get());
    const Ref value = recorder.adopter.adopt_call(guard.read.get(), args, Adopt::kConstant);
    if (!same_value(guard.expected.get(), value.get())) throw Stop{.reason = guard.what};
  }
  guarded.push_back(adapter);
}

// What a statement can give: tensors, handles and None, and plain data if `data`, alone or in lists and tuples.
bool is_result(PyObject* value, bool data, int depth = 0) {
  if (value == Py_None || value == Py_NotImplemented) return true;
  if (is_atom(value) || PyType_Check(value) || (depth > 0 && is_set_of_names(value))) return data;
  if (PyTuple_Check(value) || PyList_Check(value)) {
    return depth < kDeepest &&
           std::ranges::all_of(items_of(value), [&](PyObject* item) { return is_result(item, data, depth + 1); });
  }
  const Sort sort = adapter::type_info(Py_TYPE(value)).sort;
  return sort != Sort::kOther && sort != Sort::kFixed;
}

// Which operands of an operator no variable holds, in the form of `Location::temporary`.
int temporaries_of(Recorder& recorder, const Call& call) {
  const bool is_operator = call.size() <= 2 && call.args.data() + call.size() == recorder.machine().top().end();
  int temporaries = 0;
  for (size_t i = 0; is_operator && i < call.size(); ++i) {
    const Origin* origin = recorder.origins.find(call[i]);
    if (Py_REFCNT(call[i]) == 1 && origin != nullptr && !origin->place.at_entry() &&
        adapter::arrays.is_worth_reusing(call.args, i))
      temporaries |= 1 << i;
  }
  return temporaries != 0 ? temporaries : -1;
}

PyObject* invoke_op(Recorder& recorder, const Call& call, Args args) {
  Ref result;
  const int temporaries = temporaries_of(recorder, call);
  if (temporaries > 0 && adapter::arrays.compute_like_temporary(call.callee, args, temporaries, result))
    return result.release();
  return invoke(call.callee, args, call.keywords);
}

// Makes the call, unless a replay has made it already.
Ref answer(Recorder& recorder, const Call& call, bool is_leaf = false) {
  Journal* journal = recorder.journal;
  if (recorder.reads.is_catching_up() && journal->answers[journal->next].is_due) {
    ++journal->next;
    // The replay was left here. The next recording reads what has changed, and runs handlers where eager could.
    throw Stop{.kind = Stop::Kind::kSpoiled, .allows_switch = false};
  }
  if (!recorder.reads.is_catching_up()) {
    if (is_leaf) recorder.mask.lift();
    SmallVector<PyObject*, 8> args;
    for (PyObject* arg : call.args) args.push_back(recorder.origins.original(arg));
    interp::Frame* frame = recorder.statements.blamed_frame();
    compat::FrameView view{};
    if (frame != nullptr) view = {frame->function(), frame->code->object, frame->instruction().offset};
    const compat::ProxyFrames proxy({&view, frame != nullptr ? 1U : 0U}, nullptr);
    if (PyObject* result = recorder.untimed([&] { return invoke_op(recorder, call, args); })) return Ref::steal(result);
    throw Stop{Stop::Kind::kRaised, name_of(call.callee) + "() raised an exception", "", take_error()};
  }
  Journal::Answer& given = journal->answers[journal->next];
  if (given.callee != call.callee) throw Stop{.reason = "the program took another path"};
  ++journal->next;
  if (given.raised)
    throw Stop{Stop::Kind::kRaised, name_of(call.callee) + "() raised an exception", "", std::move(given.value)};
  if (given.given_back >= 0) return Ref::borrow(call[given.given_back]);
  recorder.adopter.journal_tensors.assign(given.tensors.rbegin(), given.tensors.rend());
  return std::move(given.value);
}

bool calls_method(const Call& call, PyObject* name) {
  return call.size() == 1 && _PyType_Lookup(Py_TYPE(call[0]), name) == call.callee;
}

[[noreturn]] void stop_at_value(const Call& call, Ref outcome = {}) {
  const std::string name = name_of(call.callee);
  const bool reads_only = !outcome;
  if (calls_method(call, LEGATO_NAME("__bool__"))) {
    throw Stop{
        .reason = "a branch depends on a tensor's value",
        .hint = "mark the function with legato.capture_control_flow, or compute both sides and choose with where()",
        .sees_only_operands = true};
  }
  throw Stop{.reason = name + "() reads a tensor's value",
             .hint = "keep the value in a tensor, or read it after the compiled call",
             .outcome = std::move(outcome),
             .sees_only_operands = reads_only};
}

bool has_out_argument(const Call& call) {
  for (size_t i = call.positional(); i < call.size(); ++i) {
    PyObject* name = PyTuple_GET_ITEM(call.keywords, i - call.positional());
    if (call[i] != Py_None && PyUnicode_CompareWithASCIIString(name, "out") == 0) return true;
  }
  return false;
}

bool has_list(PyObject* value) {
  return PyList_Check(value) || (PyTuple_Check(value) && std::ranges::any_of(items_of(value), has_list));
}

// A replay gives each op a list of its own, and takes a list that it gets for a new one. An array of objects breaks
// that.
bool shares_a_list(const Call& call, const Operands& operands, PyObject* result) {
  if (!has_list(result) && std::ranges::none_of(call.args, has_list)) return false;

  const auto holds_objects = [](PyObject* value) {
    PyObject* ask =
        adapter::is_tensor(value) ? adapter::type_info(Py_TYPE(value)).adapter->holds_objects.get() : nullptr;
    return ask != nullptr && legato::call(ask, {value}).get() == Py_True;
  };
  return holds_objects(result) || std::ranges::any_of(operands.tensors, holds_objects, &Origin::object);
}

Query new_query(Recorder& recorder, const Call& call) {
  return {call.callee, static_cast<uint32_t>(recorder.recording.graph.body.statements.size())};
}

// Adds the call as a statement, and adopts its result.
Ref add_statement(Recorder& recorder, const Call& call, graph::Kind kind, const Ref& result, Adopt how, bool known,
                  bool writes, bool is_final = false) {
  std::vector<Query>& journal = recorder.recording.journal;
  recorder.statements.sweep(false);
  const bool has_result = result.get() != Py_None || kind == graph::Kind::kRead;
  const ValueId id = recorder.statements.emit_call(kind, call.callee, call.args, call.keywords, has_result);
  recorder.recording.graph.body.statements.back().writes = writes;
  recorder.recording.graph.body.statements.back().is_final = is_final || kind == graph::Kind::kState;
  if (kind == graph::Kind::kOp && !writes)
    recorder.recording.locations.back().temporary = temporaries_of(recorder, call);
  Query query = new_query(recorder, call);
  --query.statements_before;
  query.value = id;
  if (const auto given = std::ranges::find(call.args, result.get()); given != call.args.end() && PyList_Check(*given)) {
    query.given_back = static_cast<int>(given - call.args.begin());
    recorder.recording.graph.value(id).same_as =
        recorder.recording.graph.body.statements.back().operands[query.given_back];
    recorder.statements.release(id);
    journal.push_back(std::move(query));
    return result;
  }
  Ref adopted = has_result ? recorder.adopter.adopt_result(id, result.get(),
                                                           mix(recorder.machine().site(), journal.size()), how, known)
                           : result;
  if (recorder.origins.is_constant(adopted.get(), false)) {
    query.constant = recorder.origins.fresh_copy(adopted.get());
    if (has_result && recorder.recording.graph.value(id).released_by == graph::kNoStatement)
      recorder.statements.release(id);
  }
  journal.push_back(std::move(query));
  return adopted;
}

// Scalars, such as NumPy's, are the only tensors that take no weak references.
bool has_only_scalars(const Operands& operands) {
  const auto is_scalar = [](const Origin* tensor) { return Py_TYPE(tensor->object)->tp_weaklistoffset == 0; };
  return !operands.tensors.empty() && std::ranges::all_of(operands.tensors, is_scalar);
}

// Whether the call does more than give its result. A dynamic number may switch it on in a later call.
bool leaves_a_trace(Recorder& recorder, const Call& call, Role role) {
  const std::optional<bool> is_on = adapter::is_switched_on(call.callee, call.args, call.keywords);
  if (!is_on) return (role != Role::kOp && role != Role::kMeasure) || has_out_argument(call);
  return *is_on ||
         std::ranges::any_of(call.args, [&](PyObject* arg) { return recorder.origins.token(arg) != nullptr; });
}

Ref follow_op(Recorder& recorder, const Call& call, Role role, const Operands& operands) {
  if (role == Role::kLeaf) {
    const auto is_set = [](const auto& variable) { return !variable.second.empty(); };
    recorder.ordering.before_leaf(recorder.heap.has_written() || std::ranges::any_of(recorder.context_sets, is_set));
  }
  // In eager, `total += loss` on NumPy's scalars is as atomic as on Python's numbers.
  const bool is_operator = recorder.machine().top().instruction().op != bytecode::Op::kCall;
  const bool is_final = leaves_a_trace(recorder, call, role);
  const adapter::Adapter* owner = operands.adapter != nullptr ? operands.adapter : adapter::owner_of(call.callee);
  recorder.before_op(role != Role::kOp || !is_operator || !has_only_scalars(operands),
                     !is_final && owner != nullptr && !owner->ops_warn);
  Ref result = answer(recorder, call, role == Role::kLeaf);
  recorder.dying.note_result(result.get());
  if (role == Role::kStateWrite || role == Role::kLeaf) recorder.guards.stop_verifying();
  // `tensor == None` is False by the types alone.
  const bool by_type =
      PyBool_Check(result.get()) && call.size() == 2 && (call[1] == Py_None || PyUnicode_Check(call[1]));
  if (!is_result(result.get(), operands.known || by_type || role == Role::kStateWrite || role == Role::kLeaf))
    stop_at_value(call, result);
  if (shares_a_list(call, operands, result.get()))
    throw Stop{.reason = name_of(call.callee) + "() may share a list with an array of objects", .outcome = result};
  if (role == Role::kStateWrite) {
    if (PyList_Check(result.get())) {
      throw Stop{.reason = name_of(call.callee) + "() gives a list that later ops may change", .outcome = result};
    }
    ++recorder.framework.state_writes;
    recorder.framework.guarded_adapters.clear();
    return add_statement(recorder, call, graph::Kind::kState, result, Adopt::kFresh, false, false);
  }
  // A NumPy function's `out` may come by position.
  const bool writes =
      role == Role::kWrite || role == Role::kLeaf || has_out_argument(call) ||
      (call.size() > 1 && result.get() != Py_None && std::ranges::count(call.args.subspan(1), result.get()) > 0);
  const bool known = role == Role::kMeasure || (role != Role::kRandom && role != Role::kLeaf && operands.known);
  if (writes) ++recorder.framework.tensor_writes;
  if (writes && !known) {
    for (Origin* tensor : operands.tensors) tensor->known = false;
  }
  recorder.recording.has_tensor_work = true;
  ++recorder.framework.ops;
  return add_statement(recorder, call, graph::Kind::kOp, result, Adopt::kFresh, known, writes || role == Role::kRandom,
                       is_final || writes);
}

// Nothing that it depends on has changed since the entry, so a guard can make the read.
Ref read_at_entry(Recorder& recorder, const Call& call, const Ref& result, Adopt how) {
  const Source source = recorder.sources.apply(call.callee, call.args, call.keywords);
  Ref adopted = recorder.adopter.adopt(source, result.get(), how);
  Query query = new_query(recorder, call);
  if (recorder.origins.is_constant(adopted.get(), false)) {
    query.constant = recorder.origins.fresh_copy(adopted.get());
  } else {
    query.value = recorder.statements.input(source);
  }
  recorder.recording.journal.push_back(std::move(query));
  return adopted;
}

Ref follow_read(Recorder& recorder, const Call& call, Role role, const Operands& operands) {
  Recorder::FrameworkState& state = recorder.framework;
  const uint32_t writes = role == Role::kStateRead ? state.state_writes : state.tensor_writes;
  const Adopt how = role == Role::kSizes ? Adopt::kSizes : role == Role::kCounter ? Adopt::kDerived : Adopt::kFresh;
  const bool reads_data = (role == Role::kValueRead || role == Role::kCounter) && !has_only_scalars(operands);
  if (reads_data || (PyFunction_Check(call.callee) && !(operands.at_entry && writes == 0)))
    recorder.before_op(true, true);
  const Ref result = answer(recorder, call);
  // A read of data may give a new array, which a guard must not share with a later read.
  const bool gives_tensor = role == Role::kValueRead && adapter::is_tensor(result.get());
  if (operands.at_entry && writes == 0 && !gives_tensor) return read_at_entry(recorder, call, result, how);
  if (!is_result(result.get(), true)) {
    throw Stop{.reason = name_of(call.callee) + "() gives " + brief(result.get()) + ", which cannot be checked",
               .outcome = result};
  }
  std::vector<uint64_t> key{reinterpret_cast<uintptr_t>(call.callee), reinterpret_cast<uintptr_t>(call.keywords),
                            writes};
  bool repeatable = role != Role::kValueRead && role != Role::kCounter;
  for (PyObject* arg : call.args) {
    repeatable = repeatable && !has_parts(arg);
    if (repeatable) key.push_back(static_cast<uint32_t>(recorder.statements.operand(arg)));
  }
  std::vector<Query>& journal = recorder.recording.journal;
  if (const auto earlier = state.reads.find(key); repeatable && earlier != state.reads.end()) {
    journal.push_back(earlier->second.second);
    journal.back().statements_before = new_query(recorder, call).statements_before;
    return recorder.origins.fresh_copy(earlier->second.first.get());
  }
  Ref adopted = add_statement(recorder, call, graph::Kind::kRead, result, how, true, false);
  if (repeatable && !adapter::is_tensor(adopted.get()))
    state.reads.emplace(std::move(key), std::pair(recorder.origins.fresh_copy(adopted.get()), journal.back()));
  return adopted;
}

// What a branch or a `range` makes of a tensor under `capture_control_flow`: `bool` or `index`. Else null.
PyObject* captured_read(Recorder& recorder, const Call& call, const Operands& operands) {
  // A known tensor needs no fork. But an outside scalar is only assumed to be known, and may well be data.
  if (call.size() != 1 || (operands.known && Py_TYPE(call[0])->tp_weaklistoffset != 0)) return nullptr;
  PyObject* read = calls_method(call, LEGATO_NAME("__bool__")) ? LEGATO_HELPER("bool") : nullptr;
  if (calls_method(call, LEGATO_NAME("item")) && adapter::describe(call[0]).dtype == tensor::DType::kBool)
    read = LEGATO_HELPER("bool");
  if (calls_method(call, LEGATO_NAME("__index__")) || call.callee == LEGATO_HELPER("index"))
    read = LEGATO_HELPER("index");
  return read != nullptr && recorder.unwatched([&] { return recorder.forks.is_captured(); }) ? read : nullptr;
}

// The read is the segment's last statement, and the next position's guards tell its outcomes apart.
Ref follow_fork(Recorder& recorder, const Call& call, PyObject* read) {
  recorder.before_op(true);
  const Ref result = answer(recorder, call);
  Query query = new_query(recorder, call);
  query.value = recorder.statements.emit_call(graph::Kind::kRead, read, call.args, nullptr);
  recorder.recording.journal.push_back(query);
  recorder.recording.has_tensor_work = true;
  recorder.forks.fork();
  recorder.attentive = true;
  return recorder.adopter.adopt_unseen(query.value, result.get());
}

Ref follow_assertion(Recorder& recorder, const Call& call, Assertion assertion, const Operands& operands) {
  Ref expected = boolean(assertion.expected);
  SmallVector<PyObject*, 8> args;
  args.append({{expected.get(), assertion.read}});
  args.append(call.args);
  try {
    follow_op(recorder, {LEGATO_HELPER("require_truth"), args, call.keywords}, Role::kOp, operands);
  } catch (const Stop& stop) {
    if (stop.kind != Stop::Kind::kRaised) throw;
    // The read is made again, plainly.
    if (PyErr_GivenExceptionMatches(stop.outcome.get(), PyExc_Exception) == 0) throw;
    throw Stop{.kind = Stop::Kind::kSetUp, .reason = kOftenFails, .hint = kHintOnFailing, .only_raises = true};
  }
  return expected;
}

// The statement keeps a copy of each set as a constant.
Ref write_names(Recorder& recorder, const Call& call) {
  std::vector<Ref> copies;
  std::vector<PyObject*> args;
  for (PyObject* arg : call.args) {
    const bool is_copied = is_set_of_names(arg) && admit(recorder, arg, 'v');
    if (!is_copied && !are_operands(recorder, {&arg, 1})) stop_at_unknown(call);
    args.push_back(is_copied ? copies.emplace_back(checked(PySet_New(arg))).get() : arg);
  }
  return follow_op(recorder, {call.callee, args, call.keywords}, Role::kStateWrite, {});
}

}  // namespace

// A warning is a statement: it must come on each call, in its place among the ops, and it may raise.
Ref follow_warning(Recorder& recorder, const Call& call) {
  PyObject* parts[] = {call[0], Py_None, nullptr};
  for (size_t i = 1; i < call.size(); ++i) {
    PyObject* name = i < call.positional() ? nullptr : PyTuple_GET_ITEM(call.keywords, i - call.positional());
    const auto is = [&](const char* word) { return PyUnicode_CompareWithASCIIString(name, word) == 0; };
    if (name != nullptr && !is("category") && !is("stacklevel")) stop_at_unknown(call);
    parts[name == nullptr ? i : is("category") ? 1 : 2] = call[i];
  }
  const auto visible =
      std::ranges::count_if(recorder.machine().stack(), [](const auto& at) { return !at.frame->code->hidden; });
  if (!PyUnicode_CheckExact(parts[0]) || !are_operands(recorder, Args(parts).first(2)) || visible == 0 ||
      (parts[2] != nullptr && !PyLong_CheckExact(parts[2]))) {
    stop_at_unknown(call);
  }
  if (parts[2] != nullptr) recorder.adopter.pin(parts[2]);
  const Py_ssize_t level = parts[2] != nullptr ? std::max<Py_ssize_t>(PyNumber_AsSsize_t(parts[2], nullptr), 1) : 1;
  // A replay has one frame for it, below which lies the caller's.
  recorder.statements.frames_skipped = std::min(level, visible) - 1;
  const AtExit restore([&] { recorder.statements.frames_skipped = 0; });
  const Ref remaining = integer(level - static_cast<Py_ssize_t>(recorder.statements.frames_skipped));
  parts[2] = remaining.get();
  const Call plain{call.callee, parts};
  recorder.before_op(true);
  return add_statement(recorder, plain, graph::Kind::kOp, answer(recorder, plain), Adopt::kFresh, false, false);
}

bool are_operands(Recorder& recorder, Args args) { return survey(recorder, args).refused == nullptr; }

Ref follow_framework(Recorder& recorder, const Call& call, Role role) {
  if (role == Role::kPure) return follow_pure(recorder, call);
  if (role == Role::kIdentity) return recorder.dispatch(LEGATO_HELPER("id"), call.args);
  if (role == Role::kSetUp) throw Stop{Stop::Kind::kSetUp, name_of(call.callee) + "() fills a cache"};
  if (role == Role::kScope) return follow_scope(recorder, call);
  if (role == Role::kOpaque) stop_at_unknown(call);
  if (role == Role::kRunsPython) stop_at_opaque(call.callee);
  if (role == Role::kStateWrite && std::ranges::any_of(call.args, is_set_of_names)) return write_names(recorder, call);
  // A Python function is only known by its identity.
  if (const Origin* origin = recorder.origins.find(call.callee);
      origin != nullptr && PyFunction_Check(call.callee) && adapter::owner_of(call.callee) != nullptr) {
    recorder.guards.test(origin->place.source, guard::Test::kIs, call.callee);
  }
  const Operands operands = survey(recorder, call.args, role == Role::kLeaf);
  if (operands.refused != nullptr) {
    if (recorder.framework.open_scopes == 0) guard_entry(recorder, adapter::owner_of(call.callee));
    if (std::optional<Ref> result = follow_override(recorder, call, role, operands.refused)) return std::move(*result);
    throw Stop{.reason = name_of(call.callee) + "() is given " + brief(operands.refused) +
                         ", which is neither a plain tensor nor plain data"};
  }
  PyObject* const forks_by = role == Role::kValueRead ? captured_read(recorder, call, operands) : nullptr;
  std::optional<Assertion> assertion;
  if (role == Role::kValueRead && !operands.known && forks_by == nullptr) {
    assertion = assertion_at(recorder.machine(), call);
    if (!assertion) stop_at_value(call);
  }
  if (role != Role::kStateRead && role != Role::kStateWrite) {
    guard_entry(recorder, operands.adapter);
    guard_entry(recorder, adapter::owner_of(call.callee));
  }
  if (forks_by != nullptr) return follow_fork(recorder, call, forks_by);
  if (assertion) return follow_assertion(recorder, call, *assertion, operands);
  if (role == Role::kTypes) return call.make();
  const bool reads = role == Role::kMetadata || role == Role::kSizes || role == Role::kStateRead ||
                     role == Role::kValueRead || role == Role::kCounter;
  return reads ? follow_read(recorder, call, role, operands) : follow_op(recorder, call, role, operands);
}

}  // namespace legato::record
