// A framework's autograd engine, as its custom nodes show it. `legato.backends.native.table.Autograd` describes it.
#pragma once

#include <functional>
#include <memory>

#include "base/object.h"
#include "tensor/pieces.h"

namespace legato::lower {

class BoundDerivation;
class Table;

// The outputs that a node has saved, by their place among all that it has saved. They refer to the node, so it must not
// own them. Whatever can pass it a gradient does.
using KeptOutputs = std::shared_ptr<std::vector<Ref>>;

// What one node of the autograd graph remembers.
struct Node {
  std::shared_ptr<BoundDerivation> owner;
  size_t piece;
  KeptOutputs parent;

  // The rest is for an engine that does not save tensors itself.
  std::vector<Ref> saved;  // null for an output
  std::vector<Py_ssize_t> versions;
  std::weak_ptr<std::vector<Ref>> outputs;
  std::vector<bool> takes_none;  // for each input: whether it is a parameter, which can do without a gradient
  bool is_released = false;
};

class Engine {
 public:
  Engine(const Table& table, PyObject* description);

  // The `forward` of the node class.
  static Ref forward_function();
  // `context` is the framework's object for the node. Throws unless it is one of ours.
  static Node& node_of(PyObject* context);

  // `tensors` has one for each carrier of the node's owner.
  void add_node(Node node, std::span<Ref> tensors) const;

  // The rest is for a backward pass.
  std::vector<uint8_t> wanted(PyObject* context, const tensor::Piece& piece) const;
  // Throws as eager does if one has been overwritten or freed.
  std::vector<Ref> saved_tensors(PyObject* context, const Node& node, size_t count, KeptOutputs& kept) const;
  // A differentiable copy in the layout of a new tensor from `allocate`. Null if the tensor has other sizes, or no
  // memory.
  Ref copy(PyObject* tensor, const tensor::FixedLayout& layout, const std::function<Ref()>& allocate) const;
  // What `backward` returns for these gradients, some of which may be None.
  Ref answer(const Node& node, Args gradients) const;
  // `arguments` are the context and the seeds. Null if all seeds are plain tensors.
  Ref answer_if_unusual(Args arguments) const;

 private:
  void keep_saved(Node& node, std::span<Ref> tensors, KeptOutputs& outputs) const;
  void add_gates(const Node& node, std::span<Ref> tensors, const KeptOutputs& outputs) const;

  const Table& table_;
  Ref description_;  // it owns all that is borrowed here
  PyObject* apply_;
  PyObject* copy_;
  PyObject* will_need_;
  PyObject* unusual_;
  // These are null unless the nodes are one-shot ones.
  PyObject* gate_ = nullptr;
  PyObject* add_hook_ = nullptr;
  PyObject* version_ = nullptr;
  PyObject* zeros_ = nullptr;
};

}  // namespace legato::lower
