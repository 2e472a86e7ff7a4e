#include "codegen/allocation.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

namespace legato::codegen {
namespace {

// An instruction reads at an even time, and writes at the odd one after it.
struct LiveRange {
  void touch(int32_t time, float cost) {
    first = std::min(first, time);
    last = std::max(last, time);
    weight += cost;
  }

  int32_t first = std::numeric_limits<int32_t>::max();
  int32_t last = -1;
  float weight = 0;  // what it would cost to keep it in memory
};

struct Lives {
  std::vector<LiveRange> ranges;
  std::vector<int32_t> calls;  // the times at which they write
  int32_t end = 0;
};

Lives find_lives(const Program& program) {
  Lives lives{std::vector<LiveRange>(program.registers.size())};
  std::vector<LiveRange>& ranges = lives.ranges;
  std::vector<int32_t> last_exits(program.kept.size(), -1);
  std::vector<int32_t> starts;
  std::vector<std::pair<int32_t, int32_t>> loops;  // the times of each one's start and end, in the order of their ends
  int32_t& time = lives.end;
  for (const Block& block : program.blocks) {
    const float cost = std::pow(8.0F, static_cast<float>(block.depth));
    starts.push_back(time);
    for (const Instruction& at : block.instructions) {
      for (const Reg operand : {at.a, at.b, at.c, at.d}) ranges[operand].touch(time, cost);
      ranges[at.result].touch(time + 1, cost);
      if (at.has_exit()) last_exits[program.exits[at.target]] = time + 1;
      if (at.op == Op::kCall || at.op == Op::kCallPure) lives.calls.push_back(time + 1);
      time += 2;
    }
    if (block.taken != kNone) {
      for (const Reg operand : {block.condition.a, block.condition.b}) ranges[operand].touch(time, cost);
    }
    if (block.exit != kNone) last_exits[program.exits[block.exit]] = time;
    for (const int32_t edge : {block.taken, block.next}) {
      if (edge != kNone && edge < std::ssize(starts)) loops.emplace_back(starts[edge], time);
    }
    time += 2;
  }
  for (size_t list = 0; list < last_exits.size(); ++list) {
    if (last_exits[list] < 0) continue;
    for (const Reg reg : program.kept[list]) ranges[reg].touch(last_exits[list], 0);
  }
  // What is alive when a loop starts is needed again by its next turn.
  std::vector<int32_t> loop_starts(loops.size());
  std::ranges::transform(loops, loop_starts.begin(), &std::pair<int32_t, int32_t>::first);
  std::ranges::sort(loop_starts);
  for (LiveRange& range : ranges) {
    const auto next_start = std::ranges::upper_bound(loop_starts, range.first);
    if (next_start == loop_starts.end() || *next_start > range.last) continue;
    for (const auto& [start, end] : loops) {
      if (range.first < start && start <= range.last) range.last = std::max(range.last, end);
    }
  }
  return lives;
}

// The times at which one of the processor's registers is taken.
class Timetable {
 public:
  bool book(const LiveRange& range, int32_t end) {
    words_.resize(end / 64 + 1);
    for (int32_t word = range.first / 64; word <= range.last / 64; ++word) {
      if ((words_[word] & bits_in(range, word)) != 0) return false;
    }
    for (int32_t word = range.first / 64; word <= range.last / 64; ++word) words_[word] |= bits_in(range, word);
    return true;
  }

 private:
  static uint64_t bits_in(const LiveRange& range, int32_t word) {
    const uint64_t from = word == range.first / 64 ? ~uint64_t{0} << (range.first % 64) : ~uint64_t{0};
    return word == range.last / 64 ? from & ~uint64_t{0} >> (63 - range.last % 64) : from;
  }

  std::vector<uint64_t> words_;
};

}  // namespace

// The registers that are used most often for the length of their life choose first.
Allocation allocate(const Program& program, const RegisterFile& file) {
  const Lives lives = find_lives(program);
  Allocation allocation{std::vector(program.registers.size(), Allocation::kInMemory),
                        std::vector<std::vector<Reg>>(lives.calls.size())};
  std::vector<std::pair<float, Reg>> order;
  for (Reg reg = 1; reg < std::ssize(program.registers); ++reg) {
    const LiveRange& range = lives.ranges[reg];
    if (range.last >= 0 && !program.registers[reg].is_constant)
      order.emplace_back(-range.weight / static_cast<float>(range.last - range.first + 1), reg);
  }
  std::ranges::sort(order);
  std::array<std::array<Timetable, 32>, 2> timetables;
  for (const auto& [priority, reg] : order) {
    const LiveRange& range = lives.ranges[reg];
    const bool is_integer = program.registers[reg].type.is_integer();
    const std::span<const int> choices = is_integer ? file.integers : file.floats;
    const auto first_call = std::ranges::upper_bound(lives.calls, range.first);
    const auto calls_end = std::ranges::upper_bound(lives.calls, range.last);
    const bool crosses_calls = first_call < calls_end;
    for (size_t i = 0; i < choices.size(); ++i) {
      const size_t choice = crosses_calls ? choices.size() - 1 - i : i;
      if (!timetables[is_integer ? 0 : 1][choice].book(range, lives.end)) continue;
      allocation.places[reg] = choices[choice];
      if (is_integer && choice + file.preserved_integers >= choices.size()) break;
      for (auto call = first_call; call < calls_end; ++call)
        allocation.clobbered[call - lives.calls.begin()].push_back(reg);
      break;
    }
  }
  return allocation;
}

}  // namespace legato::codegen
