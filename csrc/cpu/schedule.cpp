#include "cpu/schedule.h"

#include <map>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "base/hash.h"

namespace legato::cpu {
namespace {

// Signals wait past the commit point. For a plan that would then compute this many elements, about a second's worth,
// it is better to save the inputs.
constexpr int64_t kMostElementsPastCommit = 4'000'000'000;

// To save one more part of an input costs about as much as to copy this many elements.
constexpr int64_t kCostOfAPart = 256;

bool is_floating(const View& view) { return is_float(view.dtype) || is_half(view.dtype); }

// Any kernel but a loop's and a put's can run out of scratch memory.
bool may_fail(const Node& node, bool float_errors) {
  if (node.op == Op::kPut) return float_errors && node.attributes.combiner != Op::kCopy;
  if (!is_loop(node) || may_give_up(node)) return true;
  if (!float_errors || is_plain_copy(node) || node.op == Op::kWhere) return false;
  return is_floating(node.output) || is_floating(node.inputs[0]);
}

// To compute it twice costs at least as much as to save its elements.
bool is_costly(const Node& node) { return has_trait(node.op, kCostly); }

template <class Test>
bool any_input(const Group& group, const Test& test) {
  return std::ranges::any_of(group, [&](const Node& node) {
    return std::ranges::any_of(node.inputs, [&](const View& input) { return input && test(input.value); });
  });
}

// The groups by number, in the order in which they run.
struct Sequence {
  struct Item {
    size_t group;
    bool is_dry_run = false;
  };

  std::vector<Item> items;
  size_t commit = 0;
  Size waiting_bytes;  // of temporaries that postponed groups read
};

// The writes to one input that come before the commit point.
class InputWrites {
 public:
  struct Write {
    size_t item;
    size_t node;
  };

  // A write to elements that an earlier one has saved needs nothing more.
  void add(const Node& node, Write write) {
    const View& view = node.output;
    dtype_ = view.dtype;
    if (node.op == Op::kPut) {
      put_elements_ += node.inputs[0].count();
      mask_bytes_ += node.inputs[1].count() * size_of(DType::kInt64);
      return puts_.push_back(write);
    }
    const Span own = span_of(view);
    const Span span{view.offset + own.low, view.offset + own.high};
    if (covered_ && covered_->low <= span.low && span.high <= covered_->high) return;
    if (seen_.contains(view)) return;
    if (is_masked_write(node)) {
      mask_bytes_ += view.count();
    } else if (!is_dense(view) || (covered_ && covered_->count() > span.count())) {
      seen_.insert(view);
    } else {
      covered_ = span;
      seen_.insert(view);
    }
    hull_ = writes_.empty() ? span : Span{std::min(hull_.low, span.low), std::max(hull_.high, span.high)};
    parts_ += view.count();
    writes_.push_back(write);
  }

  const std::vector<Write>& writes() const { return writes_; }
  // Those by index, each of which saves its own rows.
  const std::vector<Write>& puts() const { return puts_; }
  // Whether it is cheaper to save all that lies between the first written element and the last, in one go.
  bool saves_hull() const { return parts_ + (std::ssize(writes_) - 1) * kCostOfAPart > hull_.count(); }
  View hull(int32_t buffer) const { return {row_major(dtype_, {hull_.count()}), buffer, false, hull_.low}; }
  Size saved_elements() const { return put_elements_ + (!writes_.empty() && saves_hull() ? hull_.count() : parts_); }
  Size saved_bytes() const { return saved_elements() * size_of(dtype_) + mask_bytes_; }

 private:
  struct Hash {
    size_t operator()(const View& view) const { return mix(view.offset.identity(), view.count().identity()); }
  };

  std::vector<Write> writes_;
  std::vector<Write> puts_;
  std::unordered_set<View, Hash> seen_;
  std::optional<Span> covered_;  // the longest run of adjacent elements that is saved
  Span hull_;
  DType dtype_ = DType::kOther;
  Size parts_;
  Size put_elements_;
  Size mask_bytes_;  // of masks and indices
};

class Scheduler {
 public:
  Scheduler(BufferGraph& graph, std::vector<Group> groups, const ScheduleOptions& options)
      : graph_(graph), groups_(std::move(groups)), options_(options) {}

  Schedule schedule() && {
    const bool writes = std::ranges::any_of(groups_, [&](const Group& group) { return writes_input(group); });
    if (options_.undoable || !writes) {
      adopt(in_order(groups_.size()));
      return finish();
    }
    Sequence postponed = postpone_writes(false);
    const bool is_long = elements_past_commit(postponed) > kMostElementsPastCommit;
    if ((is_long && adopt(in_order(groups_.size()))) || adopt(std::move(postponed)) || adopt(postpone_writes(true)))
      return finish();
    throw Unsupported("saving what it overwrites would take too much memory");
  }

 private:
  bool is_input(const View& view) const { return graph_.buffers[view.value].is_input; }
  bool writes_input(const Group& group) const {
    return std::ranges::any_of(group, [&](const Node& node) { return is_input(node.output); });
  }
  bool may_fail(const Group& group) const {
    return std::ranges::any_of(group, [&](const Node& node) { return cpu::may_fail(node, options_.float_errors); });
  }

  static Sequence in_order(size_t count) {
    Sequence sequence{.commit = count};
    for (size_t i = 0; i < count; ++i) sequence.items.push_back({i});
    return sequence;
  }

  Size elements_past_commit(const Sequence& sequence) const {
    Size count;
    for (size_t i = sequence.commit; i < sequence.items.size(); ++i) {
      const Group& group = groups_[sequence.items[i].group];
      count += std::ssize(group) * group.front().output.count();
    }
    return count;
  }

  // A group is postponed if it writes an input, or must follow one that is postponed. If it may also give up, and no
  // dry run can tell, then all groups up to it stay in their order before the commit point.
  Sequence postpone_writes(bool allows_dry_runs) const {
    size_t end = groups_.size();  // of the groups that may give up
    while (end > 0 && !may_fail(groups_[end - 1])) --end;
    Sequence sequence;
    std::vector<size_t> postponed;
    std::unordered_set<int32_t> read;  // by the postponed groups
    std::unordered_set<int32_t> written;
    size_t settled = 0;
    size_t next = 0;
    for (; next < end || (next < groups_.size() && postponed.empty() && !writes_input(groups_[next])); ++next) {
      const Group& group = groups_[next];
      const bool depends = any_input(group, [&](int32_t buffer) { return written.contains(buffer); });
      const bool must_wait = depends || std::ranges::any_of(group, [&](const Node& node) {
                               const int32_t buffer = node.output.value;
                               return is_input(node.output) || read.contains(buffer) || written.contains(buffer);
                             });
      if (!must_wait) {
        sequence.items.push_back({next});
        continue;
      }
      if (may_fail(group) && (depends || !allows_dry_runs || !is_loop(group.front()))) {
        sequence.items.resize(settled);
        for (; settled <= next; ++settled) sequence.items.push_back({settled});
        postponed.clear();
        read = {};
        written = {};
        continue;
      }
      if (may_fail(group)) sequence.items.push_back({next, true});
      postponed.push_back(next);
      for (const Node& node : group) {
        written.insert(node.output.value);
        for (const View& input : node.inputs) {
          if (input) read.insert(input.value);
        }
      }
    }
    for (const int32_t index : read) {
      const Buffer& buffer = graph_.buffers[index];
      if (buffer.home == Buffer::Home::kTemporary && !written.contains(index))
        sequence.waiting_bytes += graph_.bytes_of(index);
    }
    sequence.commit = sequence.items.size();
    for (const size_t group : postponed) sequence.items.push_back({group});
    for (; next < groups_.size(); ++next) sequence.items.push_back({next});
    return sequence;
  }

  // Makes it the current choice, and says whether that keeps within the bytes.
  bool adopt(Sequence sequence) {
    sequence_ = std::move(sequence);
    inputs_.clear();
    for (size_t i = 0; i < sequence_.commit; ++i) {
      if (sequence_.items[i].is_dry_run) continue;
      const Group& group = groups_[sequence_.items[i].group];
      for (size_t j = 0; j < group.size(); ++j) {
        if (is_input(group[j].output)) inputs_[group[j].output.value].add(group[j], {i, j});
      }
    }
    Size held = sequence_.waiting_bytes;
    for (const auto& [buffer, input] : inputs_) held += input.saved_bytes();
    return held <= options_.most_held_bytes;
  }

  // A node that copies the view to a new temporary, whose axes lie in the order of `model`.
  Node copy_of(const View& view, const Layout& model) {
    const Layout layout{view.dtype, view.sizes, result_strides(Order::kUnanimous, view.sizes, {&model, 1})};
    return {Op::kCopy, {layout, graph_.add_temporary(layout)}, {view}};
  }

  // Gives the group the nodes that save what `writes` overwrite. A hull is saved by a step of its own, and so
  // is what a kernel overwrites, since only loops have several nodes.
  Group with_saves(Group group, std::vector<size_t>& writes) {
    std::ranges::sort(writes);
    Group result;
    auto write = writes.begin();
    const size_t first_undo = schedule_.undos.size();
    for (size_t i = 0; i < group.size(); ++i) {
      if (write != writes.end() && *write == i) {
        ++write;
        const View& written = group[i].output;
        Undo undo{.written = written};
        if (group[i].op == Op::kPut) {
          save_rows(group[i], undo);
        } else if (inputs_.at(written.value).saves_hull()) {
          undo.saved = place_in_hull(written);
        } else {
          undo.saved = result.emplace_back(copy_of(written, written)).output;
        }
        if (is_masked_write(group[i])) undo.chosen = result.emplace_back(copy_of(group[i].inputs[0], written)).output;
        schedule_.undos.push_back(undo);
      }
      if (!is_loop(group[i]) && !result.empty()) add_step(std::exchange(result, {}), false);
      result.push_back(std::move(group[i]));
    }
    for (size_t i = first_undo; i < schedule_.undos.size(); ++i) schedule_.undos[i].step = schedule_.steps.size();
    return result;
  }

  void save_rows(const Node& put, Undo& undo) {
    const View& indices = put.inputs[1];
    const Node copy = copy_of(indices, row_major(indices.dtype, indices.sizes));
    const Layout rows = row_major(put.output.dtype, put.inputs[0].sizes);
    undo.chosen = copy.output;
    undo.saved = {rows, graph_.add_temporary(rows)};
    add_step({copy}, false);
    add_step({Node{Op::kGather, undo.saved, {put.output, undo.chosen}}}, false);
  }

  View place_in_hull(const View& written) {
    const View hull = inputs_.at(written.value).hull(written.value);
    const auto [saved, is_new] = saved_hulls_.try_emplace(written.value);
    if (is_new) {
      add_step({copy_of(hull, hull)}, false);
      saved->second = schedule_.steps.back().front().output.value;
    }
    return {static_cast<const Layout&>(written), saved->second, false, written.offset - hull.offset};
  }

  void add_step(Group group, bool is_dry_run) {
    schedule_.steps.push_back(std::move(group));
    schedule_.is_dry_run.push_back(is_dry_run);
  }

  Schedule finish() {
    std::unordered_map<size_t, std::vector<size_t>> writes;  // the nodes whose elements are saved, by item
    for (const auto& [buffer, input] : inputs_) {
      schedule_.overhead += input.saved_elements();
      for (const auto& [item, node] : input.writes()) writes[item].push_back(node);
      for (const auto& [item, node] : input.puts()) writes[item].push_back(node);
    }
    for (size_t i = 0; i < sequence_.items.size(); ++i) {
      Group& group = groups_[sequence_.items[i].group];
      if (sequence_.items[i].is_dry_run) {
        schedule_.overhead += (1 + std::ranges::count_if(group, is_costly)) * group.front().output.count();
        add_step(group, true);
      } else if (const auto found = writes.find(i); found != writes.end()) {
        add_step(with_saves(std::move(group), found->second), false);
      } else {
        add_step(std::move(group), false);
      }
      if (i < sequence_.commit) schedule_.commit = schedule_.steps.size();
    }
    return std::move(schedule_);
  }

  BufferGraph& graph_;
  std::vector<Group> groups_;
  ScheduleOptions options_;
  Sequence sequence_;
  std::map<int32_t, InputWrites> inputs_;             // by buffer
  std::unordered_map<int32_t, int32_t> saved_hulls_;  // from an input's buffer to its copy's
  Schedule schedule_;
};

}  // namespace

Schedule make_schedule(BufferGraph& graph, std::vector<Group> groups, const ScheduleOptions& options) {
  return Scheduler(graph, std::move(groups), options).schedule();
}

}  // namespace legato::cpu
