// The arguments of one run of a region, and the signature that chooses an executable for them.
#pragma once

#include "region/subgraph.h"

namespace legato::region {

class Rooms;

// All that an executable may assume of its arguments and of the framework's state, as words.
//
// A compilation is only bound to signatures with the kinds that it was compiled for. The kinds decide what each of the
// sizes stands for, so no words are needed to separate those.
struct Signature {
  // Adds a little plain data: None, an ellipsis, numbers, and short sequences of those. Without `by_value` a lone
  // number adds its type and a zero. For any other object it adds nothing and gives false.
  bool add_data(PyObject* object, bool by_value);

  // The kinds and then the sizes, as a copy that outlives the run.
  std::vector<int64_t> words() const;
  bool equals(std::span<const int64_t> words) const {
    return words.size() == kinds.size() + sizes.size() && std::ranges::equal(words.first(kinds.size()), kinds) &&
           std::ranges::equal(words.subspan(kinds.size()), sizes);
  }
  uint64_t hash() const;

  SmallVector<int64_t, 128> kinds;  // the state, and the arguments' types, dtypes, ranks, flags and lengths
  SmallVector<int64_t, 128> sizes;  // the tensors' sizes and strides, and the values of numbers
};

inline int64_t word_of(const void* address) { return reinterpret_cast<intptr_t>(address); }

// Where a tensor lies.
struct Location {
  char* data;
  bool writable;
};

// What a back end has read of the framework's state for one run, and is no part of the signature.
struct Context {
  bool tracks_gradients = false;
  bool autocasts = false;
  unsigned watched_errors = 0;  // the floating-point errors that the framework would report
};

// The caller puts the region's inputs in `values`, and finds its outputs there. The region fills in the rest.
struct Arguments {
  explicit Arguments(const Subgraph& subgraph) : subgraph(subgraph), values(subgraph) {}

  size_t size() const { return subgraph.arguments.size(); }
  PyObject* operator[](size_t index) const { return values[subgraph.arguments[index]]; }

  const Subgraph& subgraph;
  Values values;
  Rooms* rooms = nullptr;  // the call's, if there are any. A back end that ignores them never meets a tensor of theirs
  Context context;
  Signature signature;
  size_t state_words = 0;               // how many of the signature's kinds describe the state
  SmallVector<Location, 16> locations;  // one for each argument, and valid for the tensors
};

}  // namespace legato::region
