// Builds a graph from operations on tensors, in the order in which eager would run them.
//
// The builder knows no framework: whoever calls it has already promoted types and checked the framework's own rules.
// Whatever does not fit a primitive throws Unsupported.
#pragma once

#include "tensor/graph.h"

namespace legato::tensor {

// What a back end has kernels for.
class Target {
 public:
  // `dtype` is that of the operands. `combiner` only counts for a reduction.
  virtual bool computes(Op op, DType dtype, Op combiner) const = 0;
  virtual bool converts(DType from, DType to) const = 0;

 protected:
  ~Target() = default;
};

// A tensor of eager's. Tensors that share a storage see each other's writes.
struct Tensor {
  Layout layout;
  int32_t storage = 0;
  Size offset;
  bool is_detached = false;

  Tensor with_layout(const Layout& other) const { return {other, storage, offset, is_detached}; }
};

using OptionalTensor = std::optional<Tensor>;

// A complex tensor as floats, with a last axis for the two parts. Any other stays as it is.
Tensor as_real(const Tensor& tensor);
// The reverse.
Tensor as_complex(const Tensor& parts);

class Builder {
 public:
  explicit Builder(const Target& target) : target_(target) {}

  // The next argument of a run, which points to the tensor's first element.
  Tensor input(const Layout& layout, bool is_tracked = false);
  // Makes the tensor's whole storage the next argument of a run. Call it after the last operation.
  void output(const Tensor& tensor);
  Graph finish() &&;

  // The argument that a tensor is a view of, or -1.
  int32_t argument_of(const Tensor& tensor) const { return storages_[tensor.storage].argument; }
  bool is_written(const Tensor& input) const { return storages_[input.storage].writes > 0; }
  // Whether it needs a gradient. So does each float that is computed from it.
  bool is_tracked(const Tensor& tensor) const { return carries_gradient(graph_, view_of(as_real(tensor))); }
  ValueId value_of(int32_t storage) const { return storages_[storage].value; }
  // The storage of each write so far, in order.
  std::span<const int32_t> written() const { return written_; }
  const Graph& graph() const { return graph_; }
  // Whether it can be an output, as it is.
  bool is_new_and_whole(const Tensor& tensor) const;
  // Whether a tensor is one that an operation made, not a view of one.
  bool is_whole(const Tensor& tensor) const;
  std::span<const Node> nodes() const { return graph_.nodes; }
  // Storages are numbered in the order in which they are made.
  int32_t storages() const { return static_cast<int32_t>(storages_.size()); }

  // A tensor of rank zero that may only be read.
  Tensor constant(DType dtype, double value);
  Tensor constant(DType dtype, int64_t value);
  Tensor size_as_tensor(DType dtype, Size size);
  // Likewise with one axis. The type is int64, float32 or float64.
  Tensor constants(DType dtype, std::span<const double> values);
  // A constant or a size of another graph.
  Tensor adopt(const Graph& other, const Value& value);
  // Its contents are whatever is assigned to it.
  Tensor empty(const Layout& layout);
  Tensor iota(Size count);

  // `offset` counts from the tensor's first element.
  Tensor view(const Tensor& tensor, const Dims& sizes, const Dims& strides, Size offset) const;
  // Broadcasts and converts `from`. The two may overlap.
  void assign(const Tensor& to, const Tensor& from);
  // Writes one element to where the broadcast mask is true. The other elements of an input are not touched.
  void fill_where(const Tensor& to, const Tensor& mask, const Tensor& value);
  // Writes rows to tables, as the primitive does. The indices must be in range.
  void put(const Tensor& tables, const Tensor& indices, const Tensor& rows, Op combiner);

  // The operands are broadcast, and have one type but for kWhere's condition. Halves are rounded from float32.
  Tensor map(Op op, std::span<const Tensor> operands, Order order, Ties ties = Ties::kShared);
  Tensor convert(const Tensor& tensor, DType dtype, Order order);
  // Converts an operand. Under kUnanimous its broadcast axes stay so, and thus have no say in the result's order.
  Tensor promote(const Tensor& tensor, DType dtype, Order order);
  // Keeps the axes whose bits are set with a size of one. The result has the `accumulator_type`.
  Tensor reduce(Op op, const Tensor& tensor, unsigned axes, Order order, Ties ties = Ties::kShared);

  // The results below are row-major. See the table of primitives for what they are.
  Tensor arg_reduce(Op op, const Tensor& tensor);
  Tensor scan(Op op, const Tensor& tensor);
  Tensor arg_sort(Op op, const Tensor& rows, Size count, Selection selection);
  Tensor positions(const Tensor& mask, Size count);
  Tensor gather(const Tensor& tables, const Tensor& indices, bool from_end, int64_t frozen_row = -1);
  Tensor scatter(const Tensor& rows, const Tensor& indices, Size count);
  Tensor softmax(const Tensor& tensor, bool logarithm, double least);
  Tensor normalize(const Tensor& tensor, const OptionalTensor& scale, const OptionalTensor& shift, double epsilon);
  Tensor matmul(const Tensor& a, const Tensor& b, const OptionalTensor& bias);
  Tensor grouped_matmul(const Tensor& a, const Tensor& b, const Tensor& ends);
  Tensor quantized_matmul(const Tensor& a, const Tensor& b, const OptionalTensor& bias, const Tensor& sums,
                          const Tensor& scales, double levels);
  Tensor nibble_matmul(const Tensor& a, const Tensor& b, const Tensor& scales);
  Tensor pad(const Tensor& tensor, const Dims& before, const Dims& after, double value);
  // Of halves it is computed in float32, with the bias, and rounded once.
  Tensor convolution(const Tensor& x, const Tensor& weight, const OptionalTensor& bias, Window window);
  Tensor pool(Op op, const Tensor& x, Window window, double divisor);
  // The result's axes are ordered in memory like the query's.
  Tensor attention(const Tensor& query, const Tensor& key, const Tensor& value, const OptionalTensor& mask,
                   double scale, bool causal);

  // Any primitive, on operands that already have the sizes and the layouts that it needs.
  Tensor apply(Op op, const Layout& result, const std::vector<OptionalTensor>& operands, const Attributes& attributes);
  // Each gives the tensor itself, or else a row-major copy.
  Tensor with_adjacent_rows(const Tensor& tensor);
  Tensor in_row_major(const Tensor& tensor);

 private:
  struct Storage {
    ValueId value;  // that it holds now
    int32_t argument = -1;
    int64_t writes = 0;
  };

  // An image that is another one with zeros around it, as long as neither is written.
  struct Padding {
    Tensor source;
    int64_t source_writes;
    int64_t own_writes;
    Window::Pair before;
    Window::Pair after;
  };

  Tensor add_storage(const Value& value);
  Tensor constant_bits(DType dtype, uint64_t bits);
  View view_of(const Tensor& tensor) const;
  View view_of(const Tensor& tensor, const Dims& sizes) const;
  View row_vector(const OptionalTensor& tensor, DType dtype, Size count);
  bool yields_tracked(DType dtype, const std::vector<View>& inputs) const;
  const Layout& layout_of(int32_t storage) const { return graph_.values[storages_[storage].value].layout; }
  void require_kernel(Op op, DType dtype, Op combiner = Op::kCopy) const;
  View convertible(const View& from, const Layout& to);
  void write(Op op, const Tensor& to, std::vector<View> inputs, const Attributes& attributes = {});
  Tensor add_node(Op op, const Layout& result, std::vector<View> inputs, const Attributes& attributes = {});

  const Target& target_;
  Graph graph_;
  std::vector<Storage> storages_;
  std::vector<int32_t> written_;
  std::map<std::pair<DType, uint64_t>, Tensor> constants_;
  std::map<int32_t, Padding> paddings_;  // by storage
};

}  // namespace legato::tensor
