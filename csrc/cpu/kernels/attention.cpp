// Attention and its gradient. Both go through the queries in blocks, and never store all the scores.
#include "cpu/kernels/product.h"
#include "cpu/kernels/rows.h"

namespace legato::cpu::LEGATO_ISA {
namespace {

// Turns scores into weights. Only the first `visible` count. `mask` and `condition` may be null.
template <class T>
void weigh(T* scores, int64_t count, int64_t visible, const Attributes& attributes, const T* mask,
           const uint8_t* condition) {
  const auto scale = static_cast<T>(attributes.scale);
  if (condition != nullptr) {
    const auto fill = static_cast<T>(attributes.fill);
    const bool fills_where = attributes.fills_where;
    for (int64_t i = 0; i < visible; ++i) {
      const T choices[] = {scores[i] * scale, fill};
      scores[i] = choices[(condition[i] != 0) == fills_where ? 1 : 0];
    }
  }
  const T factor = condition != nullptr ? T(1) : scale;
  for_vectors<T>(visible, [&](auto step) {
    const Vector<T> scaled = step.get(scores) * factor;
    step.put(scores, mask != nullptr ? scaled + step.get(mask) : scaled);
  });
  bool masked = attributes.zeros_masked;
  for (int64_t i = 0; i < visible && masked; ++i) masked = scores[i] == -kInfinity<T>;
  if (masked) visible = 0;
  for_vectors<T>(count - visible, [&](auto step) { step.put(scores + visible, Vector<T>(T(0))); });
  if (masked) return;
  const double sum = exponentiate(scores, scores, visible, largest_of(scores, visible), static_cast<T>(attributes.low));
  scale_row(scores, visible, static_cast<T>(1 / sum));
}

// A task is a block of one head's queries, so that the scores stay in the cache and are never stored in full.
template <class T>
bool attention(const FixedNode& node, char* const* bases) {
  constexpr int64_t kBlock = 48;
  const FixedView& query = node.inputs[0];
  const FixedView& key = node.inputs[1];
  const FixedView& value = node.inputs[2];
  const FixedView& mask = node.inputs[3];
  const FixedView& condition = node.inputs[4];
  const int64_t heads = query.sizes[1];
  const int64_t queries = query.sizes[2];
  const int64_t blocks = divide_up(queries, kBlock);
  const int64_t work = query.sizes[0] * heads * queries * key.sizes[2] * (query.sizes[3] + 20);
  return parallel_for(query.sizes[0] * heads * blocks, work, [&](int64_t begin, int64_t end) {
    // Where several blocks meet the same keys, those are transposed once.
    const int64_t stride = round_up(key.sizes[2], 32) + 16;
    T* const scores = static_cast<T*>(scratch(ScratchLevel::kKernel, (kBlock + key.sizes[3]) * stride * sizeof(T)));
    T* const transposed = scores + kBlock * stride;
    bool done = true;
    for (int64_t task = begin; task < end; ++task) {
      const int64_t first = task % blocks * kBlock;
      const int64_t rows = std::min(kBlock, queries - first);
      const int64_t keys = node.attributes.causal ? std::min(first + rows, key.sizes[2]) : key.sizes[2];
      const auto offset = [&](const FixedView& view, int64_t row) {
        const int64_t head = task / blocks % heads / (heads / view.sizes[1]);
        const int64_t batch = task / blocks / heads;
        return batch * view.strides[0] + head * view.strides[1] + row * view.strides[2];
      };
      const auto start = [&](const FixedView& view, int64_t row) {
        return address<T>(view, bases) + offset(view, row);
      };
      const auto matrix = [&](const FixedView& view, int64_t row) {
        return Matrix<const T>{start(view, row), view.strides[2], view.strides[3]};
      };
      Matrix<const T> by_feature = matrix(key, 0).transposed();
      if (blocks > 1) {
        if (task == begin || first == 0) copy_matrix(transposed, stride, by_feature, key.sizes[3], key.sizes[2]);
        by_feature = {transposed, stride, 1};
      }
      done &= multiply<T>({rows, keys, query.sizes[3], matrix(query, first), scores, stride}, by_feature);
      const T* const added = mask ? start(mask, first) : nullptr;
      const uint8_t* const chosen = condition ? address<uint8_t>(condition, bases) + offset(condition, first) : nullptr;
      for (int64_t row = 0; row < rows; ++row) {
        const int64_t visible = node.attributes.causal ? std::min(first + row + 1, keys) : keys;
        weigh<T>(scores + row * stride, keys, visible, node.attributes, mask ? added + row * mask.strides[2] : nullptr,
                 condition ? chosen + row * condition.strides[2] : nullptr);
      }
      const FixedView& out = node.output;
      done &= multiply<T>({rows, value.sizes[3], keys, {scores, stride, 1}, start(out, first), out.strides[2]},
                          matrix(value, 0));
      for (int64_t row = 0; row < rows; ++row) done &= is_finite(start(out, first + row), value.sizes[3]);
      // The values that no query sees count too: a framework may multiply them by zero.
      for (int64_t row = keys; first + rows == queries && row < value.sizes[2]; ++row)
        done &= is_finite(start(value, row), value.sizes[3]);
    }
    return done;
  });
}

// The gradients that one head of keys and values gets from all the queries that read it.
template <class T>
class HeadGradient {
 public:
  static constexpr int64_t kBlock = 64;

  HeadGradient(const FixedNode& node, char* const* bases, int64_t batch, int64_t key_head)
      : node_(node),
        bases_(bases),
        batch_(batch),
        key_head_(key_head),
        keys_(node.inputs[1].sizes[2]),
        features_(node.inputs[1].sizes[3]),
        stride_(round_up(keys_, 32) + 16),
        weights_(static_cast<T*>(
            scratch(ScratchLevel::kKernel, ((2 * kBlock + 2 * features_) * stride_ + keys_ * features_) * sizeof(T)))),
        slopes_(weights_ + kBlock * stride_),
        transposed_{slopes_ + kBlock * stride_, slopes_ + (kBlock + features_) * stride_},
        term_(transposed_[1] + features_ * stride_) {}

  void compute() {
    for (const int part : {1, 2}) {
      copy_matrix(transposed_[part - 1], stride_, operand(part, key_head_, 0).transposed(), features_, keys_);
      const Matrix<T> total = result(part, key_head_, 0);
      for (int64_t key = 0; key < keys_; ++key) std::memset(total.at(key, 0), 0, features_ * sizeof(T));
    }
    const FixedView& query = node_.inputs[0];
    const int64_t group = query.sizes[1] / node_.inputs[1].sizes[1];
    for (int64_t head = key_head_ * group; head < (key_head_ + 1) * group; ++head) {
      for (int64_t first = 0; first < query.sizes[2]; first += kBlock)
        add_block(head, {first, std::min(kBlock, query.sizes[2] - first)});
    }
  }

 private:
  Matrix<const T> operand(int index, int64_t head, int64_t row) const {
    const FixedView& view = node_.inputs[index];
    const T* const start = address<T>(view, bases_) + batch_ * view.strides[0] + head * view.strides[1];
    return {start + row * view.strides[2], view.strides[2], view.strides[3]};
  }

  Matrix<T> result(int index, int64_t head, int64_t row) const {
    T* start = address<T>(node_.output, bases_);
    for (int earlier = 0; earlier < index; ++earlier) start += node_.inputs[earlier].count();
    const FixedDims& sizes = node_.inputs[index].sizes;
    return {start + ((batch_ * sizes[2] + row) * sizes[1] + head) * features_, sizes[1] * features_, 1};
  }

  void add_block(int64_t head, Range rows) {
    const Attributes& attributes = node_.attributes;
    const int64_t keys = attributes.causal ? std::min(rows.first + rows.count, keys_) : keys_;
    const Matrix<const T> queries = operand(0, head, rows.first);
    const Matrix<const T> given = operand(4, head, rows.first);
    multiply<T>({rows.count, keys, features_, queries, weights_, stride_}, {transposed_[0], stride_, 1});
    multiply<T>({rows.count, keys, features_, given, slopes_, stride_}, {transposed_[1], stride_, 1});
    for (int64_t row = 0; row < rows.count; ++row) {
      T* const weights = weights_ + row * stride_;
      T* const slopes = slopes_ + row * stride_;
      const int64_t visible = attributes.causal ? std::min(rows.first + row + 1, keys) : keys;
      weigh<T>(weights, keys, visible, attributes, node_.inputs[3] ? operand(3, head, rows.first + row).data : nullptr,
               nullptr);
      const auto mean =
          static_cast<T>(sum_of<T>(keys, [&](auto step) { return step.get(weights, 0) * step.get(slopes); }));
      const auto scale = static_cast<T>(attributes.scale);
      for_vectors<T>(keys, [&](auto step) { step.put(slopes, step.get(weights) * (step.get(slopes) - mean) * scale); });
    }
    const Matrix<T> own = result(0, head, rows.first);
    multiply<T>({rows.count, features_, keys, {slopes_, stride_, 1}, own.data, own.row_stride},
                operand(1, key_head_, 0));
    add_product(result(1, key_head_, 0), keys, slopes_, queries, rows.count);
    add_product(result(2, key_head_, 0), keys, weights_, given, rows.count);
  }

  // Adds the transpose of a block of scores, times `other`.
  void add_product(Matrix<T> total, int64_t keys, const T* block, Matrix<const T> other, int64_t depth) {
    multiply<T>({keys, features_, depth, {block, 1, stride_}, term_, features_}, other);
    for (int64_t key = 0; key < keys; ++key) {
      T* const row = total.at(key, 0);
      for_vectors<T>(features_, [&](auto step) { step.put(row, step.get(row) + step.get(term_ + key * features_)); });
    }
  }

  const FixedNode& node_;
  char* const* bases_;
  int64_t batch_;
  int64_t key_head_;
  int64_t keys_;
  int64_t features_;
  int64_t stride_;  // between the rows of the next three
  T* weights_;
  T* slopes_;
  T* transposed_[2];  // the keys and the values
  T* term_;
};

template <class T>
bool attention_gradient(const FixedNode& node, char* const* bases) {
  const FixedView& key = node.inputs[1];
  const int64_t work = 3 * node.inputs[0].count() * key.sizes[2];
  return parallel_for(key.sizes[0] * key.sizes[1], work, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task)
      HeadGradient<T>(node, bases, task / key.sizes[1], task % key.sizes[1]).compute();
    return true;
  });
}

}  // namespace

NodeKernel attention_kernel(Op op, DType dtype) {
  return for_float(
      dtype, [&]<class T>(T) -> NodeKernel { return op == Op::kAttention ? attention<T> : attention_gradient<T>; });
}

}  // namespace legato::cpu::LEGATO_ISA
