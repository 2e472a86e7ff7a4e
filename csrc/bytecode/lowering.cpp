#include "bytecode/lowering.h"

#include <algorithm>

#include "base/helpers.h"
#include "compat/version.h"

#if LEGATO_HAS_DECODER
#include <opcode.h>

namespace legato::bytecode {

Lowering::Lowering(Code& code) : code_(code), bytes_(checked(PyCode_GetCode(code.object))) {}

void Lowering::run() {
  read_handlers();
  const uint8_t* const bytes = this->bytes();
  const int size = static_cast<int>(PyBytes_GET_SIZE(bytes_.get()));
  starts_.assign(size / 2 + 1, 0);
  size_t range = 0;
  int argument = 0;
  for (offset_ = 0; offset_ < size; offset_ = next_) {
    next_ = offset_ + 2;
    while (next_ < size && bytes[next_] == CACHE) next_ += 2;
    while (range < covered_.size() && covered_[range].end <= offset_) ++range;
    handler_ = range < covered_.size() && covered_[range].start <= offset_ ? static_cast<int32_t>(range) : kNoHandler;
    starts_[offset_ / 2] = here();
    const int opcode = bytes[offset_];
    argument = argument << 8 | bytes[offset_ + 1];
    if (opcode == EXTENDED_ARG) continue;
    if (!lower(opcode, argument)) {
      const Ref names = imported("opcode", "opname");
      code_.rejection = "it uses the instruction " + text_of(items_of(names.get())[opcode]);
      code_.instructions.clear();
      return;
    }
    argument = 0;
  }
  resolve();
}

bool Lowering::lower(int opcode, int argument) {
  constexpr bool (Lowering::* kDecoders[])(int, int) = {
      &Lowering::lower_common,
#if PY_MINOR_VERSION <= 13
      &Lowering::lower_311,
#endif
#if PY_MINOR_VERSION >= 12
      &Lowering::lower_312,
#endif
#if PY_MINOR_VERSION >= 13
      &Lowering::lower_313,
#endif
#if PY_MINOR_VERSION >= 14
      &Lowering::lower_314,
#endif
#if PY_MINOR_VERSION >= 15
      &Lowering::lower_315,
#endif
  };
  return std::ranges::any_of(kDecoders, [&](auto decoder) { return (this->*decoder)(opcode, argument); });
}

// The table is a list of numbers in groups of six bits, the highest first; bit 6 says that a group follows.
void Lowering::read_handlers() {
  PyObject* table = code_.object->co_exceptiontable;
  const auto* byte = reinterpret_cast<const uint8_t*>(PyBytes_AS_STRING(table));
  const uint8_t* const end = byte + PyBytes_GET_SIZE(table);
  const auto number = [&] {
    int value = *byte & 63;
    while ((*byte++ & 64) != 0) value = value << 6 | (*byte & 63);
    return value;
  };
  while (byte < end) {
    const int start = 2 * number();
    const int length = 2 * number();
    const int target = 2 * number();
    const int depth = number();
#if PY_MINOR_VERSION >= 12
    if (only_converts_stop_iteration(target)) continue;
#endif
    covered_.push_back({start, start + length});
    code_.handlers.push_back({target, depth >> 1, (depth & 1) != 0});
  }
}

void Lowering::resolve() {
  for (const size_t jump : jumps_) code_.instructions[jump].number = starts_[code_.instructions[jump].number / 2];
  for (size_t i = 0; i < covered_.size(); ++i) code_.handlers[i].target = starts_[code_.handlers[i].target / 2];
}

void Lowering::emit(Op op, int number, PyObject* object) {
  code_.instructions.push_back({op, number, object, offset_, handler_});
}

void Lowering::push_number(int number) { push(code_.owned.emplace_back(integer(number)).get()); }

void Lowering::pop(int count) {
  for (int i = 0; i < count; ++i) emit(Op::kPop);
}

void Lowering::pop_second() {
  swap(2);
  pop();
}

void Lowering::invoke(const char* helper_name, int count) { emit(Op::kInvoke, count, helper(helper_name)); }

void Lowering::perform(const char* helper_name, int count) {
  invoke(helper_name, count);
  pop();
}

void Lowering::jump(int target, Op op, PyObject* object) {
  jumps_.push_back(code_.instructions.size());
  emit(op, target, object);
}

size_t Lowering::skip(Op op, PyObject* object) {
  emit(op, 0, object);
  return code_.instructions.size() - 1;
}

void Lowering::land(size_t jump) { code_.instructions[jump].number = here(); }

void Lowering::load_global(PyObject* name) {
  push_function();
  push(name);
  invoke("load_global", 2);
}

void Lowering::load_attribute(PyObject* name) {
  push(name);
  invoke("getattr", 2);
}

void Lowering::push_no_self() {
  push(nullptr);
  if (PY_MINOR_VERSION <= 12) swap(2);
}

void Lowering::load_name(PyObject* name) {
  push_function();
  push(name);
  invoke("load_name", 3);
}

void Lowering::load_name_or_cell(int index) {
  emit(Op::kLoadRaw, kFirstLocal + index);
  push(variable_at(index));
  invoke("load_name_or_cell", 3);
}

void Lowering::load_cell(int index) {
  const bool is_free = index >= Py_SIZE(code_.names.get()) - code_.object->co_nfreevars;
  emit(Op::kLoadRaw, kFirstLocal + index);
  push(variable_at(index));
  push(is_free ? Py_True : Py_False);
  invoke("load_cell", 3);
}

void Lowering::make_cell(int index) {
  emit(Op::kLoadRaw, kFirstLocal + index);
  const size_t unbound = skip(Op::kJumpIf, nullptr);
  load_local(index);
  invoke("cell", 1);
  const size_t made = skip(Op::kJump);
  land(unbound);
  invoke("cell", 0);
  land(made);
  store_local(index);
}

void Lowering::copy_free_variables(int count) {
  push_function();
  invoke("closure_of", 1);
  emit(Op::kSpread, count);
  for (int slot = code_.stack_start - count; slot < code_.stack_start; ++slot) emit(Op::kStore, slot);
}

void Lowering::truth() { emit(Op::kTruth, 1, helper("truth")); }

void Lowering::jump_on_truth(bool truth, int target) {
  this->truth();
  jump(target, Op::kJumpIf, truth ? Py_True : Py_False);
}

void Lowering::binary(int index) {
  constexpr const char* kNames[] = {"add",  "and_",      "floordiv", "lshift",   "matmul",  "mul",    "mod",
                                    "or_",  "pow",       "rshift",   "sub",      "truediv", "xor",    "iadd",
                                    "iand", "ifloordiv", "ilshift",  "imatmul",  "imul",    "imod",   "ior",
                                    "ipow", "irshift",   "isub",     "itruediv", "ixor",    "getitem"};
  invoke(kNames[index], 2);
}

void Lowering::compare(int index) {
  constexpr const char* kNames[] = {"lt", "le", "eq", "ne", "gt", "ge"};
  invoke(kNames[index], 2);
}

void Lowering::convert(int conversion) {
  constexpr const char* kNames[] = {"str", "repr", "ascii"};
  invoke(kNames[conversion - 1], 1);
}

void Lowering::advance(int depth) {
  copy(depth);
  invoke("advance", 1);
  copy(1);
}

void Lowering::add_to(const char* helper_name, int depth, int count) {
  copy(depth + count);
  for (int i = count + 1; i > 1; --i) swap(i);
  perform(helper_name, count + 1);
}

void Lowering::merge_keywords(int depth, int function) {
  copy(depth + 1);
  copy(depth + function + 2);
  perform("merge_keywords", 3);
}

void Lowering::make_function() {
  push_function();
  invoke("make_function", 2);
}

// With [part, function] on the stack; it leaves the function.
void Lowering::set_function_part(int flag) {
  push_number(flag);
  invoke("set_function_part", 3);
}

// The bytecode's own yield and jump follow, and are never reached.
void Lowering::yield_from() {
  const int send = here();
  copy(2);
  invoke("delegate_send", 2);
  const int answered = here();
  emit(Op::kSpread, 2);
  const size_t finished = skip(Op::kJumpIf, Py_True);
  emit(Op::kYield);
  code_.instructions.back().handler = static_cast<int32_t>(code_.handlers.size());
  emit(Op::kJump, send);
  code_.handlers.push_back({here(), Handler::kKeepStack, false});
  copy(2);
  invoke("delegate_throw", 2);
  emit(Op::kJump, answered);
  land(finished);
}

void Lowering::exit_with_exception(int depth) {
  copy(depth);
  copy(2);
  invoke("exit_with_exception", 2);
}

void Lowering::import_name(PyObject* name) {
  push_function();
  push(name);
  invoke("import_name", 4);
}

void Lowering::reraise() { emit(Op::kReraise, 1, helper("reraise")); }

}  // namespace legato::bytecode
#endif
