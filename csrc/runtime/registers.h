// The values of one run of a graph.
#pragma once

#include <array>
#include <memory>

#include "graph/graph.h"
#include "region/rooms.h"

namespace legato::runtime {

class Monitor;
class Tally;
struct Stitch;

class Registers : NonCopyable {
 public:
  explicit Registers(const graph::Graph& graph) : constants_(graph.constants.data()), size_(graph.values.size()) {
    if (size_ > kInline) {
      heap_ = std::make_unique<PyObject*[]>(size_);
      slots_ = heap_.get();
    }
  }
  ~Registers() {
    for (size_t i = 0; i < size_; ++i) Py_XDECREF(slots_[i]);
  }

  // Null for a value that is not computed yet, or already released.
  PyObject* operator[](graph::ValueId id) const {
    return graph::is_constant(id) ? constants_[graph::index_of(id)].get() : slots_[graph::index_of(id)];
  }
  void set(graph::ValueId id, Ref value) { Py_XDECREF(std::exchange(slots_[graph::index_of(id)], value.release())); }
  Ref take(graph::ValueId id) { return Ref::steal(std::exchange(slots_[graph::index_of(id)], nullptr)); }

  // What a call that should have returned None gave instead.
  Ref unexpected;
  const Stitch* failed = nullptr;  // the innermost statement of a stitched graph that did
  Tally* tally = nullptr;
  Monitor* monitor = nullptr;
  region::Rooms* rooms = nullptr;  // null in a stitched segment

 private:
  static constexpr size_t kInline = 12;

  const Ref* constants_;
  size_t size_;
  std::array<PyObject*, kInline> inline_{};
  std::unique_ptr<PyObject*[]> heap_;
  PyObject** slots_ = inline_.data();
};

}  // namespace legato::runtime
