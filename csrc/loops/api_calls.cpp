#include "loops/api_calls.h"

#include <algorithm>
#include <bit>

#include "adapter/registry.h"
#include "base/helpers.h"
#include "base/values.h"
#include "loops/library.h"
#include "loops/outside.h"
#include "loops/run.h"
#include "loops/sweeps.h"

namespace legato::loops {
namespace {

// A method of the array library's generators, or of the standard library's.
bool draws_numbers(const Call& call) {
  PyObject* const callee = call.callee->object;
  if (call.args.empty() || call.args[0]->kind != Kind::kOutside || callee == nullptr) return false;
  PyTypeObject* const type = Py_TYPE(call.args[0]->object);
  if (as_object(type) == LEGATO_HELPER("Random"))
    return Py_IS_TYPE(callee, &PyMethodDescr_Type) ||
           (PyFunction_Check(callee) && !is_inlined(callee) && name_of(callee).starts_with("Random."));
  const adapter::TypeInfo info = adapter::type_info(type);
  return info.sort == adapter::Sort::kHandle && info.adapter->loop_functions &&
         adapter::role_of(callee) == adapter::Role::kRandom;
}

// None of the user's code can run because of it.
bool is_plain(const Value* value) {
  if (value->kind == Kind::kConstant) {
    return is_atom(value->object) || value->object == Py_Ellipsis || PyType_Check(value->object) ||
           adapter::elements.arity_of(value->object) != 0;
  }
  if (value->kind == Kind::kTuple || value->kind == Kind::kDisplay || value->kind == Kind::kSlice)
    return std::ranges::all_of(value->parts, is_plain);
  return value->is_numeric() || value->kind == Kind::kRange;
}

bool is_pure(PyObject* callee) {
  return !name_in("math", callee).empty() || !name_in("cmath", callee).empty() ||
         checked_status(PySet_Contains(LEGATO_HELPER("PURE_ON_NUMBERS"), callee)) == 1;
}

// Some of the methods that write also change an array's flags or sizes.
bool is_librarys(const Call& call) {
  PyObject* const callee = call.callee->object;
  if (callee == LEGATO_HELPER("setitem")) return !call.args.empty() && call.args[0]->has_axes();
  if (!library::name_of(callee).empty()) return true;
  const adapter::Role role = adapter::role_of(callee);
  const bool is_method = PyObject_HasAttr(callee, LEGATO_NAME("__objclass__")) != 0;
  return (role == adapter::Role::kOp || role == adapter::Role::kRandom ||
          (role == adapter::Role::kWrite && !is_method)) &&
         adapter::owner_of(callee)->loop_functions;
}

// A boolean may bring a warning.
bool is_pythons_number(const Value* value) { return value->is_python && value->element != kBool; }

// Gives what the helper returns. `results` is the first slot of the result's leaves.
Reg call_helper(Emitter& emitter, codegen::Helper helper, CallSite site, Regs extra, int32_t& results) {
  codegen::Builder& code = emitter.code;
  const bool holds_result = site.result.kind > Kind::kNumber;
  Regs arguments = holds_result ? emitter.live_owners() : Regs();
  site.owners = arguments.size();
  const CallSite& stored = emitter.made.calls.emplace_back(std::move(site));
  arguments.insert(arguments.begin(), code.integer(std::bit_cast<Word>(&stored)));
  arguments.insert(arguments.end(), extra.begin(), extra.end());
  for (const Value* operand : stored.operands) {
    for_each_built(*operand, [&](const Value& part) {
      arguments.insert(arguments.end(), part.leaves.begin(), part.leaves.end());
    });
  }
  return code.call(helper, arguments, stored.result.word_count(), results);
}

Condition has_failed(Emitter& emitter, Reg status) { return equal(status, emitter.code.integer(0)); }

const Value* result_in(Emitter& emitter, const Pattern& pattern, int32_t slot) {
  const Value* const result = emitter.from_slots(pattern, slot, false);
  for_each_built(*result, [&](const Value& part) {
    if (part.has_owner()) emitter.allocated.push_back(part.owner());
  });
  return result;
}

// Its one word comes right after the object's header.
bool lies_in_its_object(const Pattern& pattern) {
  return pattern.kind == Kind::kNumber &&
         (pattern.element.kind == Element::kFloat || (!pattern.is_python && pattern.element.is_integer()));
}

// For a call that leaves no trace, not even a warning. It needs no snapshot and no frames.
const Value* call_quietly(Emitter& emitter, std::vector<const Value*> operands, const Pattern& pattern) {
  int32_t slot = 0;
  const Reg status =
      call_helper(emitter, Run::call_quietly, {.operands = std::move(operands), .result = pattern}, {}, slot);
  emitter.exit_if(has_failed(emitter, status), Why::kOtherResult);
  return result_in(emitter, pattern, slot);
}

}  // namespace

std::string_view name_in(const char* module, PyObject* callee) {
  PyObject* const owner = PyCFunction_Check(callee) ? PyCFunction_GET_SELF(callee) : nullptr;
  const PyModuleDef* const home = owner != nullptr && PyModule_Check(owner) ? PyModule_GetDef(owner) : nullptr;
  if (home == nullptr || std::string_view(home->m_name) != module) return {};
  return reinterpret_cast<PyCFunctionObject*>(callee)->m_ml->ml_name;
}

// The snapshot is taken just before the call, so that the machine can finish the instruction with its outcome.
const Value* call_through_api(Emitter& emitter, const Call& call, bool is_operator) {
  const bool is_constant = call.callee->kind == Kind::kConstant;
  const bool draws = draws_numbers(call);
  const bool is_pythons = is_constant && (is_operator || is_pure(call.callee->object));
  if (!(draws || is_pythons || (is_constant && is_librarys(call))) ||
      !std::ranges::all_of(Values(call.args).subspan(draws ? 1 : 0), is_plain)) {
    const bool has_name = is_constant || call.callee->kind == Kind::kOutside;
    throw Unsupported((has_name ? name_of(call.callee->object) + "()" : "a call") + " has no code for these operands");
  }
  const Pattern pattern =
      call.callee->is(LEGATO_HELPER("setitem")) ? Pattern{{Kind::kConstant}} : emitter.result_pattern();
  emitter.is_slow_turn = true;
  std::vector<const Value*> operands{call.callee};
  for (const Value* argument : call.args) operands.push_back(materialize(emitter, argument));
  if (is_pythons && call.keywords == nullptr && std::ranges::all_of(call.args, is_pythons_number))
    return call_quietly(emitter, std::move(operands), pattern);
  materialize_stack(emitter);
  emitter.take_snapshot();
  int32_t slot = 0;
  const Reg status =
      call_helper(emitter, Run::call, {operands, call.keywords, emitter.path.snapshot, pattern}, {}, slot);
  emitter.exit_if(has_failed(emitter, status), Why::kAfterCall);
  emitter.has_effect = true;
  emitter.made.is_straight = false;
  return result_in(emitter, pattern, slot);
}

const Value* kept(Emitter& emitter, const Value* value) {
  require(!value->is_iterator(), "an iterator is kept");
  if (value->kind != Kind::kDisplay) return materialize(emitter, value);
  std::vector<const Value*> operands{emitter.constant(LEGATO_HELPER("list_of"))};
  operands.insert(operands.end(), value->parts.begin(), value->parts.end());
  return call_quietly(emitter, std::move(operands),
                      {{.kind = Kind::kSequence, .is_writable = true}, {Pattern::kAny, Pattern::kAny}});
}

const Value* item_of_sequence(Emitter& emitter, const Value& sequence, Reg index) {
  const bool is_first = emitter.items_taken == 0;
  const std::vector<Pattern> patterns = emitter.item_patterns(sequence);
  const size_t choice = is_first ? emitter.path.alternative : 0;
  const Pattern pattern = choice < patterns.size() ? patterns[choice] : Pattern{};
  const auto retry_if = [&](const Condition& is_other) {
    Path& retry = emitter.retries.emplace_back(emitter.path);
    retry.block = emitter.code.branch(is_other);
    ++retry.alternative;
  };
  if (is_first && sequence.is_list() && lies_in_its_object(pattern)) {
    codegen::Builder& code = emitter.code;
    const auto field = [&](codegen::Type type, Reg object, Word offset) {
      return code.load(type, code.add(object, code.integer(offset)));
    };
    const Reg items = field({}, sequence.address(), offsetof(PyListObject, ob_item));
    const Reg item = code.load({}, code.add(items, code.multiply(index, code.integer(sizeof(PyObject*)))));
    retry_if(!equal(field({}, item, offsetof(PyObject, ob_type)),
                    code.integer(std::bit_cast<Word>(type_of_number(pattern)))));
    return emitter.number(pattern.element, pattern.is_python,
                          field({lane_of(pattern.element)}, item, sizeof(PyObject)));
  }
  int32_t slot = 0;
  const Reg status = call_helper(emitter, Run::get_item, {.result = pattern}, {sequence.address(), index}, slot);
  if (is_first && choice + 1 < patterns.size()) {
    retry_if(has_failed(emitter, status));
  } else {
    emitter.exit_if(has_failed(emitter, status), Why::kOtherItem);
  }
  if (pattern.kind == Kind::kNull) throw Emitter::Unprofiled{patterns.empty()};
  return result_in(emitter, pattern, slot);
}

void store_in_list(Emitter& emitter, const Value& list, Reg index, const Value* item) {
  CallSite site;
  if (item != nullptr) site.operands.push_back(kept(emitter, item));
  materialize_stack(emitter);
  emitter.check_flags();
  int32_t unused = 0;
  emitter.exit_if(
      has_failed(emitter, call_helper(emitter, Run::set_item, std::move(site), {list.address(), index}, unused)));
  emitter.has_effect = true;
}

}  // namespace legato::loops
