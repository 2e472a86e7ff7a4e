// The gradient of attention. It goes through the queries in blocks, and computes their weights again.
#include "cpu/kernels/attention.h"
#include "cpu/kernels/product.h"

namespace legato::cpu::LEGATO_ISA {
namespace {

// Turns scores into weights. Only the first `visible` count. `mask` may be null.
template <class T>
void weigh(T* scores, int64_t count, int64_t visible, const Attributes& attributes, const T* mask) {
  const T largest = adjust_scores(scores, visible, attributes, mask, nullptr);
  bool masked = attributes.zeros_masked;
  for (int64_t i = 0; i < visible && masked; ++i) masked = scores[i] == -kInfinity<T>;
  if (masked) visible = 0;
  for_vectors<T>(count - visible, [&](auto step) { step.put(scores + visible, Vector<T>(T(0))); });
  if (masked) return;
  const double sum = exponentiate(scores, scores, visible, largest, static_cast<T>(attributes.low));
  scale_row(scores, visible, static_cast<T>(1 / sum));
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
      weigh<T>(weights, keys, visible, attributes, node_.inputs[3] ? operand(3, head, rows.first + row).data : nullptr);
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

NodeKernel attention_gradient_kernel(DType dtype) {
  return for_float(dtype, []<class T>(T) -> NodeKernel { return attention_gradient<T>; });
}

}  // namespace legato::cpu::LEGATO_ISA
