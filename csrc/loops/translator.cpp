#include "loops/translator.h"

#include <algorithm>
#include <map>

#include "adapter/arrays.h"
#include "base/helpers.h"
#include "base/limits.h"
#include "bytecode/flow.h"
#include "loops/api_calls.h"
#include "loops/dispatch.h"
#include "loops/indexing.h"
#include "loops/iterators.h"
#include "loops/merging.h"
#include "loops/sweeps.h"

namespace legato::loops {
namespace {

using bytecode::Instruction;
using Step = bytecode::Op;

constexpr int32_t kReturned = std::numeric_limits<int32_t>::max();  // in place of an inlined frame's next instruction
constexpr size_t kMostFrames = 8;
constexpr size_t kMostVersions = 6;

struct TooLong {};

// The instructions of a loop or of an inlined function. Paths are followed in their order, so all that can meet at one
// have arrived before any goes on.
struct Stretch {
  void send(Path path) {
    const int32_t next = path.top().next;
    if (next > first && next <= last) {
      waiting[next].push_back(std::move(path));
    } else {
      left.push_back(std::move(path));
    }
  }

  int32_t first;
  int32_t last;
  std::map<int32_t, std::vector<Path>> waiting;
  std::vector<Path> left;  // for its first instruction, or for one outside
};

// The variables that a loop stores to, and its iterator.
std::vector<int32_t> varying_slots(const Frame& frame) {
  std::vector<int32_t> slots;
  for (int32_t i = frame.next; i <= frame.instruction().loop_end; ++i) {
    const Instruction& at = frame.code->instructions[i];
    if (at.op == Step::kStore && at.number >= bytecode::kFirstLocal && std::ranges::count(slots, at.number) == 0)
      slots.push_back(at.number);
  }
  if (const int32_t slot = iterator_slot(*frame.code, frame.next, frame.slots.size())) slots.push_back(slot);
  return slots;
}

class Translator {
 public:
  Translator(Compiled& made, interp::Machine& machine, const Profile& profile, Options options)
      : emitter_(made, profile, options), outside_(emitter_, machine.top()) {
    const interp::Frame& own = machine.top();
    Frame frame{own.code, own.state.next, machine.depth() > 1 ? machine.site(machine.depth() - 2) : 0};
    for (int32_t slot = 0; slot < own.state.top; ++slot) {
      Value unread{{Kind::kUnread}};
      unread.slot = slot;
      holds_arrays_ = holds_arrays_ || (own.slots[slot] != nullptr && adapter::arrays.is_array(own.slots[slot]));
      frame.slots.push_back(emitter_.add(std::move(unread)));
    }
    emitter_.path.frames.push_back(std::move(frame));
  }

  void run() {
    Entry& entry = emitter_.made.entry;
    entry.flags = emitter_.options.flags;
    entry.may_raise_slot = code_.new_slots(1);
    emitter_.may_raise = code_.input(entry.may_raise_slot, Lane::kI64, {0, 1});
    code_.join({{0}});
    emitter_.take_snapshot();
    entry.stored = varying_slots(top());
    drop_dead(emitter_, top(), entry.stored);
    for (const int32_t slot : entry.stored) {
      const Value*& value = top().slots[slot];
      value = slot >= top().code->stack_start ? outside_.iterator_in(slot) : outside_.resolve(value);
      if (value->is_iterator()) check_iterator(emitter_, *value);
    }
    Stretch after{kReturned, 0};
    translate_loop(after, suspend(emitter_), true);
    for (Path& path : after.left) {
      resume(emitter_, std::move(path));
      leave_here(Why::kEnds);
    }
    if (!may_come_round_) throw Unsupported(first_reason_.empty() ? "no turn comes round" : first_reason_);
    emitter_.made.executable.emplace(code_.finish(), emitter_.options.has_vectors);
  }

 private:
  Frame& top() { return emitter_.path.top(); }
  std::vector<const Value*>& slots() { return top().slots; }
  const Value* pop() {
    const Value* const value = slots().back();
    slots().pop_back();
    return value;
  }
  const Value*& at_depth(int depth) { return slots()[slots().size() - depth]; }

  void commit() {
    materialize_stack(emitter_);
    emitter_.take_snapshot();
  }

  void leave_here(Why why, std::string reason = {}) {
    commit();
    emitter_.leave(why, std::move(reason));
  }

  // The version for the forms at the entry comes first. A turn that ends with other forms goes on in another.
  void translate_loop(Stretch& outer, Path entering, bool is_own = false) {
    const Frame start = entering.top();
    const std::vector<int32_t> varying = varying_slots(start);
    emitter_.made.is_straight = emitter_.made.is_straight && is_own;
    const bool was_slow = std::exchange(emitter_.is_slow_turn, false);
    std::vector<LoopHead> heads;
    std::vector<Path> entries{std::move(entering)};
    for (size_t i = 0; i < entries.size(); ++i) {
      resume(emitter_, std::move(entries[i]));
      drop_dead(emitter_, top(), varying);
      if (heads.size() == kMostVersions) {
        leave_here(Why::kUnsupported, "the types of its variables keep changing");
        continue;
      }
      LoopHead head(emitter_, varying, heads);
      heads.push_back(std::move(head));
      Stretch body{start.next, start.instruction().loop_end};
      follow(body, suspend(emitter_));
      finish(body);
      std::vector<Path> unfit;
      for (Path& path : body.left) {
        if (path.top().next != start.next) {
          outer.send(std::move(path));
          continue;
        }
        may_come_round_ = may_come_round_ || is_own;
        resume(emitter_, std::move(path));
        end_turn(varying);
        const auto takes_it = [&](const LoopHead& one) { return one.take_back(emitter_); };
        if (std::ranges::none_of(heads, takes_it)) unfit.push_back(suspend(emitter_));
      }
      code_.close_loop();
      for (Path& path : merge(emitter_, std::move(unfit))) entries.push_back(std::move(path));
    }
    emitter_.is_slow_turn = emitter_.is_slow_turn || was_slow;
  }

  // Where a turn takes only nanoseconds, one in a thousand looks at signals and other threads.
  void end_turn(const std::vector<int32_t>& varying) {
    constexpr Word kQuickTurns = 1024;
    drop_dead(emitter_, top(), varying);
    commit();
    code_.poll(emitter_.is_slow_turn ? 0 : kQuickTurns - 1, emitter_.exit(Why::kPoll));
  }

  void finish(Stretch& stretch) {
    while (!stretch.waiting.empty()) {
      std::vector<Path> arrived = std::move(stretch.waiting.extract(stretch.waiting.begin()).mapped());
      for (Path& path : merge(emitter_, std::move(arrived))) {
        if (path.top().instruction().loop_end != 0) {
          translate_loop(stretch, std::move(path));
        } else {
          follow(stretch, std::move(path));
        }
      }
    }
  }

  // Until the path ends, or comes to where others may meet it: a joint, or the end of a statement.
  void follow(Stretch& stretch, Path path) {
    resume(emitter_, std::move(path));
    int32_t present = 0;
    try {
      for (bool goes_on = true; goes_on;) {
        present = top().next;
        if (!step(stretch)) break;
        emitter_.path.alternative = 0;
        goes_on = emitter_.retries.empty() && !emitter_.has_effect &&
                  top().code->instructions[present].op != Step::kStore &&
                  !bytecode::flow_of(*top().code).is_joint(top().next) && top().instruction().loop_end == 0;
        if (!goes_on) stretch.send(suspend(emitter_));
      }
    } catch (const Unsupported& error) {
      if (first_reason_.empty()) first_reason_ = error.what();
      emitter_.leave(Why::kUnsupported, error.what());
    } catch (const Emitter::Unprofiled& unprofiled) {
      if (unprofiled.is_awaited) {
        may_come_round_ = true;
        emitter_.made.is_straight = false;
        emitter_.made.uses_arrays = emitter_.made.uses_arrays || holds_arrays_;
      }
      emitter_.leave(Why::kUnprofiled);
    }
    for (Path& retry : std::exchange(emitter_.retries, {})) {
      retry.top().next = present;
      follow(stretch, std::move(retry));
    }
  }

  // False if the path has ended, or has been sent on.
  bool step(Stretch& stretch) {
    if (code_.size() > limits.loop_registers) throw TooLong{};
    emitter_.computed.clear();
    emitter_.allocated.clear();
    emitter_.has_effect = false;
    emitter_.items_taken = 0;
    const Instruction& at = top().instruction();
    switch (at.op) {
      case Step::kConstant:
        slots().push_back(emitter_.constant(at.object));
        break;
      case Step::kLoad:
      case Step::kLoadRaw:
        slots().push_back(outside_.resolve(slots()[at.number]));
        if (slots().back()->kind == Kind::kExpression) slots()[at.number] = emitter_.constant(nullptr);
        require(at.op == Step::kLoadRaw || slots().back()->kind != Kind::kNull, "a variable is not bound");
        break;
      case Step::kStore:
        return store(at.number);
      case Step::kPop:
        materialize(emitter_, slots().back());
        pop();
        break;
      case Step::kCopy:
        if ((&at)[1].object == LEGATO_HELPER("advance")) return advance(stretch, at.number);
        if (is_constant_display(at)) return make_constant_display();
        at_depth(at.number) = kept(emitter_, at_depth(at.number));
        slots().push_back(outside_.resolve(at_depth(at.number)));
        break;
      case Step::kSwap:
        std::swap(at_depth(1), at_depth(at.number));
        break;
      case Step::kSpread: {
        require(slots().back()->kind == Kind::kTuple, "a tuple is too long");
        const Value* const tuple = pop();
        slots().insert(slots().end(), tuple->parts.rbegin(), tuple->parts.rend());
        break;
      }
      case Step::kUnpack:
        if (slots().back()->kind == Kind::kTuple && std::ssize(slots().back()->parts) == at.number) break;
        return call(stretch,
                    {emitter_.constant(at.object), {slots().back(), emitter_.python_int(code_.integer(at.number))}}, 1);
      case Step::kTruth:
        if (slots().back()->is_python && slots().back()->element == kBool) break;
        [[fallthrough]];
      case Step::kInvoke:
        return call(stretch, {emitter_.constant(at.object), operands(at.number)}, at.number);
      case Step::kCall: {
        std::vector<const Value*> args = operands(at.number);
        std::erase_if(args, [](const Value* value) { return value->kind == Kind::kNull; });
        return call(stretch, {args.front(), {args.begin() + 1, args.end()}, at.object}, at.number);
      }
      case Step::kJump:
        return go_to(stretch, at.number);
      case Step::kJumpIf:
      case Step::kJumpUnless:
        return branch(stretch, at);
      case Step::kReturn:
        if (emitter_.path.frames.size() > 1) return go_to(stretch, kReturned);
        leave_here(Why::kEnds);
        return false;
      default:
        throw Unsupported("it yields or raises");
    }
    ++top().next;
    return true;
  }

  std::vector<const Value*> operands(int count) {
    std::vector<const Value*> values;
    for (int depth = count; depth > 0; --depth) values.push_back(outside_.resolve(at_depth(depth)));
    return values;
  }

  // CPython makes a list of constants by extending an empty one with a tuple. The stack is [list, tuple] at the copy.
  bool is_constant_display(const Instruction& copy) {
    return copy.number == 2 && at_depth(2)->kind == Kind::kDisplay && at_depth(2)->parts.empty() &&
           at_depth(1)->kind == Kind::kTuple && (&copy)[2].object == LEGATO_HELPER("extend_starred");
  }

  bool make_constant_display() {
    top().next += 3;
    return give(emitter_.pack(Kind::kDisplay, slots().back()->parts), 2);
  }

  // Whether the straight code after a store reads the variable, and nothing does after that.
  bool is_read_once(int32_t slot) {
    const bytecode::Flow& flow = bytecode::flow_of(*top().code);
    for (int32_t i = top().next + 1; i < std::ssize(top().code->instructions); ++i) {
      const Instruction& at = top().code->instructions[i];
      if (flow.is_joint(i) || at.loop_end != 0) return false;
      if (at.op == Step::kLoad && at.number == slot) return !flow.is_live(i + 1, slot);
      const bool touches = (at.op == Step::kStore || at.op == Step::kLoadRaw) && at.number == slot;
      const bool goes_on = at.op == Step::kConstant || at.op == Step::kLoad || at.op == Step::kStore ||
                           at.op == Step::kInvoke || at.op == Step::kCall || at.op == Step::kCopy ||
                           at.op == Step::kSwap;
      if (touches || !goes_on) return false;
    }
    return false;
  }

  // An expression that only the next statements read waits in its variable, and so joins their sweep. Any snapshot
  // computes it first. Otherwise a new snapshot lets go of the array that the variable held.
  bool store(int32_t slot) {
    require(slot >= bytecode::kFirstLocal, "it handles an exception");
    const bool waits = slots().back()->kind == Kind::kExpression && is_read_once(slot);
    const Value* const value = waits ? slots().back() : kept(emitter_, outside_.resolve(slots().back()));
    const bool frees_array = !waits && slots()[slot]->kind == Kind::kArray && slots()[slot]->is_whole;
    pop();
    slots()[slot] = value;
    ++top().next;
    if (frees_array) commit();
    return true;
  }

  bool go_to(Stretch& stretch, int32_t instruction) {
    top().next = instruction;
    stretch.send(suspend(emitter_));
    return false;
  }

  // The emitter's path goes on where the condition is false. Gives the other one.
  Path fork(const Condition& condition) {
    Path other = emitter_.path;
    other.block = code_.branch(condition);
    return other;
  }

  bool branch(Stretch& stretch, const Instruction& at) {
    materialize_stack(emitter_);
    const Value& value = *outside_.resolve(pop());
    const bool is_boolean =
        value.is_python && value.element == kBool && at.object != nullptr && PyBool_Check(at.object);
    const bool is_same = value.is(at.object) || (value.kind == Kind::kNull && at.object == nullptr);
    Condition jumps = code_.is_nonzero(is_boolean ? value.leaves[0] : code_.integer(is_same ? 1 : 0));
    if ((is_boolean && at.object == Py_False) != (at.op == Step::kJumpUnless)) jumps = !jumps;
    const std::optional<bool> decided = code_.decide(jumps);
    if (decided == true) return go_to(stretch, at.number);
    if (!decided) {
      emitter_.made.is_straight = false;
      Path other = fork(jumps);
      other.top().next = at.number;
      stretch.send(std::move(other));
    }
    ++top().next;
    return true;
  }

  // The copy of the iterator and the call that advances it are translated together, since values do not change.
  bool advance(Stretch& stretch, int depth) {
    require(at_depth(depth)->is_iterator(), "it iterates over an object of another type");
    const Condition is_done = is_exhausted(emitter_, *at_depth(depth));
    ++top().next;
    Path going_on = fork(!is_done);
    emitter_.path.alternative = 0;
    slots().push_back(emitter_.constant(done()));
    ++top().next;
    follow(stretch, suspend(emitter_));
    resume(emitter_, std::move(going_on));
    code_.join({{code_.block()}});
    emitter_.items_taken = 0;
    emitter_.has_effect = false;
    const Value* iterator = at_depth(depth);
    const Value* const item = take_next(emitter_, iterator);
    at_depth(depth) = iterator;
    return give(item, 0);
  }

  bool give(const Value* result, int operands) {
    slots().resize(slots().size() - operands);
    slots().push_back(result);
    ++top().next;
    if (emitter_.has_effect) commit();
    return true;
  }

  bool call(Stretch& stretch, Call call, int operands) {
    while (call.callee->kind == Kind::kMethod) {
      call.args.insert(call.args.begin(), call.callee->parts.begin() + 1, call.callee->parts.end());
      call.callee = call.callee->parts.front();
    }
    if (call.callee->kind == Kind::kOutside && is_inlined(call.callee->object))
      return inline_call(stretch, call, operands);
    const bool is_maximum = call.callee->is(LEGATO_HELPER("max"));
    const auto is_real = [](const Value* value) { return value->kind == Kind::kNumber && value->element != kComplex; };
    if ((is_maximum || call.callee->is(LEGATO_HELPER("min"))) && call.keywords == nullptr && call.args.size() >= 2 &&
        std::ranges::all_of(call.args, is_real)) {
      return choose(stretch, is_maximum ? LEGATO_HELPER("gt") : LEGATO_HELPER("lt"), call.args, operands);
    }
    if (keeps_only_low_bits(call)) {
      const Op op = call.callee->is(LEGATO_HELPER("mul")) ? Op::kMultiply : Op::kAdd;
      return give(emitter_.python_int(code_.compute(op, call.args[0]->leaves[0], call.args[1]->leaves[0])), operands);
    }
    return give(dispatch(emitter_, outside_, call), operands);
  }

  // In `(a * b + c) & mask` and `a * b % 2**n`, as hashes and generators have them, Python's ints may wrap.
  bool keeps_only_low_bits(const Call& call) {
    const auto is_int = [](const Value* value) { return value->is_python && value->element == kInt64; };
    const auto constant = [](const Instruction& at) -> Word {
      int overflows = 0;
      return at.op == Step::kConstant && at.object != nullptr && PyLong_CheckExact(at.object)
                 ? PyLong_AsLongLongAndOverflow(at.object, &overflows)
                 : -1;
    };
    const Instruction* next = &top().instruction() + 1;
    if ((!call.callee->is(LEGATO_HELPER("mul")) && !call.callee->is(LEGATO_HELPER("add"))) || call.args.size() != 2 ||
        !std::ranges::all_of(call.args, is_int))
      return false;
    if (constant(next[0]) >= 0 && next[1].object == LEGATO_HELPER("add")) next += 2;
    const Word operand = constant(next[0]);
    const auto is_joint = [&](const Instruction& at) {
      return bytecode::flow_of(*top().code).is_joint(static_cast<int32_t>(&at - top().code->instructions.data()));
    };
    return operand > 0 && std::none_of(&top().instruction() + 1, next + 2, is_joint) && next[1].op == Step::kInvoke &&
           (next[1].object == LEGATO_HELPER("and_") ||
            (next[1].object == LEGATO_HELPER("mod") && (operand & (operand - 1)) == 0));
  }

  // `min` and `max` give one of their arguments, as it is. Where those differ in type, so do the paths from here.
  bool choose(Stretch& stretch, PyObject* beats, std::vector<const Value*> candidates, int operands) {
    for (; candidates.size() > 1; candidates.erase(candidates.begin() + 1)) {
      const Condition is_beaten = compare_numbers(emitter_, beats, {{candidates[1], candidates[0]}});
      if (const Value* best = select(emitter_, is_beaten, *candidates[1], *candidates[0])) {
        candidates[0] = best;
        continue;
      }
      materialize_stack(emitter_);
      Path unbeaten = fork(!is_beaten);
      if (choose(stretch, beats, {candidates.begin() + 1, candidates.end()}, operands)) stretch.send(suspend(emitter_));
      resume(emitter_, std::move(unbeaten));
      candidates.erase(candidates.begin() + 1);
      if (choose(stretch, beats, std::move(candidates), operands)) stretch.send(suspend(emitter_));
      return false;
    }
    return give(candidates[0], operands);
  }

  Frame bind(const Call& call) {
    const bytecode::Code& code = bytecode::code_of(PyFunction_GET_CODE(call.callee->object));
    const auto count = static_cast<size_t>(code.object->co_argcount);
    const size_t given = call.positional().size();
    require((code.object->co_flags & (CO_VARARGS | CO_VARKEYWORDS)) == 0 && code.object->co_kwonlyargcount == 0 &&
                given <= count,
            "a function has other than plain parameters");
    const Value* const null = emitter_.constant(nullptr);
    Frame frame{&code, 0, emitter_.site(), std::vector(code.stack_start, null)};
    frame.slots[bytecode::kCodeSlot] = emitter_.constant(as_object(code.object));
    frame.slots[bytecode::kFunctionSlot] = call.callee;
    const std::span parameters = std::span(frame.slots).subspan(bytecode::kFirstLocal, count);
    const Args names = items_of(code.names.get()).first(count);
    for (size_t i = 0; i < call.args.size(); ++i) {
      const size_t place = i < given ? i : std::ranges::find(names, items_of(call.keywords)[i - given]) - names.begin();
      const bool is_named_well = i < given || std::cmp_greater_equal(place, code.object->co_posonlyargcount);
      require(place < count && parameters[place] == null && is_named_well, "the arguments do not fit a function");
      parameters[place] = kept(emitter_, call.args[i]);
    }
    for (size_t i = 0; i < count; ++i) {
      if (parameters[i] != null) continue;
      const Value& defaults = *outside_.field(*call.callee, offsetof(PyFunctionObject, func_defaults));
      require(count - i <= defaults.parts.size(), "the arguments do not fit a function");
      parameters[i] = defaults.parts[defaults.parts.size() - (count - i)];
    }
    return frame;
  }

  bool inline_call(Stretch& stretch, const Call& call, int operands) {
    std::vector<Frame>& frames = emitter_.path.frames;
    Frame frame = bind(call);
    require(frames.size() < kMostFrames && std::ranges::count(frames, frame.code, &Frame::code) == 0,
            "calls nest too deeply");
    Stretch body{-1, static_cast<int32_t>(frame.code->instructions.size())};
    materialize_stack(emitter_);
    slots().resize(slots().size() - operands);
    frames.push_back(std::move(frame));
    body.send(suspend(emitter_));
    finish(body);
    for (Path& path : body.left) {
      const Value* const result = path.top().slots.back();
      path.frames.pop_back();
      path.top().slots.push_back(result);
      ++path.top().next;
      stretch.send(std::move(path));
    }
    return false;
  }

  Emitter emitter_;
  codegen::Builder& code_ = emitter_.code;
  Outside outside_;
  bool holds_arrays_ = false;  // the loop's own frame does
  bool may_come_round_ = false;
  std::string first_reason_;
};

}  // namespace

std::shared_ptr<Compiled> translate(interp::Machine& machine, const Profile& profile, Options options) {
  auto made = std::make_shared<Compiled>();
  try {
    Translator(*made, machine, profile, options).run();
  } catch (const TooLong&) {
    throw Unsupported("its code would be too long");
  }
  return made;
}

}  // namespace legato::loops
