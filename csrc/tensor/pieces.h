// Cuts a graph's backward pass into pieces, each of which becomes one node of the framework's autograd graph.
//
// A piece ends at each result that needs a gradient, so the engine sees eager's graph wherever a user can hold a
// tensor. The nodes that one set of results shares are a piece of their own, so that no gradient is computed twice.
#pragma once

#include <functional>

#include "tensor/builder.h"

namespace legato::tensor {

// One tensor of the framework's, and the arguments of a graph that lie in it.
struct Carrier {
  struct Member {
    ValueId value;     // whose elements it holds, laid out as they are in that value. kNoValue for a gap
    int32_t argument;  // -1 for a gap
    Size bytes;
    bool is_tracked;
  };

  bool is_tracked() const { return std::ranges::any_of(members, &Member::is_tracked); }

  Layout layout;  // of a block, only the dtype
  std::vector<Member> members;
  // A block is a flat tensor that no user sees. It holds what a piece keeps, or what it hands to others, one value
  // after another. The gradient of a block is laid out as the block is, which is all that higher derivatives need.
  bool is_block = false;
};

// A graph with the tensors that it is called with, and then those that it gives.
struct Function {
  Graph graph;
  std::vector<Carrier> carriers;
  size_t inputs = 0;
};

// Carriers are named by their place in the function.
struct Piece {
  std::vector<uint32_t> nodes;  // those that its gradients flow through, in order
  std::vector<int32_t> inputs;  // the carriers that get a gradient from it
  std::vector<int32_t>
      outputs;  // the carriers that give it one: results or blocks for other pieces, and then its own blocks
  size_t results = 0;
  std::vector<int32_t> saved;                  // the carriers that its backward pass reads
  std::string defect;                          // why it has no backward pass, or nothing
  mutable std::optional<size_t> usual_target;  // among `inputs`: the one that a pass has singled out before
};

// A node has no derivative.
struct Underivable : Unsupported {
  Underivable(const Unsupported& cause, size_t node) : Unsupported(cause), node(node) {}

  size_t node;
};

// Whether the backward pass of a node may read a value from the user's tensor, which is so where eager's does. Any
// other is copied, so that the user can overwrite it as in eager.
using Borrows = std::function<bool(size_t node, ValueId value)>;

// Each piece comes after those whose outputs it takes. It adds what they keep to the function's results. Throws
// Underivable.
std::vector<Piece> cut_into_pieces(Function& function, const Target& target, const Borrows& borrows);

// One piece for all results of a backward pass, or none if they need no gradient. A failure is left as its defect.
std::vector<Piece> as_one_piece(Function& function, const Target& target);

}  // namespace legato::tensor
