#include "loops/emitter.h"

#include <algorithm>

#include "base/hash.h"
#include "base/values.h"
#include "bytecode/site.h"

namespace legato::loops {
namespace {

uint64_t site_at(const Frame& frame, int32_t instruction) {
  return bytecode::site_of(frame.callers, *frame.code, instruction);
}

template <class Visit>
void for_each_value(std::span<const Frame> frames, Visit visit) {
  for (const Frame& frame : frames) {
    for (const Value* value : frame.slots) for_each_built(*value, visit);
  }
}

Pattern required(const std::optional<Pattern>& pattern) {
  if (!pattern) throw Unsupported("it works on objects other than numbers and arrays of numbers");
  return *pattern;
}

void add_once(Regs& regs, Reg reg) {
  if (std::ranges::find(regs, reg) == regs.end()) regs.push_back(reg);
}

}  // namespace

const Value* Emitter::constant(PyObject* object) {
  if (object == nullptr) return add({});
  if (PyTuple_CheckExact(object) || PySlice_Check(object)) {
    std::vector<const Value*> parts;
    for (PyObject* part : parts_of(object)) parts.push_back(constant(part));
    return pack(PySlice_Check(object) ? Kind::kSlice : Kind::kTuple, parts);
  }
  const std::optional<Pattern> pattern = pattern_of(object, false);
  if (!pattern || !pattern->is_python) {
    Value value{{Kind::kConstant}};
    value.object = object;
    return add(std::move(value));
  }
  Word words[2] = {};
  Word* end = words;
  Buffers unused;
  unbox(object, *pattern, end, unused, true);
  const Lane lane = pattern->element.is_inexact() ? Lane::kF64 : Lane::kI64;
  return number(pattern->element, true, code.constant(lane, words[0]), code.constant(lane, words[1]));
}

const Value* Emitter::number(Element element, bool is_python, Reg real, Reg imaginary) {
  return add({{Kind::kNumber, element, is_python}, element == kComplex ? Regs{real, imaginary} : Regs{real}});
}

const Value* Emitter::pack(Kind kind, Values parts) { return add({{kind}, {}, {parts.begin(), parts.end()}}); }

const Value* Emitter::from_slots(const Pattern& pattern, int32_t& slot, bool at_entry) {
  if (pattern.kind == Kind::kConstant) return none();
  Value value{pattern};
  const bool is_array = pattern.kind == Kind::kArray;
  made.uses_arrays = made.uses_arrays || is_array;
  const Lane lane = !is_array && pattern.element.is_inexact() ? lane_of(pattern.element) : Lane::kI64;
  for (size_t i = 0; i < pattern.words.size(); ++i, ++slot) {
    codegen::Bounds bounds;
    if (is_array && i >= 2 && i <= pattern.words.size() / 2) bounds = kSizeBounds;
    if (pattern.kind == Kind::kNumber && pattern.element == kBool) bounds = {0, 1};
    if (pattern.words[i] != Pattern::kAny) {
      value.leaves.push_back(code.integer(pattern.words[i]));
    } else {
      value.leaves.push_back(at_entry ? code.input(slot, lane, bounds) : code.get(slot, lane, bounds));
    }
  }
  for (const Pattern& part : pattern.parts) value.parts.push_back(from_slots(part, slot, at_entry));
  return add(std::move(value));
}

std::optional<Word> Emitter::known_int(const Value& value) const {
  return value.is_index() ? code.known(value.leaves[0]) : std::nullopt;
}

std::optional<Word> Emitter::known_bool(const Value& value) const {
  return value.is_python && value.element == kBool ? code.known(value.leaves[0]) : std::nullopt;
}

int32_t Emitter::exit(Why why, std::string reason) {
  Snapshot& snapshot = *path.snapshot;
  if (why == Why::kRedo && snapshot.redo != codegen::kNone) return snapshot.redo;
  if (snapshot.kept == codegen::kNone) {
    Regs regs;
    for_each_value(snapshot.frames,
                   [&](const Value& value) { regs.insert(regs.end(), value.leaves.begin(), value.leaves.end()); });
    snapshot.kept = code.new_kept_list(std::move(regs));
  }
  made.exits.push_back({&snapshot, why, why == Why::kOtherItem ? mix(site(), items_taken) : site(), std::move(reason)});
  const int32_t exit = code.new_exit(snapshot.kept);
  if (why == Why::kRedo) snapshot.redo = exit;
  return exit;
}

void Emitter::exit_if(const Condition& condition, Why why) {
  if (code.decide(condition) != false) code.exit_if(condition, exit(why));
}

Reg Emitter::compute_or_exit(Op op, Reg a, Reg b, Why why) {
  const std::optional<Reg> result = code.compute_safely(op, a, b);
  return result ? *result : code.compute_or_exit(op, a, b, exit(why));
}

uint64_t Emitter::site() const { return site_at(path.frames.back(), path.frames.back().next); }

Pattern Emitter::result_pattern() const {
  const auto found = profile_.results.find(site_at(path.frames.back(), path.frames.back().next + 1));
  if (found == profile_.results.end()) throw Unprofiled{};
  return required(found->second);
}

std::vector<Pattern> Emitter::item_patterns(const Value& sequence) {
  const auto found = profile_.items.find(mix(site(), ++items_taken));
  if (found != profile_.items.end()) {
    require(!found->second.empty(), "the items of a list are of too many kinds, or not numbers and arrays");
    return found->second;
  }
  const auto first = first_items.find(sequence.address());
  return first != first_items.end() ? std::vector{required(first->second)} : std::vector<Pattern>();
}

Reg Emitter::watch(Reg result, std::initializer_list<Reg> replaced) {
  if (options.flags == 0) return result;
  for (const Reg operand : replaced) {
    if (operand != kNoReg && open_sweeps == 0) std::erase(path.unchecked, operand);
  }
  add_once(path.unchecked, open_sweeps > 0 ? kNoReg : result);
  return result;
}

void Emitter::check_flags() {
  if (std::ranges::count(path.unchecked, kNoReg) > 0) path.unchecked = {kNoReg};
  for (const Reg value : path.unchecked) code.exit_if_flagged(value, options.flags, exit(Why::kRedo));
  path.unchecked.clear();
}

void Emitter::take_snapshot() {
  check_flags();
  path.read.clear();
  path.snapshot = &made.snapshots.emplace_back(Snapshot{path.frames});
}

Regs Emitter::live_owners() {
  Regs owners = allocated;
  const auto note = [&](const Value& value) {
    if (value.has_owner() && !code.is_input(value.owner())) add_once(owners, value.owner());
  };
  for_each_value(path.frames, note);
  for_each_value(path.snapshot->frames, note);
  return owners;
}

}  // namespace legato::loops
