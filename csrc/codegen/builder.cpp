#include "codegen/builder.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/hash.h"
#include "codegen/cleanup.h"
#include "codegen/register_machine.h"
#include "tensor/unsupported.h"

namespace legato::codegen {
namespace {

Instruction make(Op op, Type type, Reg a = kNoReg, Reg b = kNoReg, Word number = 0) {
  Instruction at;
  at.op = op;
  at.type = type;
  at.a = a;
  at.b = b;
  at.number = number;
  return at;
}

Instruction make(Op op, Type type, const Condition& condition) {
  Instruction at = make(op, type);
  static_cast<Condition&>(at) = condition;
  return at;
}

Bounds bounds_for(Lane lane) {
  const int bits = 8 * bytes_of(lane);
  if (bits == 64 || is_float(lane)) return {};
  const Word count = Word{1} << bits;
  return extends_sign(lane) ? Bounds{-count / 2, count / 2 - 1} : Bounds{0, count - 1};
}

Type held_as(Type type) { return type.is_integer() ? Type{} : type; }

Word wrapping(Op op, Word a, Word b) { return evaluate(make(op, {}), a, b); }

}  // namespace

size_t Builder::Hash::operator()(const Instruction& at) const {
  const auto pair = [](int32_t high, int32_t low) { return uint64_t{static_cast<uint32_t>(high)} << 32U | low; };
  return mix(mix(pair(at.a, at.b) + static_cast<uint64_t>(at.op), pair(at.c, at.d)), at.number);
}

Builder::Builder() { new_block(0); }

Reg Builder::new_register(const Instruction& definition, int32_t block, Bounds bounds) {
  program_.registers.push_back({held_as(definition.type)});
  facts_.push_back({definition, block, bounds});
  return static_cast<Reg>(facts_.size() - 1);
}

Reg Builder::constant(Lane lane, Word bits) {
  const Instruction key = make(Op::kMove, {lane}, kNoReg, kNoReg, bits);
  if (const auto found = computed_.find(key); found != computed_.end()) return found->second.reg;
  const Reg reg = new_register(key, 0, is_float(lane) ? Bounds{} : Bounds{bits, bits});
  program_.registers[reg] = {{lane}, true, bits};
  computed_.insert({key, {reg, 0}});
  return reg;
}

Reg Builder::real(Lane lane, double value) {
  return constant(lane,
                  lane == Lane::kF64 ? std::bit_cast<Word>(value) : std::bit_cast<uint32_t>(static_cast<float>(value)));
}

std::optional<Word> Builder::known(Reg reg) const {
  const Register& known = program_.registers[reg];
  return known.is_constant ? std::optional(known.bits) : std::nullopt;
}

Reg Builder::variable(Type type, Bounds bounds) { return new_register(make(Op::kMove, type), block_, bounds); }

Reg Builder::append(Instruction at, int32_t block, Bounds bounds) {
  if (at.op != Op::kExitIf) at.result = new_register(at, block, bounds);
  program_.blocks[block].instructions.push_back(at);
  return at.result;
}

Reg Builder::find_or_append(const Instruction& at, bool stays, Bounds bounds) {
  Instruction key = at;
  if (at.has_exit()) key.target = 0;
  for (auto [found, end] = computed_.equal_range(key); found != end; ++found) {
    if (dominates(found->second.block)) return found->second.reg;
  }
  int32_t block = block_;
  if (!stays) {
    const int32_t latest = std::max({facts_[at.a].block, facts_[at.b].block, facts_[at.c].block, facts_[at.d].block});
    const auto outermost = std::ranges::find_if(loops_, [&](int32_t before) { return latest <= before; });
    if (outermost != loops_.end()) block = *outermost;
  }
  const Reg reg = append(at, block, bounds);
  computed_.insert({key, {reg, block}});
  return reg;
}

// Empty if the result may wrap, or if nothing is known.
std::optional<Bounds> Builder::bounds_after(Op op, Bounds x, Bounds y) {
  const auto over_corners = [&](auto overflows) -> std::optional<Bounds> {
    Word corners[4] = {};
    if (overflows(x.low, y.low, corners[0]) || overflows(x.low, y.high, corners[1]) ||
        overflows(x.high, y.low, corners[2]) || overflows(x.high, y.high, corners[3]))
      return std::nullopt;
    return Bounds{std::ranges::min(corners), std::ranges::max(corners)};
  };
  switch (op) {
    case Op::kAdd:
      return over_corners([](Word p, Word q, Word& r) { return __builtin_add_overflow(p, q, &r); });
    case Op::kSubtract:
      return over_corners([](Word p, Word q, Word& r) { return __builtin_sub_overflow(p, q, &r); });
    case Op::kMultiply:
      return over_corners([](Word p, Word q, Word& r) { return __builtin_mul_overflow(p, q, &r); });
    case Op::kAnd:
      if (x.low < 0 && y.low < 0) break;
      return Bounds{0, std::min(x.low >= 0 ? x.high : y.high, y.low >= 0 ? y.high : x.high)};
    case Op::kOr:
    case Op::kXor:
      if (x.low < 0 || y.low < 0) break;
      return Bounds{0, static_cast<Word>((uint64_t{1} << std::bit_width(static_cast<uint64_t>(x.high | y.high))) - 1)};
    case Op::kShiftRight:
      return Bounds{std::min<Word>(x.low, 0), std::max<Word>(x.high, 0)};
    default:
      break;
  }
  return std::nullopt;
}

Reg Builder::simplify(Op op, Reg a, Reg b, Word number, bool stays) {
  const Instruction at = make(op, type_of(a), a, b, number);
  if (!at.type.is_integer()) return find_or_append(at, stays);
  const std::optional<Word> x = known(a);
  const std::optional<Word> y = known(b);
  if (x && y) return integer(evaluate(at, *x, *y));
  if (op == Op::kDivide ? y == 1 : y == 0 && op != Op::kAnd && op != Op::kMultiply) return a;
  return find_or_append(at, stays, bounds_after(op, bounds_of(a), bounds_of(b)).value_or(Bounds{}));
}

Reg Builder::compute(Op op, Reg a, Reg b, Word number) { return simplify(op, a, b, number, false); }

Reg Builder::compute_here(Op op, Reg a, Reg b, Word number) { return simplify(op, a, b, number, true); }

std::pair<Reg, Word> Builder::split(Reg reg) const {
  if (const std::optional<Word> value = known(reg)) return {kNoReg, *value};
  const Instruction& at = facts_[reg].definition;
  const std::optional<Word> addend = at.op == Op::kAdd ? known(at.b) : std::nullopt;
  return addend ? std::pair(at.a, *addend) : std::pair(reg, Word{0});
}

Reg Builder::plus(Reg reg, Word constant) {
  return reg != kNoReg ? compute(Op::kAdd, reg, integer(constant)) : integer(constant);
}

// The three that follow keep a constant outermost, so that neighbouring elements share the rest of their address.
Reg Builder::add(Reg a, Reg b) {
  const auto [x, first] = split(a);
  const auto [y, second] = split(b);
  return plus(x == kNoReg ? y : y == kNoReg ? x : compute(Op::kAdd, x, y), wrapping(Op::kAdd, first, second));
}

Reg Builder::subtract(Reg a, Reg b) {
  const auto [x, first] = split(a);
  const auto [y, second] = split(b);
  const Word constant = wrapping(Op::kSubtract, first, second);
  if (x == y || y == kNoReg) return plus(x == y ? kNoReg : x, constant);
  const Instruction sum = facts_[x].definition;
  if (sum.op == Op::kAdd && (sum.a == y || sum.b == y)) return plus(sum.a == y ? sum.b : sum.a, constant);
  return plus(compute(Op::kSubtract, x != kNoReg ? x : integer(0), y), constant);
}

Reg Builder::multiply(Reg a, Reg b) {
  if (known(a)) std::swap(a, b);
  const std::optional<Word> factor = known(b);
  if (!factor) return compute(Op::kMultiply, a, b);
  if (*factor == 0 || *factor == 1) return *factor == 0 ? b : a;
  const auto [x, addend] = split(a);
  return plus(x != kNoReg ? compute(Op::kMultiply, x, b) : kNoReg, wrapping(Op::kMultiply, addend, *factor));
}

Reg Builder::arithmetic(Op op, Reg a, Reg b) {
  return op == Op::kAdd ? add(a, b) : op == Op::kSubtract ? subtract(a, b) : multiply(a, b);
}

Reg Builder::narrow(Reg a, Lane lane) {
  const Bounds room = bounds_for(lane);
  if (room.low <= bounds_of(a).low && bounds_of(a).high <= room.high) return a;
  Instruction at = make(Op::kNarrow, {}, a);
  at.tested = {lane};
  const std::optional<Word> value = known(a);
  return value ? integer(evaluate(at, *value, 0)) : find_or_append(at, false, room);
}

Reg Builder::convert(Reg a, Lane to, bool stays) {
  Instruction at = make(Op::kConvert, {to}, a);
  at.tested = type_of(a);
  if (at.tested == at.type) return a;
  const std::optional<Word> value = known(a);
  return value && !stays ? constant(to, evaluate(at, *value, 0)) : find_or_append(at, stays);
}

Reg Builder::broadcast(Reg a, Lane lane) { return find_or_append(make(Op::kBroadcast, {lane, true}, a), false); }

Reg Builder::first_lane(Reg a) {
  const Lane lane = type_of(a).lane;
  return append(make(Op::kFirstLane, {lane}, a), block_, bounds_for(lane));
}

Reg Builder::select(Condition condition, Reg then, Reg otherwise) {
  if (const std::optional<bool> holds = decide(condition)) return *holds ? then : otherwise;
  if (then == otherwise) return then;
  const Type type = type_of(then);
  if (condition.test == Test::kLess && !condition.is_negated && is_float(type.lane)) {
    if (condition.a == then && condition.b == otherwise) return compute(Op::kMinimum, then, otherwise);
    if (condition.b == then && condition.a == otherwise) return compute(Op::kMaximum, then, otherwise);
  }
  Instruction at = make(Op::kSelect, type, condition);
  at.c = then;
  at.d = otherwise;
  const Bounds x = bounds_of(then);
  const Bounds y = bounds_of(otherwise);
  return find_or_append(at, false, {std::min(x.low, y.low), std::max(x.high, y.high)});
}

Condition Builder::is_nonzero(Reg reg) {
  const Instruction at = facts_[reg].definition;
  if (at.op == Op::kSelect && at.type.is_integer() && known(at.c) == 1 && known(at.d) == 0)
    return static_cast<const Condition&>(at);
  return {Test::kEqual, reg, constant(type_of(reg).lane, 0), type_of(reg), true};
}

std::optional<bool> Builder::decide(const Condition& condition) const {
  const std::optional<Word> a = known(condition.a);
  const std::optional<Word> b = known(condition.b);
  if (a && b) return holds(condition, *a, *b);
  if (!condition.tested.is_integer()) return std::nullopt;
  if (condition.a == condition.b) return holds(condition, 0, 0);
  const Bounds x = bounds_of(condition.a);
  const Bounds y = bounds_of(condition.b);
  if (condition.test == Test::kEqual) {
    return x.high < y.low || y.high < x.low ? std::optional(condition.is_negated) : std::nullopt;
  }
  if (condition.test == Test::kBelow && b == 0) return condition.is_negated;
  if (condition.test == Test::kBelow && (x.low < 0 || y.low < 0)) return std::nullopt;
  const bool at_one_end = holds(condition, x.low, y.high);
  return at_one_end == holds(condition, x.high, y.low) ? std::optional(at_one_end) : std::nullopt;
}

Instruction Builder::access(Op op, Type type, Reg address) {
  constexpr Word kFarthest = Word{1} << 30U;
  auto [base, offset] = split(address);
  if (base == kNoReg || offset < -kFarthest || offset > kFarthest) {
    base = address;
    offset = 0;
  }
  Instruction at = make(op, type, base, kNoReg, offset);
  const Instruction& sum = facts_[base].definition;
  const Instruction& product = sum.op == Op::kAdd ? facts_[sum.b].definition : facts_[base].definition;
  const Word scale = product.op == Op::kMultiply ? known(product.b).value_or(0) : 0;
  const bool is_scaled = scale == 2 || scale == 4 || scale == 8;
  if (sum.op == Op::kAdd && !known(sum.b)) {
    at.a = sum.a;
    at.b = is_scaled ? product.a : sum.b;
    at.target = is_scaled ? static_cast<int32_t>(scale) : 1;
  }
  return at;
}

Reg Builder::load(Type type, Reg address) {
  return append(access(Op::kLoad, type, address), block_, bounds_for(type.lane));
}

void Builder::store(Type type, Reg address, Reg value) {
  Instruction at = access(Op::kStore, type, address);
  at.c = value;
  program_.blocks[block_].instructions.push_back(at);
}

int32_t Builder::new_slots(size_t count) {
  program_.slots.resize(program_.slots.size() + count);
  return static_cast<int32_t>(program_.slots.size() - count);
}

Reg Builder::get(int32_t slot, Lane lane, Bounds bounds) {
  return append(make(Op::kGet, {lane}, kNoReg, kNoReg, slot), block_, bounds);
}

Reg Builder::input(int32_t slot, Lane lane, Bounds bounds) {
  return append(make(Op::kGet, {lane}, kNoReg, kNoReg, slot), 0, bounds);
}

Reg Builder::call(Helper helper, std::span<const Reg> arguments, size_t result_count, int32_t& results) {
  Instruction at = make(Op::kCall, {}, kNoReg, kNoReg, std::bit_cast<Word>(helper));
  at.target = results = new_slots(arguments.size() + result_count);
  for (const Reg argument : arguments) {
    if (const std::optional<Word> value = known(argument)) {
      program_.slots[results] = *value;
    } else {
      program_.blocks[block_].instructions.push_back(make(Op::kPut, type_of(argument), argument, kNoReg, results));
    }
    ++results;
  }
  return append(at, block_);
}

int32_t Builder::new_kept_list(std::vector<Reg> regs) {
  program_.kept.push_back(std::move(regs));
  return static_cast<int32_t>(program_.kept.size() - 1);
}

int32_t Builder::new_exit(int32_t kept_list) {
  program_.exits.push_back(kept_list);
  return static_cast<int32_t>(program_.exits.size() - 1);
}

std::optional<Reg> Builder::compute_safely(Op op, Reg a, Reg b) {
  const auto here = [&](Reg reg) {
    const auto found = checked_.find(reg);
    return found != checked_.end() && dominates(found->second.first) ? found->second.second : bounds_of(reg);
  };
  return bounds_after(op, here(a), here(b)) ? std::optional(arithmetic(op, a, b)) : std::nullopt;
}

Reg Builder::compute_or_exit(Op op, Reg a, Reg b, int32_t exit) {
  const Op checked = op == Op::kAdd ? Op::kAddOrExit : op == Op::kSubtract ? Op::kSubtractOrExit : Op::kMultiplyOrExit;
  Instruction at = make(checked, {}, a, b);
  at.target = exit;
  return find_or_append(at, true);
}

void Builder::exit_if(const Condition& condition, int32_t exit) {
  if (decide(condition) == false) return;
  const Bounds limit = bounds_of(condition.b);
  if (condition.test == Test::kBelow && condition.is_negated && limit.low >= 0)
    checked_[condition.a] = {block_, {0, limit.high}};
  Instruction at = make(Op::kExitIf, {}, condition);
  at.target = exit;
  find_or_append(at, true);
}

void Builder::exit_if_flagged(Reg value, unsigned flags, int32_t exit) {
  Instruction at = make(Op::kExitIfFlagged, type_of(value), value, kNoReg, flags);
  at.target = exit;
  program_.blocks[block_].instructions.push_back(at);
}

void Builder::poll(Word mask, int32_t exit) {
  Instruction at = make(Op::kPoll, {}, kNoReg, kNoReg, mask);
  at.target = exit;
  program_.blocks[block_].instructions.push_back(at);
}

int32_t Builder::new_block(int32_t dominator) {
  program_.blocks.push_back({.depth = static_cast<int32_t>(loops_.size())});
  dominators_.push_back(dominator);
  return static_cast<int32_t>(dominators_.size() - 1);
}

bool Builder::dominates(int32_t block) const {
  int32_t at = block_;
  while (at > block) at = dominators_[at];
  return at == block;
}

void Builder::join(std::span<const int32_t> blocks) {
  int32_t dominator = blocks.front();
  for (int32_t other : blocks) {
    while (dominator != other) {
      int32_t& later = dominator > other ? dominator : other;
      later = dominators_[later];
    }
  }
  block_ = new_block(dominator);
  for (const int32_t block : blocks) program_.blocks[block].next = block_;
}

int32_t Builder::branch(const Condition& condition) {
  const int32_t from = block_;
  const int32_t taken = new_block(from);
  block_ = new_block(from);
  Block& block = program_.blocks[from];
  block.condition = condition;
  block.taken = taken;
  block.next = block_;
  return taken;
}

void Builder::assign(std::span<const Reg> variables, std::span<const Reg> values) {
  std::vector<Reg> sources(values.begin(), values.end());
  for (size_t i = 0; i < sources.size(); ++i) {
    const auto earlier = variables.first(i);
    if (std::ranges::find(earlier, sources[i]) != earlier.end())
      sources[i] = append(make(Op::kMove, type_of(sources[i]), sources[i]), block_);
  }
  for (size_t i = 0; i < sources.size(); ++i) {
    Instruction move = make(Op::kMove, type_of(variables[i]), sources[i]);
    move.result = variables[i];
    if (move.result != move.a) program_.blocks[block_].instructions.push_back(move);
  }
}

void Builder::open_loop() {
  const int32_t before = block_;
  loops_.push_back(before);
  join({&before, 1});
}

Builder::Count Builder::open_count(Reg from, Reg to, Reg initial) {
  const int32_t before = block_;
  open_loop();
  const Count count{variable({}, {0, bounds_of(to).high}), to, initial != kNoReg ? variable(type_of(initial)) : kNoReg,
                    before, block_};
  block_ = before;
  assign({&count.index, 1}, {&from, 1});
  if (initial != kNoReg) assign({&count.carried, 1}, {&initial, 1});
  program_.blocks[before].condition = !less(from, to);
  block_ = count.body;
  return count;
}

void Builder::close_count(const Count& count, Word step, Reg carried) {
  if (carried != kNoReg) assign({&count.carried, 1}, {&carried, 1});
  Instruction advance = make(Op::kAdd, {}, count.index, integer(step));
  advance.result = count.index;
  close_loop();
  const int32_t after = new_block(count.before);
  Block& last = program_.blocks[std::exchange(block_, after)];
  last.instructions.push_back(advance);
  last.condition = less(count.index, count.to);
  last.taken = count.body;
  last.next = after;
  Block& before = program_.blocks[count.before];
  if (decide(before.condition) != false) before.taken = after;
}

Program Builder::finish() {
  const auto ends = [](const Block& block) { return block.next != kNone || block.exit != kNone; };
  tensor::require(std::ranges::all_of(program_.blocks, ends), "a path has no end");
  clean_up(program_);
  return std::move(program_);
}

}  // namespace legato::codegen
