// Decides which words of a region's signature are symbols, and finds the symbols' values in later signatures.
#pragma once

#include "adapter/memory.h"
#include "lower/table.h"
#include "region/backend.h"

namespace legato::lower {

struct TensorFlags {
  bool is_tracked = false;  // it needs a gradient
  bool is_cached = false;   // by autocast
};

// A size or a stride is a symbol once it has differed from the recording's or from an earlier lowering's. So is each
// int among the arguments, since the recorder has found that to change. The values -1, 0 and 1 are always constants,
// and equal values share a symbol. A tensor of bools has one more word, which says how often it is true.
class Pattern {
 public:
  // Without `has_symbols` every word is a constant. Throws Unsupported if the arguments have changed their kinds.
  Pattern(const Table& table, const region::Request& request, std::span<const Pattern* const> earlier,
          bool has_symbols);

  // These give the arguments in terms of the symbols. One of them must be called for each argument, in order.
  tensor::Layout next_tensor();
  Ref next_data(PyObject* object);
  // The plan does not depend on the value of this argument, which is a number.
  void ignore(size_t argument) { words_[starts_[argument]].is_ignored = true; }
  bool is_ignored(size_t argument) const { return words_[starts_[argument]].is_ignored; }
  // Of an argument that is a tensor of bools. They are counted, and the plan depends on them, only once this is asked.
  tensor::Size truths(size_t argument, PyObject* mask);

  TensorFlags flags(size_t argument) const { return flags_[argument]; }
  tensor::Symbols& symbols() const { return *symbols_; }
  int64_t bytes() const { return std::ssize(words_) * int64_t{sizeof(Word)} + symbols_->bytes(); }

  // Takes the sizes of a signature with the same kinds. Empty unless they fit, and meet the symbols' conditions.
  std::optional<tensor::Bindings> match(std::span<const int64_t> sizes);

 private:
  struct Word {
    int64_t value;
    std::optional<tensor::Size> size;  // empty if it is a constant
    bool has_varied = false;
    bool is_expected_to_vary = false;
    bool is_ignored = false;
  };

  tensor::Size take(Word& word);

  std::shared_ptr<tensor::Symbols> symbols_ = std::make_shared<tensor::Symbols>();
  std::vector<tensor::Size> symbol_sizes_;
  bool has_symbols_;
  std::vector<Word> words_;
  std::vector<size_t> starts_;  // of each argument's words, and then the end
  std::vector<tensor::DType> dtypes_;
  std::vector<TensorFlags> flags_;  // for each argument
  size_t next_argument_ = 0;
};

inline TensorFlags flags_of(const Table& table, const region::Context& context, PyObject* tensor) {
  return {context.tracks_gradients && table.needs_gradient(tensor), context.autocasts && table.is_cached(tensor)};
}

int64_t count_truths(const adapter::Memory& mask);

// Adds a tensor as the native back end sees it. A mask's truths are only counted `by_value`.
inline void add_tensor(region::Signature& signature, PyObject* object, const adapter::Memory& memory, TensorFlags flags,
                       bool by_value) {
  const tensor::FixedLayout& layout = memory.layout;
  signature.kinds.push_back(region::word_of(Py_TYPE(object)));
  signature.kinds.push_back((flags.is_cached ? 1 << 17 : 0) + (flags.is_tracked ? 1 << 16 : 0) + layout.rank() * 256 +
                            static_cast<int>(layout.dtype));
  signature.sizes.append({layout.sizes.begin(), layout.sizes.end()});
  signature.sizes.append({layout.strides.begin(), layout.strides.end()});
  if (layout.dtype == tensor::DType::kBool) signature.sizes.push_back(by_value ? count_truths(memory) : 0);
}

}  // namespace legato::lower
