// From a group of nodes to a loop: values, the shape of the tiles, and registers.
#include <bit>
#include <cstdlib>
#include <limits>
#include <unordered_map>

#include "cpu/aligned_memory.h"
#include "cpu/loop.h"

namespace legato::cpu {
namespace {

constexpr int64_t kTileBytes = 2048;  // of one register. A dozen fit the first-level cache, beside the operands' lines
constexpr int kNone = -1;
constexpr int kToTheEnd = std::numeric_limits<int>::max();

// The units of work for one element of four bytes.
int64_t work_of(Op op) {
  if (op == Op::kPow || op == Op::kFloorDiv || op == Op::kMod) return 30;
  return has_trait(op, kCostly) ? 10 : op == Op::kDiv || op == Op::kSqrt ? 3 : 1;
}

uint64_t neutral_bits(Op op, DType dtype) {
  if (op == Op::kAdd) return 0;
  const bool least = op == Op::kMax;
  const double infinity = std::numeric_limits<double>::infinity() * (least ? -1 : 1);
  if (dtype == DType::kFloat64) return std::bit_cast<uint64_t>(infinity);
  if (dtype == DType::kFloat32) return std::bit_cast<uint32_t>(static_cast<float>(infinity));
  if (dtype == DType::kBool) return least ? 0 : 1;
  if (is_unsigned(dtype)) return least ? 0 : ~uint64_t{0};
  const uint64_t sign = uint64_t{1} << (8 * size_of(dtype) - 1);
  return least ? sign : sign - 1;
}

class LoopCompiler {
 public:
  LoopCompiler(std::span<const FixedNode> group, const Kernels& kernels)
      : kernels_(kernels), sizes_(group.front().output.sizes) {
    values_.reserve(group.size() + 4);
    for (const FixedNode& node : group) add(node);
  }

  Loop compile(const std::function<bool(int32_t)>& is_kept) && {
    for (const Place& place : places_) {
      if (!is_kept(place.view->buffer)) continue;
      if (place.written) {
        results_.push_back({place.view, place.value, Op::kCopy});
      } else {
        for (const int mask : place.masks) results_.push_back({place.view, place.value, Op::kCopy, mask});
      }
    }
    for (Result& result : results_) result.operand = add_operand(*result.view);
    for (Value& value : values_) {
      if (value.source != nullptr) value.operand = add_operand(*value.source);
    }
    order_axes();
    shape_tiles();
    choose_shared_axis();
    join_pairs();
    find_last_uses();
    place_results();
    emit();
    return std::move(loop_);
  }

 private:
  // What is loaded from `source`, or else computed by `node` from the values `in`.
  struct Value {
    DType dtype;
    const FixedView* source = nullptr;
    const FixedNode* node = nullptr;
    std::array<int, 3> in{kNone, kNone, kNone};
    int operand = kNone;  // of a load; of a computed value, the one that it is written straight to
    int slot = kNone;
    int last_use = kNone;
    std::optional<std::pair<Link, Link>> pair;  // it also does the work of the value that was its operand
  };

  // A view, and the value that it holds at this point of the group.
  struct Place {
    const FixedView* view;
    int value;
    int loaded;              // the value that it held at the start, if that was read
    bool written;            // in all its elements
    std::vector<int> masks;  // the values that say where else it is written
  };

  // A value that is stored to a view (`op` is kCopy) or reduced into it.
  struct Result {
    const FixedView* view;
    int value;
    Op op;
    int mask = kNone;
    int operand = kNone;
  };

  Place* find_place(const FixedView& view) {
    const auto [begin, end] = places_by_buffer_.equal_range(view.buffer);
    const auto found = std::find_if(begin, end, [&](const auto& entry) { return *places_[entry.second].view == view; });
    return found != end ? &places_[found->second] : nullptr;
  }

  Place& add_place(const FixedView& view) {
    places_by_buffer_.emplace(view.buffer, places_.size());
    return places_.emplace_back(Place{&view, kNone, kNone, false});
  }

  int add_value(const Value& value) {
    values_.push_back(value);
    return static_cast<int>(values_.size() - 1);
  }

  int read(const FixedView& view) {
    if (const Place* place = find_place(view)) return place->value;
    Place& place = add_place(view);
    return place.value = place.loaded = add_value({view.dtype, &view});
  }

  void add(const FixedNode& node) {
    Value value{node.output.dtype, nullptr, &node};
    for (size_t i = 0; i < node.inputs.size(); ++i) value.in[i] = read(node.inputs[i]);
    if (node.op == Op::kReduce) return results_.push_back({&node.output, value.in[0], node.attributes.combiner});
    const int result = is_plain_copy(node) ? value.in[0] : add_value(value);
    Place* place = find_place(node.output);
    if (place == nullptr) place = &add_place(node.output);
    place->value = result;
    if (is_masked_write(node)) return place->masks.push_back(value.in[0]);
    place->written = true;
  }

  int add_operand(const FixedView& view) {
    loop_.operands.push_back({view.buffer, view.offset * size_of(view.dtype), size_of(view.dtype), view.strides});
    return static_cast<int>(loop_.operands.size() - 1);
  }

  // The first operand that moves along both axes decides which is the inner one.
  bool is_outside(int64_t axis, int64_t other) const {
    for (const Loop::Operand& operand : loop_.operands) {
      const int64_t stride = std::abs(operand.strides[axis]);
      const int64_t other_stride = std::abs(operand.strides[other]);
      if (stride != 0 && other_stride != 0 && stride != other_stride) return stride > other_stride;
    }
    return false;
  }

  void move_axis(int from, int to) {
    const auto move = [&](FixedDims& dims) {
      const int64_t item = dims[from];
      dims.erase(from);
      dims.insert(to, item);
    };
    move(sizes_);
    for (Loop::Operand& operand : loop_.operands) move(operand.strides);
  }

  // Sorts the axes by stride, joins those that continue each other, and leaves at least two.
  void order_axes() {
    for (int axis = 1; axis < sizes_.rank(); ++axis) {
      int place = axis;
      while (place > 0 && is_outside(axis, place - 1)) --place;
      if (place != axis) move_axis(axis, place);
    }
    for (int axis = sizes_.rank() - 1; axis > 0; --axis) {
      const auto continues = [&](const Loop::Operand& operand) {
        return operand.strides[axis - 1] == operand.strides[axis] * sizes_[axis];
      };
      if (!std::ranges::all_of(loop_.operands, continues)) continue;
      sizes_[axis] *= sizes_[axis - 1];
      sizes_.erase(axis - 1);
      for (Loop::Operand& operand : loop_.operands) operand.strides.erase(axis - 1);
    }
    while (sizes_.rank() < 2) {
      sizes_.insert(0, 1);
      for (Loop::Operand& operand : loop_.operands) operand.strides.insert(0, 0);
    }
  }

  // An outer axis along which an operand is adjacent elements although it jumps along the last one; else kNone.
  int transposed_axis() const {
    constexpr int64_t kShortestJump = 24;  // bytes; fewer rows do not pay for turning whole squares
    for (const Loop::Operand& operand : loop_.operands) {
      if (std::abs(operand.strides.back()) * operand.width < kShortestJump) continue;
      for (int axis = 0; axis < sizes_.rank() - 1; ++axis) {
        if (operand.strides[axis] == 1) return axis;
      }
    }
    return kNone;
  }

  void shape_tiles() {
    int64_t width = 1;
    for (const Value& value : values_) width = std::max(width, size_of(value.dtype));
    const int64_t elements = kTileBytes / width * (width == 8 ? 2 : 1);
    const int rows = sizes_.rank() - 2;
    const int transposed = transposed_axis();
    if (transposed != kNone) {
      move_axis(transposed, rows);
    } else if (sizes_[rows] * sizes_.back() < elements / 8) {
      move_axis(static_cast<int>(std::max_element(sizes_.begin(), sizes_.end() - 1) - sizes_.begin()), rows);
    }
    // Rows that are long enough are read where they lie. Shorter ones are gathered, several to a tile.
    const int64_t most_columns = transposed != kNone ? elements / std::min<int64_t>(sizes_[rows], 16) : elements;
    const int64_t columns = sizes_.back();
    loop_.tile_columns = std::min(columns, round_up(divide_up(columns, divide_up(columns, most_columns)), 16));
    const bool long_rows = transposed == kNone && columns * width >= kTileBytes / 4;
    loop_.tile_rows = long_rows ? 1 : std::clamp<int64_t>(elements / loop_.tile_columns, 1, sizes_[rows]);
    loop_.register_bytes = round_up(loop_.tile_rows * loop_.tile_columns * width, kCacheLine) + kCacheLine;
    loop_.sizes = sizes_;
  }

  void choose_shared_axis() {
    constexpr int64_t kEnough = 32;
    const int last = sizes_.rank() - 1;
    int64_t most = 1;
    for (int axis = 0; axis <= last && most < kEnough; ++axis) {
      const auto reduces = [&](const Result& result) { return loop_.operands[result.operand].strides[axis] == 0; };
      const int64_t step = axis == last ? loop_.tile_columns : axis == last - 1 ? loop_.tile_rows : 1;
      if (divide_up(sizes_[axis], step) <= most || std::ranges::any_of(results_, reduces)) continue;
      most = divide_up(sizes_[axis], step);
      loop_.shared_axis = axis;
    }
    int64_t work = 0;
    for (const Loop::Operand& operand : loop_.operands) work += is_uniform(operand) ? 0 : operand.width / 2;
    for (const Value& value : values_) {
      if (value.node != nullptr) work += work_of(value.node->op) * divide_up(size_of(value.dtype), 4);
    }
    loop_.work = work * sizes_.product();
  }

  // Whether a tile's elements are adjacent in the operand's memory, and whether they are all one element.
  bool is_adjacent(const Loop::Operand& operand) const {
    const int64_t row_stride = operand.strides[sizes_.rank() - 2];
    return (operand.strides.back() == 1 || sizes_.back() == 1) &&
           (loop_.tile_rows == 1 || (row_stride == sizes_.back() && loop_.tile_columns == sizes_.back()));
  }
  bool is_uniform(const Loop::Operand& operand) const {
    return operand.strides.back() == 0 && (loop_.tile_rows == 1 || operand.strides[sizes_.rank() - 2] == 0);
  }

  bool is_scalar(const Value& value) const {
    return value.source != nullptr && value.slot == kNone && is_uniform(loop_.operands[value.operand]);
  }

  // What a sum or a product of floats does to its operand `side`.
  static std::optional<Link> link_of(const Value& value, int side) {
    if (value.node == nullptr || value.pair || !is_float(value.dtype)) return std::nullopt;
    if (value.node->op == Op::kSub) return side == 0 ? Link::kSub : Link::kSubFrom;
    if (value.node->op == Op::kAdd) return Link::kAdd;
    return value.node->op == Op::kMul ? std::optional(Link::kMul) : std::nullopt;
  }

  void join_pairs() {
    std::vector<int> uses(values_.size());
    for (const Result& result : results_) ++uses[result.value];
    for (const Value& value : values_) {
      for (const int in : value.in) {
        if (in != kNone) ++uses[in];
      }
    }
    for (Value& value : values_) {
      for (int side = 0; side < 2 && link_of(value, side); ++side) {
        Value& inner = values_[value.in[side]];
        if (uses[value.in[side]] != 1 || !link_of(inner, 0)) continue;
        const int lead = is_scalar(values_[inner.in[0]]) ? 1 : 0;
        value.pair = {*link_of(inner, lead), *link_of(value, side)};
        value.in = {inner.in[lead], inner.in[1 - lead], value.in[1 - side]};
        inner = {inner.dtype};
      }
    }
  }

  void find_last_uses() {
    for (int i = 0; i < std::ssize(values_); ++i) {
      for (const int in : values_[i].in) {
        if (in != kNone) values_[in].last_use = i;
      }
    }
    for (const Result& result : results_) {
      values_[result.value].last_use = kToTheEnd;
      if (result.mask != kNone) values_[result.mask].last_use = kToTheEnd;
    }
  }

  // A value is computed straight into memory, unless what lies there is still needed. That is copied out first if
  // another store needs it, since stores come in no particular order.
  void place_results() {
    for (const Result& result : results_) {
      if (result.op != Op::kCopy) continue;
      const int old = find_place(*result.view)->loaded;
      Value& value = values_[result.value];
      if (old != kNone && values_[old].last_use == kToTheEnd) load_to_register(values_[old]);
      if (result.mask != kNone) continue;
      const bool free = old == kNone || values_[old].last_use <= result.value || values_[old].slot != kNone;
      if (free && value.node != nullptr && value.operand == kNone && is_adjacent(loop_.operands[result.operand])) {
        value.slot = value.operand = result.operand;
      }
    }
  }

  // Loads all come before the first instruction, so each gets a register that no earlier instruction has used.
  int new_register() { return static_cast<int>(loop_.operands.size() + loop_.registers++); }

  void load_to_register(Value& value) {
    if (value.slot != kNone) return;
    value.slot = new_register();
    loop_.loads.push_back(
        {kernels_.load(value.dtype), static_cast<uint32_t>(value.operand), static_cast<uint32_t>(value.slot)});
  }

  uint32_t slot_of(Value& value) {
    if (value.slot != kNone) return value.slot;
    if (is_adjacent(loop_.operands[value.operand])) return value.operand;
    load_to_register(value);
    return value.slot;
  }

  MapKernel kernel_for(const Value& value, unsigned scalars) const {
    const DType dtype = value.node->inputs.back().dtype;
    if (value.pair) return kernels_.pair(value.pair->first, value.pair->second, dtype, scalars);
    if (value.node->op != Op::kCopy) return kernels_.map(value.node->op, dtype, scalars);
    return scalars == 0 ? kernels_.convert(dtype, value.dtype) : nullptr;
  }

  // A scalar that no kernel takes as one is spread over a register.
  Loop::Instruction select(const Value& value) {
    const int arity = value.pair ? 3 : info(value.node->op).arity;
    unsigned scalars = 0;
    for (int i = 0; i < arity; ++i) scalars |= is_scalar(values_[value.in[i]]) ? 1U << i : 0;
    while (scalars != 0 && kernel_for(value, scalars) == nullptr) scalars &= scalars - 1;
    Loop::Instruction instruction{kernel_for(value, scalars)};
    for (int i = 0; i < arity; ++i) {
      Value& in = values_[value.in[i]];
      instruction.in[i] = (scalars >> i & 1U) != 0 ? in.operand : slot_of(in);
    }
    return instruction;
  }

  void emit() {
    std::vector<int> spare;
    const auto release = [&](int user) {
      for (const int in : values_[user].in) {
        if (in == kNone || values_[in].last_use != user) continue;
        values_[in].last_use = kNone;
        if (values_[in].slot >= std::ssize(loop_.operands)) spare.push_back(values_[in].slot);
      }
    };
    for (int i = 0; i < std::ssize(values_); ++i) {
      Value& value = values_[i];
      if (value.node == nullptr) continue;
      Loop::Instruction instruction = select(value);
      const bool in_place = std::ranges::all_of(
          value.node->inputs, [&](const FixedView& in) { return size_of(in.dtype) == size_of(value.dtype); });
      if (in_place) release(i);
      if (value.slot == kNone) {
        if (spare.empty()) spare.push_back(new_register());
        value.slot = spare.back();
        if (value.last_use != kNone) spare.pop_back();
      }
      release(i);
      instruction.out = value.slot;
      loop_.instructions.push_back(instruction);
    }
    for (const Result& result : results_) emit_store(result);
  }

  void emit_store(const Result& result) {
    Value& value = values_[result.value];
    const auto operand = static_cast<uint32_t>(result.operand);
    if (result.mask != kNone) {
      loop_.masked_stores.push_back(
          {kernels_.masked_store(value.dtype), operand, slot_of(value), slot_of(values_[result.mask])});
      return;
    }
    if (result.op == Op::kCopy) {
      if (value.slot != result.operand) loop_.stores.push_back({kernels_.store(value.dtype), operand, slot_of(value)});
      return;
    }
    loop_.stores.push_back({kernels_.accumulate(result.op, value.dtype), operand, slot_of(value)});
    loop_.totals.push_back({operand, span_of(*result.view).high + 1, neutral_bits(result.op, result.view->dtype)});
  }

  const Kernels& kernels_;
  FixedDims sizes_;
  std::vector<Value> values_;
  std::vector<Place> places_;
  std::unordered_multimap<int32_t, size_t> places_by_buffer_;
  std::vector<Result> results_;
  Loop loop_;
};

}  // namespace

Loop compile_loop(std::span<const FixedNode> group, const Kernels& kernels,
                  const std::function<bool(int32_t)>& is_kept) {
  return LoopCompiler(group, kernels).compile(is_kept);
}

}  // namespace legato::cpu
