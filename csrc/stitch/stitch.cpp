// The walk over the parts. Of two arms, the one that is further back in the code moves on, until they meet.
#include "stitch/stitch.h"

#include <algorithm>

#include "base/interruptions.h"
#include "base/scope.h"
#include "base/values.h"
#include "bytecode/flow.h"
#include "stitch/fit.h"
#include "stitch/loop.h"

namespace legato::stitch {
namespace {

// Parts that one stitching may go through, and statements in them.
constexpr size_t kMostParts = 4000;
constexpr size_t kMostStatements = 200000;
// A loop whose turns are known beforehand is written out, if it has no more than these.
constexpr int kMostUnrolled = 16;
// Branches inside each other, and attempts to find a loop's variables.
constexpr int kDeepest = 64;
constexpr int kMostAttempts = 8;

// No variant has been recorded for this path.
struct DeadEnd {};

struct Unjoinable {
  std::shared_ptr<const runtime::Fork> fork;
  std::string difference;
};

struct OutOfBudget {};

struct Loop {
  bool is_start(const State& state) const { return !state.ending && state.stack == start; }

  bool contains(const State& state) const {
    const size_t top = start.size() - 1;
    return state.stack.size() > top && std::equal(start.begin(), start.end() - 1, state.stack.begin()) &&
           state.stack[top].code == start[top].code && range.contains(state.stack[top].next);
  }

  std::vector<State::Place> start;
  bytecode::Flow::Loop range;
};

std::optional<bytecode::Flow::Loop> loop_at(const State& state) {
  return bytecode::flow_of(*state.stack.back().code).loop_at(state.stack.back().next);
}

// Whether the arm can move on, within one turn of the loop if there is one.
bool can_move(const Arm& arm, const Loop* loop) {
  return !arm.branch && !arm.state->ending &&
         (loop == nullptr || (loop->contains(*arm.state) && !loop->is_start(*arm.state)));
}

// The start of a loop counts as its end, where a path stands that is about to go round.
std::vector<int32_t> progress_of(const State& state) {
  std::vector<int32_t> progress;
  progress.reserve(state.stack.size());
  for (const State::Place& place : state.stack) progress.push_back(2 * place.next);
  if (const auto range = loop_at(state)) progress.back() = 2 * range->last + 1;
  return progress;
}

bool is_cut(const State& state) { return !state.stack.empty() && state.ending && !state.ending->boundary; }

std::string ending_of(const State& state) {
  if (state.stack.empty()) return "returns";
  const auto& boundary = state.ending->boundary;
  return boundary ? "stops at line " + std::to_string(boundary->line) + ", where " + boundary->reason
                  : "ends its segment early";
}

// Whether the part overwrites an item that it guards, as a lazy set-up does. Such a part never runs twice in a row.
bool sets_up(const runtime::Segment& part) {
  const graph::Graph& graph = part.graph;
  return std::ranges::any_of(part.exit.actions, [&](const record::Action& action) {
    const std::vector<graph::ValueId>& operands = action.operands;  // no keywords, the callee, a dict, a key, a value
    if (!action.is_effect || operands.size() != 5 || !graph::is_constant(operands[3]) ||
        action.word == record::kStoresSameValue)
      return false;
    const auto input = std::ranges::find(graph.inputs, operands[2]);
    return input != graph.inputs.end() && std::ranges::any_of(part.steps, [&](const guard::Step& step) {
             return step.load == guard::Load::kDictItem && step.from == part.sources[input - graph.inputs.begin()] &&
                    (step.test != guard::Test::kType || graph::is_constant(operands[4])) &&
                    same_value(step.key.get(), graph.constant(operands[3]));
           });
  });
}

class Walker {
 public:
  Walker(runtime::SegmentCache& cache, Terms& terms, bool takes_set_ups)
      : cache_(cache), terms_(terms), takes_set_ups_(takes_set_ups) {}

  void run(Arm& arm, const Loop* loop) {
    while (can_move(arm, loop)) move(arm, loop);
  }

  std::vector<std::shared_ptr<runtime::Segment>> parts;

 private:
  std::vector<Fit> fits_after(const State& state) {
    Model model(terms_, state);
    auto variants = cache_.position_of(model.machine).variants;
    if (!takes_set_ups_) std::erase_if(variants, [](const auto& variant) { return sets_up(*variant); });
    return fits_for(terms_, state, std::move(variants));
  }

  void move(Arm& leaf, const Loop* loop) {
    if (const auto range = loop_at(*leaf.state)) {
      repeat(leaf, {leaf.state->stack, *range});
    } else {
      take_part(leaf);
    }
    settle(leaf, loop);
  }

  void take_part(Arm& leaf) {
    std::vector<Fit> fits = fits_after(*leaf.state);
    if (fits.empty()) throw DeadEnd{};
    for (const Fit& fit : fits) {
      statements_ += fit.part->graph.body.statements.size();
      parts.push_back(fit.part);
    }
    if (parts.size() > kMostParts || statements_ > kMostStatements) throw OutOfBudget{};
    choose(terms_, leaf, fits);
  }

  // Afterwards the arm has no branch, or none of its leaves can move.
  void settle(Arm& arm, const Loop* loop) {
    if (!arm.branch) return;
    const auto fork = arm.state->fork;
    if (++depth_ > kDeepest)
      throw Unjoinable{fork, loop_difference_.empty() ? "branches are nested too deeply" : loop_difference_};
    const AtExit come_back([&] { --depth_; });
    std::array<Arm, 2>& arms = arm.branch->arms;
    std::string difference;
    size_t side = 0;
    try {
      for (side = 0; side < 2; ++side) settle(arms[side], loop);
      while (!join(arm, difference)) {
        const bool both = can_move(arms[0], loop) && can_move(arms[1], loop);
        side = (both ? progress_of(*arms[1].state) < progress_of(*arms[0].state) : !can_move(arms[0], loop)) ? 1 : 0;
        if (!can_move(arms[side], loop)) break;
        move(arms[side], loop);
      }
    } catch (const DeadEnd&) {
      if (!arm.branch->before) throw;
      const std::unique_ptr<Branch> branch = std::move(arm.branch);
      arm.require(branch->condition, side == 1, branch->before);
      arm.append(std::move(branch->arms[1 - side]));
      return settle(arm, loop);
    }
    if (!arm.branch || loop != nullptr) return;
    if (!at_same_place(*arms[0].state, *arms[1].state))
      difference = "one " + ending_of(*arms[0].state) + ", and the other " + ending_of(*arms[1].state);
    // Beside other threads, a write to a shared object ends its segment. That is no fault of the branch's.
    if (cache_.marks.is_concurrent && (is_cut(*arms[0].state) || is_cut(*arms[1].state)))
      throw Unjoinable{nullptr, "an arm writes to an object that other threads may see"};
    throw Unjoinable{fork, difference};
  }

  bool join(Arm& arm, std::string& difference) {
    std::array<Arm, 2>& arms = arm.branch->arms;
    if (arms[0].branch || arms[1].branch || !at_same_place(*arms[0].state, *arms[1].state)) return false;
    Merged merged = merge(terms_, {arms[0].state, arms[1].state});
    difference = merged.difference;
    if (!difference.empty() || !(merged.state.ending || merged.columns.empty() || suits_what_follows(merged.state)))
      return false;
    std::array<std::vector<Term>, 3> lists;
    for (const Column& column : merged.columns) {
      lists[0].push_back(column.merged);
      lists[1].push_back(column.terms[0]);
      lists[2].push_back(column.terms[1]);
    }
    merged.state.fork = arm.state->fork;
    arm.state = std::make_shared<State>(std::move(merged.state));
    if (!arm.branch->before) arm.branch->before = std::make_shared<Piece>(Piece{arm.state});
    arm.close(std::move(lists[0]), std::move(lists[1]), std::move(lists[2]));
    return true;
  }

  // If what follows was recorded only for one tensor or another, it is better to give each arm a copy of it.
  bool suits_what_follows(const State& state) {
    try {
      const std::vector<Fit> fits = fits_after(state);
      return loop_at(state) || (!fits.empty() && fits.front().alias_tests == 0);
    } catch (const Refusal&) {
      return false;
    }
  }

  void take_turn(Arm& leaf, const Loop& loop) {
    take_part(leaf);
    settle(leaf, &loop);
    run(leaf, &loop);
  }

  static std::vector<Arm*> returning(Arm& arm, const Loop& loop) {
    std::vector<Arm*> leaves = arm.leaves();
    std::erase_if(leaves, [&](const Arm* leaf) { return !loop.is_start(*leaf->state); });
    return leaves;
  }

  // Adds the loop as a `while` statement if it can. Otherwise it writes out some turns, and each leaf that is then back
  // at the start tries again.
  void repeat(Arm& leaf, const Loop& loop) {
    Arm unrolled(leaf.state);
    for (int turn = 0; turn < kMostUnrolled && !unrolled.branch && loop.is_start(*unrolled.state); ++turn)
      take_turn(unrolled, loop);
    if (returning(unrolled, loop).empty() || !roll(leaf, loop)) leaf.append(std::move(unrolled));
  }

  bool roll(Arm& leaf, const Loop& loop) {
    LoopBuilder builder(terms_, leaf.state);
    for (int attempt = 0; attempt < kMostAttempts; ++attempt) {
      Arm turn(builder.general());
      try {
        take_turn(turn, loop);
      } catch (const Refusal&) {
        return false;
      } catch (const DeadEnd&) {
        return false;
      }
      const std::vector<Arm*> back = returning(turn, loop);
      if (back.empty()) return false;
      if (const std::string difference = builder.learn(back); !difference.empty()) {
        loop_difference_ = "from one turn of the loop to the next, " + difference;
        return false;
      }
      if (builder.is_settled()) {
        builder.finish(leaf, turn);
        return true;
      }
    }
    return false;
  }

  runtime::SegmentCache& cache_;
  Terms& terms_;
  bool takes_set_ups_;
  size_t statements_ = 0;
  int depth_ = 0;
  std::string loop_difference_;  // why the latest loop could not be rolled
};

Outcome attempt(runtime::SegmentCache& cache, interp::Machine& machine, bool takes_set_ups) {
  SmallVector<PyObject*, 8> roots;
  machine.list_frames(roots);
  Terms terms(roots);
  try {
    auto first = std::make_shared<State>();
    Model(terms, machine).describe(*first);
    Arm arm(std::move(first));
    Walker walker(cache, terms, takes_set_ups);
    walker.run(arm, nullptr);
    std::shared_ptr<runtime::Segment> segment = assemble(terms, arm.pending, *arm.state);
    segment->notes = {walker.parts.front()->notes.start, walker.parts.front()->notes.contexts};
    segment->parts.insert(walker.parts.begin(), walker.parts.end());
    segment->lets_others_run = true;
    segment->can_be_dropped = false;
    segment->has_shared_writes = std::ranges::any_of(segment->exit.actions, &record::Action::is_effect);
    segment->frames_before_op = machine.depth();
    for (const auto& part : walker.parts) segment->operations += part->operations;
    return {std::move(segment)};
  } catch (const Unjoinable& arms) {
    return {nullptr, arms.fork, "the arms of a captured branch cannot be joined, since " + arms.difference};
  } catch (const Refusal& refusal) {
    return {.reason = refusal.reason};
  } catch (const OutOfBudget&) {
    return {.reason = "it goes through more than " + std::to_string(kMostParts) + " segments, or " +
                      std::to_string(kMostStatements) + " statements"};
  } catch (const DeadEnd&) {
    return {};
  } catch (const Unfit&) {
    return {};
  } catch (const PythonError&) {
    if (is_interrupted() || PyErr_ExceptionMatches(PyExc_SystemError) != 0) throw;
    const Ref text = checked(PyObject_Repr(take_error().get()));
    return {.reason = "an object that lives across a branch cannot be modelled: " + text_of(text.get())};
  }
}

}  // namespace

// If the arms cannot be joined, it tries again without the parts that do a set-up. The one call that needs the set-up
// then leaves by a side exit.
Outcome stitch(runtime::SegmentCache& cache, interp::Machine& machine) {
  Outcome outcome = attempt(cache, machine, true);
  if (!outcome.fork) return outcome;
  Outcome without = attempt(cache, machine, false);
  return without.segment ? without : outcome;
}

}  // namespace legato::stitch
