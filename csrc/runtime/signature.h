// What a compiled region may assume of its arguments and of the framework's state.
#pragma once

#include <vector>

#include "base/object.h"
#include "base/small_vector.h"

namespace legato::runtime {

// Of one run. It borrows its objects.
class Signature {
 public:
  // A copy that outlives the run. It holds no tensor.
  struct Kept {
    std::vector<int64_t> words;
    std::vector<Ref> data;
    std::vector<Ref> state;
  };

  // A tensor counts by type, dtype, device, sizes, strides and the flags that `flag_reads` give; plain data by value.
  // False for anything else.
  bool add_argument(PyObject* argument, Args flag_reads);
  void add_state(PyObject* answer) { state_.push_back(answer); }

  Kept keep() const;
  bool equals(const Kept& other) const;

  // Whether the memory of argument number `index` may be another argument's as well.
  bool shares_memory(size_t index) const;

 private:
  struct Extent {
    uintptr_t begin;
    uintptr_t end;
  };

  SmallVector<int64_t, 128> words_;
  SmallVector<PyObject*, 16> data_;
  SmallVector<PyObject*, 16> state_;
  SmallVector<Extent, 16> extents_;
};

}  // namespace legato::runtime
