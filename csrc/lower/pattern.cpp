#include "lower/pattern.h"

#include "lower/python_size.h"

namespace legato::lower {
namespace {

using tensor::Size;

// An unrolled loop can bring thousands of changing numbers. Those past this many are constants.
constexpr size_t kMostSymbols = 64;

// Likewise beyond this magnitude, which no size has.
constexpr int64_t kLargestSymbol = int64_t{1} << 53;

// The fastest first. Of two with equal strides, the shorter comes first.
tensor::FixedDims axes_in_memory(const tensor::FixedLayout& layout) {
  const auto key = [&](int64_t axis) { return std::pair(std::abs(layout.strides[axis]), layout.sizes[axis]); };
  tensor::FixedDims axes;
  for (int axis = layout.rank(); axis-- > 0;) {
    int place = axes.rank();
    while (place > 0 && key(axis) < key(axes[place - 1])) --place;
    axes.insert(place, axis);
  }
  return axes;
}

// The inner sum is of bytes, which compilers turn into vectors.
int64_t count_adjacent(const char* data, int64_t length) {
  constexpr int64_t kBlock = 240;
  int64_t total = 0;
  for (; length >= kBlock; length -= kBlock, data += kBlock) {
    uint8_t part = 0;
    for (int64_t i = 0; i < kBlock; ++i) part += data[i] != 0 ? 1 : 0;
    total += part;
  }
  return total + length - std::count(data, data + length, 0);
}

int64_t count_from(const char* data, const tensor::FixedLayout& layout, int axis) {
  if (axis == layout.rank()) return *data != 0 ? 1 : 0;
  if (axis == layout.rank() - 1 && layout.strides[axis] == 1) return count_adjacent(data, layout.sizes[axis]);
  int64_t total = 0;
  for (int64_t i = 0; i < layout.sizes[axis]; ++i)
    total += count_from(data + i * layout.strides[axis], layout, axis + 1);
  return total;
}

}  // namespace

int64_t count_truths(const adapter::Memory& mask) {
  const tensor::FixedLayout& layout = mask.layout;
  return layout == row_major(layout.dtype, layout.sizes) ? count_adjacent(mask.data, layout.count())
                                                         : count_from(mask.data, layout, 0);
}

Pattern::Pattern(const Table& table, const region::Request& request, std::span<const Pattern* const> earlier,
                 bool has_symbols)
    : has_symbols_(has_symbols) {
  const region::Arguments& arguments = request.arguments;
  region::Signature signature;
  std::vector<int64_t> numbers;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const size_t start = starts_.emplace_back(words_.size());
    adapter::Memory memory;
    flags_.emplace_back();
    if (!signature.add_data(arguments[i], true)) {
      tensor::require(adapter::view_memory(arguments[i], memory), region::kLostMemory);
      flags_[i] = flags_of(table, arguments.context, arguments[i]);
      add_tensor(signature, arguments[i], memory, flags_[i], false);
    }
    dtypes_.push_back(memory.layout.dtype);
    for (size_t at = start; at < signature.sizes.size(); ++at) words_.push_back({signature.sizes[at]});
    if (memory.layout.dtype == tensor::DType::kBool) words_.back().has_varied = words_.back().is_ignored = true;
    if (PyLong_CheckExact(arguments[i])) {
      words_[start].has_varied = true;
      if (numbers.size() < kMostSymbols) numbers.push_back(words_[start].value);
    }
    const graph::ValueId id = request.site.values[arguments.subgraph.arguments[i]];
    if (graph::is_constant(id)) continue;
    const std::vector<int64_t>& recorded = request.site.graph.value(id).tensor.sizes;
    for (int axis = 0; axis < memory.layout.rank() && axis < std::ssize(recorded); ++axis)
      words_[start + axis].has_varied = recorded[axis] != memory.layout.sizes[axis];
  }
  starts_.push_back(words_.size());
  const std::span<const int64_t> kinds(arguments.signature.kinds.data(), arguments.signature.kinds.size());
  tensor::require(std::ranges::equal(signature.kinds, kinds.subspan(arguments.state_words)), region::kLostMemory);

  // The first lowering also expects a word to vary if the program computes with its very value.
  for (size_t i = 0; i < words_.size(); ++i) {
    Word& word = words_[i];
    word.is_expected_to_vary = earlier.empty() && std::ranges::find(numbers, word.value) != numbers.end();
    for (const Pattern* other : earlier)
      word.has_varied |= other->words_[i].has_varied || other->words_[i].value != word.value;
  }
}

Size Pattern::take(Word& word) {
  const bool is_special =
      (word.value >= -1 && word.value <= 1) || word.value > kLargestSymbol || word.value < -kLargestSymbol;
  if (!has_symbols_ || is_special || !(word.has_varied || word.is_expected_to_vary)) return word.value;
  const auto known = std::ranges::find(symbol_sizes_, word.value, &Size::hint);
  if (known != symbol_sizes_.end()) return word.size.emplace(*known);
  if (symbol_sizes_.size() == kMostSymbols) return word.value;
  return word.size.emplace(symbol_sizes_.emplace_back(symbols_->add_symbol(word.value)));
}

// A stride that continues another axis is that axis' stride times its size, so that a dense tensor is known to be so.
tensor::Layout Pattern::next_tensor() {
  const size_t argument = next_argument_++;
  const auto rank = static_cast<int>(starts_[argument + 1] - starts_[argument]) / 2;
  Word* const sizes = words_.data() + starts_[argument];
  Word* const strides = sizes + rank;
  tensor::Layout layout{dtypes_[argument]};
  for (int axis = 0; axis < rank; ++axis) {
    layout.sizes.push_back(take(sizes[axis]));
    layout.strides.push_back(strides[axis].value);
    strides[axis].is_expected_to_vary = false;
  }
  Size continued;
  for (const int64_t axis : axes_in_memory(hints_of(layout))) {
    Word& stride = strides[axis];
    if (continued.hint() != stride.value) {
      layout.strides[axis] = take(stride);
    } else if (!continued.is_constant()) {
      layout.strides[axis] = stride.size.emplace(continued);
    }
    continued = layout.strides[axis] * layout.sizes[axis];
  }
  return layout;
}

Size Pattern::truths(size_t argument, PyObject* mask) {
  Word& word = words_[starts_[argument + 1] - 1];
  if (word.is_ignored) {
    adapter::Memory memory;
    tensor::require(adapter::view_memory(mask, memory), region::kLostMemory);
    word.value = count_truths(memory);
    word.is_ignored = false;
  }
  return take(word);
}

Ref Pattern::next_data(PyObject* object) {
  Word* word = words_.data() + starts_[next_argument_++];
  const Word* const end = words_.data() + starts_[next_argument_];
  const Ref replaced = replace_leaves(object, [&](PyObject* leaf) {
    if (!PyLong_CheckExact(leaf) && !PyFloat_CheckExact(leaf)) return Ref();
    tensor::require(word != end, region::kLostMemory);
    Word& own = *word++;
    return size_in(leaf) && !take(own).is_constant() ? to_python(*own.size) : Ref();
  });
  return replaced ? replaced : Ref::borrow(object);
}

std::optional<tensor::Bindings> Pattern::match(std::span<const int64_t> sizes) {
  SmallVector<int64_t, 8> values;
  for (const Size symbol : symbol_sizes_) values.push_back(symbol.hint());
  for (size_t i = 0; i < words_.size(); ++i) {
    const Word& word = words_[i];
    if (word.is_ignored) continue;
    if (!word.size && sizes[i] != word.value) return std::nullopt;
    if (!word.size) continue;
    const auto symbol = std::ranges::find(symbol_sizes_, word.size->identity(), &Size::identity);
    if (symbol != symbol_sizes_.end()) values[symbol - symbol_sizes_.begin()] = sizes[i];
  }
  std::optional<tensor::Bindings> bindings = symbols_->bind({values.data(), values.size()});
  if (!bindings) return std::nullopt;
  for (size_t i = 0; i < words_.size(); ++i) {
    const Word& word = words_[i];
    if (word.size && !word.is_ignored && (*bindings)(*word.size) != sizes[i]) return std::nullopt;
  }
  for (size_t i = 0; i < words_.size(); ++i) words_[i].has_varied |= sizes[i] != words_[i].value;
  return bindings;
}

}  // namespace legato::lower
