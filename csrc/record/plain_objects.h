// The identity of numbers, strings, constant tuples and other plain data.
//
// Guards compare these by value, so a replay may meet an equal object in place of the recorded one. This remembers
// the sources that each object came from. Only where its identity matters are guards added that say which it is.
#pragma once

#include "record/guards.h"

namespace legato::record {

// A NaN, or a tuple that holds one. Containers tell these apart by identity alone.
bool holds_nan(PyObject* value);

class PlainObjects {
 public:
  PlainObjects(Origins& origins, Guards& guards) : origins_(origins), guards_(guards) {}

  // A guard has found this value at `source`. A fresh one is the result of a read, which an exit need not hand on.
  void note(Source source, PyObject* value, bool is_fresh);
  // The program can reach these objects without a source.
  void note_code(PyCodeObject* code) { unread_code_.push_back(Ref::borrow(code)); }
  void note_constant(PyObject* value);

  // The source of this very object, after guards that all the ways to it still agree. It is a constant's source for
  // a constant of the code, and `kNoSource` for an object that the segment has made.
  Source locate(PyObject* value);
  // The same for an exit, which gets `kNoSource` for a constant too: it can use the recorded object.
  Source locate_at_exit(PyObject* value);
  // Whether a replay has to hand on another object than this one, or than one of its parts.
  bool varies(PyObject* value);

  // The object at `source` is told from others by its address. So is every NaN.
  void distinguish(Source source, PyObject* value);
  // Guards that those objects are still different ones. It needs the whole segment to be known.
  void guard_distinct();

 private:
  static constexpr uint32_t kNone = ~0U;

  // One way to an object: a source, or an item of what another route leads to.
  struct Route {
    PyObject* object;
    Source source = guard::kNoSource;  // an item's is made when it is first needed
    uint32_t parent = kNone;
    uint32_t index = 0;
    uint32_t previous = kNone;  // the next of the object's routes that no guard covers yet
  };

  struct Known {
    uint32_t unguarded = kNone;  // the latest such route
    Source source = guard::kNoSource;
    bool is_handed_on = false;
  };

  void add(Route route, bool is_fresh);
  Source source_of(uint32_t route);
  bool may_be_constant(PyObject* value);

  Origins& origins_;
  Guards& guards_;
  std::vector<Route> routes_;
  std::vector<Known> known_;
  AddressMap<uint32_t> by_address_;  // one more than the index into `known_`
  std::vector<Ref> unread_code_;
  AddressMap<bool> constants_;
  std::vector<Ref> held_;
  std::vector<PyObject*> nans_;
  std::vector<Source> distinct_;
  AddressMap<uint32_t> distinguished_;  // one more than the source
};

}  // namespace legato::record
