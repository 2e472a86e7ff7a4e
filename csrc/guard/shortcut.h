// The fast path over a long guard program: identity and stamps.
//
// Most of a model is the same objects in the same unchanged dicts on every call. A shortcut is made from two
// evaluations that both passed. What was the same in both is then confirmed by comparing words of memory, and only
// the rest of the steps are run. It never says that the guards fail, only that it cannot tell.
#pragma once

#include <vector>

#include "guard/step.h"

namespace legato::guard {

// What one evaluation loaded. These addresses are only compared.
struct Snapshot {
  Snapshot() = default;
  Snapshot(const Steps& steps, const Loaded& loaded);

  // Whatever differs from the earlier one, unless that is empty, will equal nothing.
  void blur(const Snapshot& earlier);

  std::vector<const void*> values;
  std::vector<uint64_t> stamps;  // of the dicts
};

class Shortcut {
 public:
  // `wanted` are the sources that the segment reads.
  Shortcut(const Steps& steps, std::span<const Source> wanted, const Snapshot& before, const Loaded& now);

  // True if the guards pass; source `wanted[i]` is then in `loaded[outputs()[i]]`.
  bool run(Loaded& loaded) const;
  std::span<const Source> outputs() const { return outputs_; }

  // Whether all that the probes cover is as it was. It runs no Python.
  bool probes_pass(Args roots) const;
  // The steps that the probes do not cover.
  std::span<const Source> varying() const { return varying_; }
  // After `run`, and while the probes still pass: loads the other sources too. Source `s` is then at `places()[s]`.
  void load_the_rest(Loaded& loaded) const;
  std::span<const Source> places() const { return places_; }

 private:
  friend class ShortcutPlanner;

  // The probes run in order, and no Python runs between them. Each reads only objects that earlier ones have shown
  // to be alive, which is why none of these pointers need own anything.
  struct Word {
    const void* address;
    uint64_t expected;
  };
  // The item `key` of `dict`; or if there is no dict, the field at `offset` in a root.
  struct Lookup {
    uint32_t words_before;
    uint32_t root;
    Py_ssize_t offset;
    PyObject* dict;
    PyObject* key;
    PyObject* expected;
  };

  bool words_pass(size_t first, size_t last) const;

  std::vector<Word> words_;
  std::vector<Lookup> lookups_;
  std::vector<PyObject*> fixed_;  // the first registers of `rest_`
  Steps rest_;
  std::vector<PyObject*> unneeded_;  // the other values that never vary, each once
  std::vector<Source> outputs_;
  std::vector<Source> varying_;
  std::vector<Source> places_;
  std::vector<Ref> kept_;  // constants, so that no other value can take their address
};

}  // namespace legato::guard
