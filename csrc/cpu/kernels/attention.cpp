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

// One thread's tasks.
template <class Words>
class Attender {
  using Format = Words::Format;
  using Element = Words::Element;
  using T = Words::T;
  using V = Vector<T>;
  static constexpr int64_t kInAWord = Words::kInAWord;
  static constexpr int64_t kPanel = kWidestPanel<T>;

 public:
  Attender(const FixedNode& node, char* const* bases)
      : node_(node),
        bases_(bases),
        queries_(node.inputs[0].sizes[2]),
        keys_(node.inputs[1].sizes[2]),
        depth_(node.inputs[0].sizes[3]),
        features_(node.inputs[2].sizes[3]),
        is_direct_(kInAWord == 1 && is_direct(node)),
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

  // False if a result is not finite.
  bool attend(int64_t batch, int64_t head, Range queries) {
    batch_ = batch;
    head_ = head;
    if (!is_direct_) pack();
    std::fill_n(largest_, queries.count, -kInfinity<T>);
    std::fill_n(sums_, queries.count, 0.0);
    std::memset(totals_, 0, queries.count * width_ * sizeof(T));
    const int64_t seen = visible_to(queries.first + queries.count - 1);
    for (int64_t first = 0; first < seen; first += block_) {
      for (int64_t row = 0, height = 0; row < queries.count; row += height) {
        height = is_direct_ ? 1 : next_rows(queries.count - row, kStrip);
        const Range keys{first, std::min(block_, visible_to(queries.first + row + height - 1) - first)};
        if (keys.count > 0) meet({queries.first + row, height}, row, keys);
      }
    }
    bool done = true;
    for (int64_t row = 0; row < queries.count; ++row) done &= give(queries.first + row, row);
    // The values that no query sees count too: a framework may multiply them by zero.
    for (int64_t key = seen; queries.first + queries.count == queries_ && key < keys_; ++key) {
      widen<Format>(totals_, matrix(node_.inputs[2], key).data, features_);
      done &= is_finite(totals_, features_);
    }
    return done;
  }

 private:
  int64_t visible_to(int64_t query) const { return node_.attributes.causal ? std::min(query + 1, keys_) : keys_; }

  // This head's part of an operand, from that row on.
  template <class Stored = const Element>
  Matrix<Stored> matrix(const FixedView& view, int64_t row) const {
    if (!view) return {};
    const int64_t head =
        view.sizes[1] == node_.output.sizes[1] ? head_ : head_ / (node_.output.sizes[1] / view.sizes[1]);
    const int64_t offset = batch_ * view.strides[0] + head * view.strides[1] + row * view.strides[2];
    return {address<Stored>(view, bases_) + offset, view.strides[2], view.sizes[3] == 1 ? 1 : view.strides[3]};
  }

  // Tasks that follow each other often share their keys and values.
  void pack() {
    const Matrix<const Element> keys = matrix(node_.inputs[1], 0).transposed();
    const Matrix<const Element> values = matrix(node_.inputs[2], 0);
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
    T largest[kStrip];
    int64_t counts[kStrip];
    for (int64_t i = 0; i < queries.count; ++i) {
      const int64_t query = queries.first + i;
      counts[i] = std::clamp<int64_t>(visible_to(query) - keys.first, 0, keys.count);
      const T* const mask = matrix<const T>(node_.inputs[3], query).data;
      const uint8_t* const condition = matrix<const uint8_t>(node_.inputs[4], query).data;
      largest[i] = adjust_scores(scores_ + i * stride_, counts[i], node_.attributes,
                                 mask != nullptr ? mask + keys.first : nullptr,
                                 condition != nullptr ? condition + keys.first : nullptr);
    }
    for (int64_t i = 0; i < queries.count; ++i)
      weigh(scores_ + i * stride_, counts[i], keys.count, row + i, largest[i]);
    is_direct_ ? mix_directly(row, keys) : mix(row, queries.count, keys);
  }

  // A block starts at a panel, since it is either the only one or a whole number of them.
  void score(Range queries, Range keys) {
    const Matrix<const T> left = Words::rows(matrix(node_.inputs[0], queries.first), queries.count, depth_, room_);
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
                true,
                {reinterpret_cast<const char*>(values), 0}});
      }
    }
  }

  // A vector of keys at a time. Past the last key it repeats that.
  [[gnu::flatten]] void score_directly(int64_t query, Range keys) {
    const Element* const own = matrix(node_.inputs[0], query).data;
    const Matrix<const Element> all = matrix(node_.inputs[1], keys.first);
    for (int64_t done = 0; done < keys.count; done += kLanes<T>) {
      V sums[kLanes<T>];
      LEGATO_UNROLL
      for (V& sum : sums) sum = V(T(0));
      const int64_t last = keys.count - done - 1;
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
    const Matrix<const Element> values = matrix(node_.inputs[2], keys.first);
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
      store(total + step.at, load(total + step.at) + ((sums[0] + sums[1]) + (sums[2] + sums[3])));
    });
  }

  // Turns `count` scores into weights, and fills them up with zeros to `length`, and to a whole word.
  [[gnu::flatten]] void weigh(T* scores, int64_t count, int64_t length, int64_t row, T largest) {
    if (largest > largest_[row]) {
      if (sums_[row] != 0) {
        const T factor = exp(V(largest_[row] - largest)).get(0);
        sums_[row] *= factor;
        scale_row(totals_ + row * width_, width_, factor);
      }
      largest_[row] = largest;
    }
    // While every key is masked the weights are zeros, unless there is a floor, which makes them NaN.
    const V least(static_cast<T>(node_.attributes.low));
    const bool has_floor = node_.attributes.low != -kInfinity<double>;
    const T origin = largest_[row] == -kInfinity<T> && !has_floor ? T(0) : largest_[row];
    sums_[row] += sum_of<T>(count, [&](auto step) {
      const V weights = step.only(exp(larger(least, step.get(scores, origin) - origin)));
      store(scores + step.at, kInAWord == 1 ? Format::rounded(weights) : weights);
      return weights;
    });
    for (int64_t at = round_up(count, kLanes<T>); at < length; at += kLanes<T>) store(scores + at, V(T(0)));
    if constexpr (kInAWord == 2)
      narrow<Format>(reinterpret_cast<Element*>(scores), scores, round_up(length, kLanes<T>));
  }

  bool give(int64_t query, int64_t row) const {
    T* const total = totals_ + row * width_;
    const bool is_masked = sums_[row] == 0 && node_.attributes.zeros_masked;
    scale_row(total, width_, is_masked ? T(1) : static_cast<T>(1 / sums_[row]));
    narrow<Format>(matrix<Element>(node_.output, query).data, total, features_);
    return is_finite(total, features_);
  }

  const FixedNode& node_;
  char* const* bases_;
  int64_t queries_;
  int64_t keys_;
  int64_t depth_;     // the features of a query or a key
  int64_t features_;  // of a value
  bool is_direct_;    // nothing is packed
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
  int64_t batch_ = 0;
  int64_t head_ = 0;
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
      done &= attender.attend(task / blocks / sizes[1], task / blocks % sizes[1],
                              {first, std::min(kQueries, sizes[2] - first)});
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
