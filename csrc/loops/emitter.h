// The state of a loop's translation, which all its parts share: the path that is being followed, and its snapshot.
//
// The code between two snapshots has at most one effect, at its very end. So any check may leave by a side exit to the
// latest snapshot, where the machine does the same work again, and raises or warns as eager does.
#pragma once

#include "loops/compiled.h"
#include "tensor/unsupported.h"

namespace legato::loops {

using codegen::below;
using codegen::Condition;
using codegen::equal;
using codegen::Lane;
using codegen::less;
using codegen::Op;
using codegen::Test;
using tensor::require;
using tensor::Unsupported;

struct Path {
  Frame& top() { return frames.back(); }

  std::vector<Frame> frames;
  int32_t block = 0;
  Snapshot* snapshot = nullptr;
  size_t alternative = 0;  // which form of an item the present instruction expects
  // Since the snapshot.
  Regs unchecked;  // floats that may have raised a flag if they are not finite; `kNoReg` if anything may have
  Regs read;       // the buffers that have been read
};

struct Options {
  bool has_vectors;
  bool fixes_small_sizes;
  unsigned flags;  // of the `ErrorState`
};

class Emitter : NonCopyable {
 public:
  Emitter(Compiled& made, const Profile& profile, Options options) : made(made), options(options), profile_(profile) {}

  // Values.
  const Value* add(Value value) { return &made.values.emplace_back(std::move(value)); }
  const Value* constant(PyObject* object);
  const Value* none() { return constant(Py_None); }
  const Value* number(Element element, bool is_python, Reg real, Reg imaginary = kNoReg);
  const Value* python_int(Reg reg) { return number(kInt64, true, reg); }
  const Value* python_bool(const Condition& condition) { return number(kBool, true, code.truth(condition)); }
  const Value* pack(Kind kind, Values parts);
  // What a helper, or the entry, has left in the slots from this one on, which it moves past them.
  const Value* from_slots(const Pattern& pattern, int32_t& slot, bool at_entry);
  std::optional<Word> known_int(const Value& value) const;
  std::optional<Word> known_bool(const Value& value) const;

  // Side exits. That of `kTooSpecial` is for the present site.
  int32_t exit(Why why, std::string reason = {});
  void exit_if(const Condition& condition, Why why = Why::kRedo);
  Reg compute_or_exit(Op op, Reg a, Reg b, Why why = Why::kRedo);
  // The present path ends.
  void leave(Why why, std::string reason = {}) { code.leave(exit(why, std::move(reason))); }

  // The present instruction, and what is known of it.
  uint64_t site() const;
  bool is_general() const { return profile_.general.contains(site()); }
  // Throws `Unprofiled` if its result has not been seen.
  Pattern result_pattern() const;
  // Those that have been seen of the next item that it takes from a sequence.
  std::vector<Pattern> item_patterns(const Value& sequence);
  struct Unprofiled {
    bool is_awaited = true;  // otherwise the path is only there in case another form turns up
  };

  // Floating-point errors. A result that is not finite stands for the operands that would make it so.
  Reg watch(Reg result, std::initializer_list<Reg> replaced = {});
  void check_flags();
  // The frames must hold no expression.
  void take_snapshot();
  // The buffers that the frames, the snapshot or the present instruction still use.
  Regs live_owners();

  Compiled& made;
  const Options options;
  codegen::Builder code;
  Path path;
  int open_sweeps = 0;
  std::unordered_map<Reg, std::optional<Pattern>> first_items;  // of the sequences from outside, by their addresses
  Reg may_raise = kNoReg;                                       // of the `ErrorState`

  // Of the present instruction.
  bool has_effect = false;
  std::vector<std::pair<const Value*, const Value*>> computed;  // expressions, and their arrays
  Regs allocated;
  int items_taken = 0;
  std::vector<Path> retries;  // on which it is to be translated again

  bool is_slow_turn = false;  // since the head of the innermost loop, something may have taken more than nanoseconds

 private:
  const Profile& profile_;
};

}  // namespace legato::loops
