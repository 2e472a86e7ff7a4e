// The guards of all the variants at one position. A prefix that variants share is run once.
#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "guard/step.h"

namespace legato::guard {

// The test that got furthest when no variant passed.
struct Miss {
  std::shared_ptr<const void> variant;  // another thread may take it from its position meanwhile
  Source step = 0;
  Ref found;
};

// A trie, flat: the variants in depth-first order, each with the length of the prefix that it shares with the one
// before. It never changes once made, so a thread can walk it while another makes its successor.
// `Variant` has the member `Steps steps`.
template <class Variant>
class Tree {
 public:
  using Pointer = std::shared_ptr<Variant>;

  Tree() = default;
  explicit Tree(std::span<const Pointer> variants) {
    for (const Pointer& variant : variants) insert(variant);
  }

  // The variant whose guards all pass, with its sources in `loaded`; or null.
  const Pointer* find(Loaded& loaded, Miss& miss) const {
    size_t failed = 0;  // the step at which the last variant that was tried failed
    for (const Branch& branch : branches_) {
      if (loaded.size() > 0 && branch.shared > failed) continue;
      loaded.truncate(branch.shared);
      if (loaded.run(branch.variant->steps)) return &branch.variant;
      failed = loaded.size() - 1;
      if (miss.variant == nullptr || failed > miss.step) {
        miss = {branch.variant, static_cast<Source>(failed), Ref::borrow(loaded[failed])};
      }
    }
    return nullptr;
  }

  bool has(const Steps& steps) const {
    return std::ranges::any_of(branches_, [&](const Branch& branch) { return branch.variant->steps == steps; });
  }

 private:
  struct Branch {
    Pointer variant;
    size_t shared;
  };

  static size_t common_prefix(const Steps& left, const Steps& right) {
    return std::ranges::mismatch(left, right).in1 - left.begin();
  }

  // Before the first variant with which it shares most: the newer one is the likelier to be wanted.
  void insert(const Pointer& variant) {
    size_t place = 0;
    size_t longest = 0;
    for (size_t i = 0; i < branches_.size(); ++i) {
      const size_t shared = common_prefix(variant->steps, branches_[i].variant->steps);
      if (shared > longest) std::tie(place, longest) = std::pair(i, shared);
    }
    if (branches_.empty()) return branches_.push_back({variant, 0});
    const size_t before = std::exchange(branches_[place].shared, longest);
    branches_.insert(branches_.begin() + static_cast<Py_ssize_t>(place), {variant, before});
  }

  std::vector<Branch> branches_;
};

}  // namespace legato::guard
