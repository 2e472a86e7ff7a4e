// The tensors that one call grows step by step, such as a cache of keys, while nothing but kernels can see them.
//
// Such a tensor is eager's in its type, its sizes and its strides. But its elements may still be *owed*: they lie in a
// *room*, which has space after each row, so that the next step only adds to them. A tensor is *settled* before
// anything else could read it: it gets its elements, and is forgotten here. That cannot fail.
#pragma once

#include <cstdlib>
#include <memory>
#include <unordered_map>
#include <vector>

#include "base/object.h"

namespace legato::region {

class Rooms : NonCopyable {
 public:
  // All its lengths count bytes.
  struct Room {
    std::unique_ptr<char, void (*)(void*)> data{nullptr, std::free};
    int64_t pitch = 0;
    int64_t used = 0;  // of each row, by the longest tensor
  };
  // A row-major tensor's own memory.
  struct Rows {
    char* data;
    int64_t count;
    int64_t bytes;  // of each
  };

  ~Rooms() { settle_all(); }

  // Whether any tensor has been added.
  bool is_used() const { return is_used_; }
  bool is_empty() const { return grown_.empty() && private_.empty(); }
  // Whether it must be told of all that is stored in an object that is not private.
  bool watches_stores() const;
  bool holds(PyObject* object) const { return grown_.contains(object); }
  size_t size() const { return grown_.size(); }

  // Whether it has grown by rows like these for so long, unseen, that it is likely to go on.
  bool is_worth_a_room(PyObject* tensor, int64_t rows) const;
  // For a tensor that is: a room with its elements, and the rest of `row` bytes for the caller to write.
  std::shared_ptr<Room> extend(PyObject* tensor, int64_t row, int64_t pitch);
  // Kernels have made a new tensor from `old`. Its elements are in `room`, unless that is null.
  void add(PyObject* tensor, const Rows& rows, std::shared_ptr<Room> room, PyObject* old);

  // Gives it a copy of what it is owed, for a check.
  void show(PyObject* tensor) const;
  // Settles whatever could be reached through the object, which may be null, and takes none of it for private any more.
  void expose(PyObject* object) {
    if (!is_empty() && object != nullptr) settle_through(object);
  }
  void settle_all() {
    if (!is_empty()) keep_only({});
  }

  // Settles all but those among these objects, which only the call's own frames can reach.
  void keep_only(std::vector<PyObject*> private_objects) noexcept;
  // As of then, unless it has been exposed since.
  bool is_private(PyObject* object) const;

  // An estimate of the time that the copies would have taken.
  int64_t saved_nanoseconds() const { return saved_bytes_ / kBytesInANanosecond; }
  // For tests.
  static inline uint64_t copies_saved = 0;

 private:
  static constexpr int64_t kBytesInANanosecond = 5;

  struct Grown {
    Ref tensor;
    Rows rows;
    std::shared_ptr<Room> room;
    int steps;  // that it has grown unseen
  };

  void settle_through(PyObject* object);
  bool search(PyObject* object, int& left);
  static void fill(const Grown& grown);
  static void settle(Grown& grown);

  std::unordered_map<PyObject*, Grown> grown_;
  std::vector<PyObject*> private_;  // sorted
  int64_t saved_bytes_ = 0;
  bool is_used_ = false;
};

}  // namespace legato::region
