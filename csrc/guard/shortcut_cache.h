// When a guard program's shortcuts are made, and which of them a call tries.
//
// A shortcut holds for one model. Instances of a class share a recording, so each gets a shortcut of its own. They are
// told apart by the address of the *subject*: the variable that most of the guards lead from.
#pragma once

#include <memory>
#include <vector>

#include "base/values.h"
#include "guard/shortcut.h"

namespace legato::guard {

class ShortcutCache {
 public:
  // Null if there is none for the subject in these frames.
  std::shared_ptr<const Shortcut> shortcut_for(Args roots) const {
    if (entries_.empty()) return nullptr;
    const size_t place = place_of(roots);
    return place < entries_.size() ? entries_[place].shortcut : nullptr;
  }

  // Notes that all the steps have been run and have passed, and makes a shortcut when that has happened often enough.
  // `wanted` are the sources that the segment reads.
  void learn(const Steps& steps, std::span<const Source> wanted, const Loaded& loaded);

 private:
  struct Entry {
    const void* subject;  // only compared: the shortcut checks all that it relies on
    std::shared_ptr<const Shortcut> shortcut;
    Snapshot earlier;
    Snapshot snapshot;
    uint64_t long_passes = 0;
    uint64_t next = 1;
  };

  void choose_subject(const Steps& steps);
  const void* subject_in(Args roots) const { return most_ > 1 ? field_at(roots[root_], offset_) : nullptr; }

  // Past the end for a new subject. The last entry that there is room for serves all the later ones.
  size_t place_of(Args roots) const {
    const void* subject = subject_in(roots);
    size_t place = 0;
    while (place < entries_.size() && place + 1 < most_ && entries_[place].subject != subject) ++place;
    return place;
  }

  std::vector<Entry> entries_;
  size_t most_ = 1;
  size_t root_ = 0;
  Py_ssize_t offset_ = 0;
};

}  // namespace legato::guard
