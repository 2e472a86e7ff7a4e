// Reverse-mode differentiation: the backward graph of one piece.
#pragma once

#include "tensor/pieces.h"

namespace legato::tensor {

// What one backward pass is given, and what it is asked for.
struct Question {
  enum class Seed : uint8_t { kAbsent, kPlain, kTracked };

  auto operator<=>(const Question&) const = default;

  std::vector<Seed> seeds;      // for each of the piece's outputs: its gradient
  std::vector<uint8_t> wanted;  // for each of its inputs
  bool is_tracked = false;      // the gradients will be differentiated in turn
  bool is_row_major = false;    // so must all gradients be. Otherwise each lies as its input does, if that is dense
};

struct Backward {
  // It takes what the piece has saved, and then the seeds that are present.
  Function function;
  // For each of the piece's inputs: the carrier of its gradient, or -1 if that is not wanted or not reached.
  std::vector<int32_t> gradients;
};

// Throws Underivable.
Backward derive(const Function& forward, const Piece& piece, const Question& question, const Target& target);

// A value that the derivative of a node reads.
struct Need {
  ValueId value;
  size_t node;
  bool is_for_kernel;
};

// All that any backward pass of the piece reads, but for literals. Throws Underivable.
std::vector<Need> needs_of(const Function& forward, const Piece& piece, const Target& target);

// A backward graph can make such a value for itself.
inline bool is_literal(const Value& value) {
  return value.origin == Value::Origin::kConstant || value.origin == Value::Origin::kSize;
}

}  // namespace legato::tensor
