// Attention. A few queries meet a block of keys at a time, so their scores stay in the first-level cache. What has been
// summed so far is scaled down whenever a block brings a larger score.
//
// With halves, the weights are rounded before they meet the values and their sum is not, as in PyTorch.
#include "cpu/kernels/attention.h"

#include "cpu/kernels/register_tile.h"
#include "cpu/kernels/words.h"

namespace legato::cpu::LEGATO_ISA {
namespace {

constexpr int64_t kQueries = 96;                         // in a task
constexpr int64_t kKeys = kMaxVectors == 4 ? 512 : 480;  // in a block
constexpr int64_t kDirectQueries = 4;  // up to so many, packing the keys and the values costs more than it gains
constexpr int64_t kStrip = rows_for(kMaxVectors);

// One head's part of each operand.
template <class Element, class T>
struct Head {
  Head() = default;
  Head(const FixedNode& node, char* const* bases, int64_t index) {
    const int64_t heads = node.output.sizes[1];
    const auto locate = [&]<class Stored>(Matrix<Stored>& part, const FixedView& view) {
      if (!view) return;
      const int64_t head = index % heads / (heads / view.sizes[1]);
      part = {address<Stored>(view, bases) + index / heads * view.strides[0] + head * view.strides[1], view.strides[2],
              view.sizes[3] == 1 ? 1 : view.strides[3]};
    };
    locate(queries, node.inputs[0]);
    locate(keys, node.inputs[1]);
    locate(values, node.inputs[2]);
    locate(mask, node.inputs[3]);
    locate(condition, node.inputs[4]);
    locate(output, node.output);
  }

  Matrix<const Element> queries{};
  Matrix<const Element> keys{};
  Matrix<const Element> values{};
  Matrix<const T> mask{};
  Matrix<const uint8_t> condition{};
  Matrix<Element> output{};
};

// One thread's tasks.
template <class Words>
class Attender {
  using Format = Words::Format;
  using Element = Words::Element;
  using T = Words::T;
  using V = Vector<T>;
  static constexpr int64_t kInAWord = Words::kInAWord;
  static constexpr int64_t kPanel = kWidestPanel<T>;
  static constexpr double kUnit = sizeof(T) == 4 ? M_LOG2E : 1;  // floats' weights are powers of two

 public:
  Attender(const FixedNode& node, char* const* bases)
      : node_(node),
        bases_(bases),
        queries_(node.inputs[0].sizes[2]),
        keys_(node.inputs[1].sizes[2]),
        depth_(node.inputs[0].sizes[3]),
        features_(node.inputs[2].sizes[3]),
        is_direct_(kInAWord == 1 && is_direct(node)),
        scales_late_(!node.inputs[3] && !node.inputs[4] && node.attributes.scale > 0x1p-64 &&
                     node.attributes.scale <= 1),
        factor_(static_cast<T>(kUnit * (scales_late_ ? static_cast<T>(node.attributes.scale) : 1))),
        // A floor is relative to the largest score of all.
        block_(node.attributes.low == -kInfinity<double> ? std::min(keys_, kKeys) : keys_),
        stride_(round_up(block_, 2 * kLanes<T>) + kLanes<T>),
        cuts_(features_),
        width_(cuts_.vectors * kLanes<T>),
        padded_keys_(round_up(keys_, 2 * kLanes<T>)) {
    const int64_t packed = is_direct_ ? 0 : padded_keys_ * (depth_ + width_) / kInAWord + 2 * kLanes<T>;
    const int64_t own = kStrip * stride_ + std::min(queries_, kQueries) * width_;
    scores_ = static_cast<T*>(scratch(ScratchLevel::kKernel, (own + packed + kStrip * depth_) * sizeof(T)));
    totals_ = scores_ + kStrip * stride_;
    packed_keys_ = scores_ + own;
    packed_values_ = packed_keys_ + padded_keys_ * depth_ / kInAWord + kLanes<T>;
    room_ = packed_keys_ + packed;
  }

  static bool is_direct(const FixedNode& node) {
    const auto has_rows = [&](int operand) { return node.inputs[operand].strides[3] == 1; };
    return node.inputs[0].sizes[2] <= kDirectQueries && has_rows(0) && has_rows(1) && has_rows(2);
  }

  // The heads of the whole batch are counted through. False if a result is not finite.
  bool attend(int64_t head, Range queries) {
    const Element* const earlier_keys = head_.keys.data;
    head_ = {node_, bases_, head};
    is_cold_ = head_.keys.data != earlier_keys;
    if (!is_direct_) pack();
    look_ahead(head, queries);
    std::fill_n(largest_, queries.count, -kInfinity<T>);
    std::fill_n(sums_, queries.count, 0.0);
    const int64_t seen = visible_to(queries.first + queries.count - 1);
    for (int64_t first = 0; first < seen; first += block_) {
      for (int64_t row = 0, height = 0; row < queries.count; row += height) {
        height = is_direct_ ? 1 : next_rows(queries.count - row, kStrip);
        const Range keys{first, std::min(block_, visible_to(queries.first + row + height - 1) - first)};
        for (Lookahead& one : ahead_) one.advance();
        if (keys.count > 0) meet({queries.first + row, height}, row, keys);
      }
    }
    bool done = give(queries);
    // The values that no query sees count too: a framework may multiply them by zero.
    for (int64_t key = seen; queries.first + queries.count == queries_ && key < keys_; ++key) {
      widen<Format>(totals_, head_.values.at(key, 0), features_);
      done &= is_finite(totals_, features_);
    }
    return done;
  }

 private:
  int64_t visible_to(int64_t query) const { return node_.attributes.causal ? std::min(query + 1, keys_) : keys_; }

  // A head's rows lie far apart, where the processor does not fetch them by itself.
  void look_ahead(int64_t head, Range queries) {
    if (is_direct_) return;
    const int64_t calls = divide_up(queries.count, kStrip) * divide_up(keys_, block_);
    const int64_t end = queries.first + queries.count;
    const bool moves_on = end == queries_ && head + 1 < node_.output.sizes[0] * node_.output.sizes[1];
    const Head<Element, T> next = moves_on ? Head<Element, T>(node_, bases_, head + 1) : head_;
    const int64_t first = end % queries_;
    const bool has_new_keys = next.keys.data != head_.keys.data;
    ahead_[0] = {head_.output.from(queries.first, 0).area(queries.count, features_), calls};
    ahead_[1] = {next.queries.from(first, 0).area(std::min(kQueries, queries_ - first), depth_), calls};
    ahead_[2] = {has_new_keys ? next.keys.area(keys_, depth_) : Area{}, calls};
    ahead_[3] = {has_new_keys ? next.values.area(keys_, features_) : Area{}, calls};
  }

  // Tasks that follow each other often share their keys and values.
  void pack() {
    const Matrix<const Element> keys = head_.keys.transposed();
    const Matrix<const Element> values = head_.values;
    if (std::pair(keys.data, values.data) == packed_from_) return;
    packed_from_ = {keys.data, values.data};
    for (int64_t key = 0; key < keys_; key += kPanel) {
      const int64_t count = std::min(kPanel, keys_ - key);
      Words::pack(packed_keys_ + key * depth_ / kInAWord, round_up(count, kLanes<T>), keys.from(0, key), depth_, count);
    }
    for (int64_t panel = 0, at = 0; panel < cuts_.count; at += cuts_.width(panel++)) {
      const int64_t width = cuts_.width(panel);
      Words::pack(packed_values_ + at * padded_keys_ / kInAWord, width, values.from(0, at), keys_,
                  std::min(width, features_ - at));
    }
  }

  // `row` is the first query's place in the task.
  void meet(Range queries, int64_t row, Range keys) {
    is_direct_ ? score_directly(queries.first, keys) : score(queries, keys);
    const int64_t length = round_up(keys.count, kLanes<T>);
    for (int64_t i = 0; i < queries.count; ++i) {
      const int64_t query = queries.first + i;
      const int64_t count = std::clamp<int64_t>(visible_to(query) - keys.first, 0, keys.count);
      T* const scores = scores_ + i * stride_;
      if (!scales_late_) {
        const auto row_of = [&](auto matrix) {
          return matrix.data != nullptr ? matrix.at(query, 0) + keys.first : nullptr;
        };
        adjust_scores(scores, count, node_.attributes, row_of(head_.mask), row_of(head_.condition));
      }
      for (int64_t at = count / kLanes<T> * kLanes<T>; at < length; at += kLanes<T>)
        store(scores + at, Remainder<T>{at, count - at}.only(load(scores + at), -kInfinity<T>));
    }
    is_direct_ ? weigh<1>({row, 1}, length) : weigh<kStrip>({row, queries.count}, length);
    is_direct_ ? mix_directly(row, keys) : mix(row, queries.count, keys);
  }

  // A block starts at a panel, since it is either the only one or a whole number of them.
  void score(Range queries, Range keys) {
    const Matrix<const T> left = Words::rows(head_.queries.from(queries.first, 0), queries.count, depth_, room_);
    for (int64_t done = 0; done < keys.count; done += kPanel) {
      const int64_t key = keys.first + done;
      const int64_t width = round_up(std::min(kPanel, keys_ - key), kLanes<T>);
      const int64_t vectors = divide_up(std::min(kPanel, keys.count - done), kLanes<T>);
      const T* const panel = packed_keys_ + key * depth_ / kInAWord;
      outer_tile_for<T>(queries.count, vectors, kInAWord == 2)({left,
                                                                panel,
                                                                width,
                                                                depth_ / kInAWord,
                                                                scores_ + done,
                                                                stride_,
                                                                kLanes<T>,
                                                                false,
                                                                {reinterpret_cast<const char*>(panel), 0}});
    }
  }

  void mix(int64_t row, int64_t height, Range keys) {
    const int64_t words = divide_up(keys.count, kInAWord);
    for (int64_t panel = 0, at = 0; panel < cuts_.count; at += cuts_.width(panel++)) {
      const int64_t width = cuts_.width(panel);
      const OuterTile<T> kernel = outer_tile_for<T>(height, width / kLanes<T>, kInAWord == 2);
      for (int64_t done = 0; done < words; done += kSumLength) {
        const T* const values = packed_values_ + (at * padded_keys_ + keys.first * width) / kInAWord + done * width;
        kernel({{scores_ + done, stride_, 1},
                values,
                width,
                std::min(kSumLength, words - done),
                totals_ + row * width_ + at,
                width_,
                kLanes<T>,
                keys.first + done > 0,
                {reinterpret_cast<const char*>(values), 0}});
      }
    }
  }

  // A decoder's cache comes from memory, and the processor does not follow the order in which a vector of rows is read.
  void fetch_ahead(int64_t key) const {
    constexpr int64_t kKeysAhead = 48;
    constexpr int64_t kInALine = kCacheLine / sizeof(Element);
    for (int64_t row = key; row < std::min(key + kLanes<T>, keys_); ++row) {
      const Element* const later = head_.keys.at(std::min(row + kKeysAhead, keys_ - 1), 0);
      for (int64_t at = 0; at < depth_; at += kInALine) __builtin_prefetch(later + at, 0, 2);
      for (int64_t at = 0; at < features_; at += kInALine) __builtin_prefetch(head_.values.at(row, at), 0, 2);
    }
  }

  // A vector of keys at a time. Past the last key it repeats that.
  [[gnu::flatten]] void score_directly(int64_t query, Range keys) {
    const Element* const own = head_.queries.at(query, 0);
    const Matrix<const Element> all = head_.keys.from(keys.first, 0);
    for (int64_t done = 0; done < keys.count; done += kLanes<T>) {
      V sums[kLanes<T>];
      LEGATO_UNROLL
      for (V& sum : sums) sum = V(T(0));
      const int64_t last = keys.count - done - 1;
      if (is_cold_) fetch_ahead(keys.first + done);
      for_vectors<T>(depth_, [&](auto step) {
        const V factors = Format::get(step, own);
        const Element* key = all.at(done, 0);
        LEGATO_UNROLL
        for (int64_t i = 0; i < kLanes<T>; ++i) {
          sums[i] = xsimd::fma(factors, Format::get(step, key), sums[i]);
          key += i < last ? all.row_stride : 0;
        }
      });
      store(scores_ + done, sums_of_lanes<T>(sums));
    }
  }

  [[gnu::flatten]] void mix_directly(int64_t row, Range keys) {
    constexpr int64_t kChains = 4;
    const Matrix<const Element> values = head_.values.from(keys.first, 0);
    const T* const weights = scores_;
    T* const total = totals_ + row * width_;
    for_vectors<T>(features_, [&](auto step) {
      V sums[kChains] = {V(T(0)), V(T(0)), V(T(0)), V(T(0))};
      const auto add = [&](V& sum, int64_t key) {
        sum = xsimd::fma(V(weights[key]), Format::get(step, values.at(key, 0)), sum);
      };
      int64_t key = 0;
      for (; key + kChains <= keys.count; key += kChains) {
        LEGATO_UNROLL
        for (int64_t i = 0; i < kChains; ++i) add(sums[i], key + i);
      }
      for (; key < keys.count; ++key) add(sums[0], key);
      const V sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
      store(total + step.at, keys.first > 0 ? load(total + step.at) + sum : sum);
    });
  }

  // For a score's distance below the largest.
  LEGATO_INLINE static V weight_of(V distance, V factor, V floor) {
    const V exponent = larger(floor, distance * factor);
    if constexpr (sizeof(T) == 4) {
      return exp2_up_to_one(exponent);
    } else {
      return exp(exponent);
    }
  }

  // Turns whole vectors of scores into weights. The rows go side by side, and past the last it repeats that.
  template <int kRows>
  [[gnu::flatten]] void weigh(Range rows, int64_t length) {
    const V factor(factor_);
    const V floor(static_cast<T>(std::max(node_.attributes.low * kUnit, sizeof(T) == 4 ? -127 : -kInfinity<double>)));
    T* scores[kRows];
    V origins[kRows];
    V sums[kRows];
    LEGATO_UNROLL
    for (int64_t i = 0; i < kRows; ++i) {
      scores[i] = scores_ + std::min(i, rows.count - 1) * stride_;
      origins[i] = V(largest_[rows.first + std::min(i, rows.count - 1)]);
      sums[i] = V(T(0));
    }
    for (int64_t at = 0; at < length; at += kLanes<T>) {
      LEGATO_UNROLL
      for (int i = 0; i < kRows; ++i) origins[i] = larger(load(scores[i] + at), origins[i]);
    }
    // While every key is masked the weights are zeros, unless there is a floor, which makes them NaN.
    const V lowest(node_.attributes.low != -kInfinity<double> ? -kInfinity<T> : std::numeric_limits<T>::lowest());
    LEGATO_UNROLL
    for (int64_t i = 0; i < kRows; ++i) {
      const T largest = xsimd::reduce_max(origins[i]);
      origins[i] = larger(lowest, V(largest));
      if (i >= rows.count) continue;
      const int64_t row = rows.first + i;
      if (sums_[row] != 0 && largest > largest_[row]) {
        const T shrinking = weight_of(V(largest_[row] - largest), factor, floor).get(0);
        sums_[row] *= shrinking;
        scale_row(totals_ + row * width_, width_, shrinking);
      }
      largest_[row] = largest;
    }
    for (int64_t at = 0; at < length; at += kLanes<T>) {
      V weights[kRows];
      LEGATO_UNROLL
      for (int i = 0; i < kRows; ++i) weights[i] = weight_of(load(scores[i] + at) - origins[i], factor, floor);
      LEGATO_UNROLL
      for (int i = 0; i < kRows; ++i) {
        sums[i] += weights[i];
        if constexpr (kInAWord == 2) {
          Format::write(reinterpret_cast<Element*>(scores[i]) + at, weights[i]);
        } else {
          store(scores[i] + at, Format::rounded(weights[i]));
        }
      }
    }
    LEGATO_UNROLL
    for (int64_t i = 0; i < kRows; ++i) {
      if (i < rows.count) sums_[rows.first + i] += xsimd::reduce_add(sums[i]);
    }
  }

  [[gnu::flatten]] bool give(Range queries) const {
    V unusual(T(0));  // turns NaN at the first result that is not finite
    for (int64_t row = 0; row < queries.count; ++row) {
      const bool is_masked = sums_[row] == 0 && node_.attributes.zeros_masked;
      const T factor = is_masked ? T(1) : static_cast<T>(1 / sums_[row]);
      const T* const total = totals_ + row * width_;
      Element* const output = head_.output.at(queries.first + row, 0);
      for_vectors<T>(features_, [&](auto step) {
        const V result = step.get(total, 0) * factor;
        Format::put(step, output, result);
        unusual |= result * T(0);
      });
    }
    return !xsimd::any(xsimd::isnan(unusual));
  }

  const FixedNode& node_;
  char* const* bases_;
  int64_t queries_;
  int64_t keys_;
  int64_t depth_;         // the features of a query or a key
  int64_t features_;      // of a value
  bool is_direct_;        // nothing is packed
  bool is_cold_ = false;  // the task before had other keys
  bool scales_late_;      // the scores stay as they are, and the scale is part of `factor_`
  T factor_;              // from a difference of scores to a weight's exponent
  int64_t block_;
  int64_t stride_;  // between rows of scores
  PanelCuts<T> cuts_;
  int64_t width_;  // of a row of totals
  int64_t padded_keys_;
  T* scores_;
  T* totals_;  // for each query of the task, the weighted values so far
  T* packed_keys_;
  T* packed_values_;
  T* room_;
  std::pair<const Element*, const Element*> packed_from_;
  Head<Element, T> head_;
  Lookahead ahead_[4];
  T largest_[kQueries];
  double sums_[kQueries];  // of the weights
};

template <class Words>
bool attention(const FixedNode& node, char* const* bases) {
  const FixedDims& sizes = node.inputs[0].sizes;
  const int64_t blocks = divide_up(sizes[2], kQueries);
  const int64_t work =
      sizes[0] * sizes[1] * std::max(sizes[2], kDirectQueries) * node.inputs[1].sizes[2] * (sizes[3] + 20);
  return parallel_for(sizes[0] * sizes[1] * blocks, work, [&](int64_t begin, int64_t end) {
    Attender<Words> attender(node, bases);
    bool done = true;
    for (int64_t task = begin; task < end; ++task) {
      const int64_t first = task % blocks * kQueries;
      done &= attender.attend(task / blocks, {first, std::min(kQueries, sizes[2] - first)});
    }
    return done;
  });
}

bool bfloat16_attention(const FixedNode& node, char* const* bases) {
#ifdef __AVX512F__
  const auto has_words = [&](int operand) { return node.inputs[operand].strides[2] % 2 == 0; };
  if (multiplies_pairs() && !Attender<Paired>::is_direct(node) && node.inputs[0].sizes[3] % 2 == 0 && has_words(0) &&
      has_words(1))
    return attention<Paired>(node, bases);
#endif
  return attention<Single<BFloat16>>(node, bases);
}

}  // namespace

NodeKernel attention_kernel(DType dtype) {
  if (is_half(dtype)) return dtype == DType::kBFloat16 ? bfloat16_attention : attention<Single<Float16>>;
  return for_float(dtype, []<class T>(T) -> NodeKernel { return attention<Single<Plain<T>>>; });
}

}  // namespace legato::cpu::LEGATO_ISA
