// Finds where a region must end so that memory is freed about when eager frees it.
//
// A region holds all that it reads until its end. If it makes large results while large tensors from before it die, it
// would hold both the old and the new.
#pragma once

#include "lower/recipe.h"

namespace legato::lower {

class Lifetimes {
 public:
  // `storages` numbers the graph's values so that those that share memory are equal. It is negative where not known.
  Lifetimes(const ir::Graph& graph, std::span<const int32_t> storages);

  // The statements of the extent that should each start a new region. It goes by the recorded sizes.
  std::vector<uint32_t> find_cuts(const Extent& extent) const;

 private:
  // A large allocation.
  struct Life {
    int64_t bytes;
    uint32_t born;  // kNoStatement for an input of the graph
    uint32_t died;
  };

  std::vector<Life> lives_;
};

}  // namespace legato::lower
