// An entry of the compile cache: a subgraph, and its specializations by input signature. The GIL guards all of it.
#pragma once

#include <memory>
#include <unordered_map>

#include "lower/specialization.h"

namespace legato::lower {

class Compiled {
 public:
  // The entry for an equal subgraph, and whether it was there already. With `take_all`, nothing is too small to plan.
  static std::pair<std::shared_ptr<Compiled>, bool> find(Subgraph subgraph, bool take_all);
  static void clear_cache();

  // The bytes that all plans take, and their limit, past which the least recently run subgraphs lose theirs.
  static inline int64_t plan_bytes = 0;
  static inline int64_t most_plan_bytes = int64_t{512} << 20;

  Compiled(Subgraph subgraph, bool take_all);
  Compiled(const Compiled&) = delete;
  Compiled& operator=(const Compiled&) = delete;
  ~Compiled();

  const Subgraph& subgraph() const { return subgraph_; }

  // What a run may do, and why it has not been made.
  struct Attempt {
    std::string& refusal;
    bool is_atomic = false;       // no other thread may run unless an op would let it, and a rule's Python would
    bool only_plans = false;      // it only makes the plan
    bool lacks_plan = false;      // for being atomic
    std::optional<uint32_t> cut;  // where to cut the region, whose plan would hold too much memory
  };

  // `values` holds the inputs. True: it also holds every value that escapes. False, or an exception: nothing changed.
  bool run(Values& values, const Lifetimes& lifetimes, Attempt& attempt);

  // Of the first plan.
  const std::string& listing() const { return listing_; }

 private:
  using Signature = SmallVector<int64_t, 128>;

  struct Entry {
    std::vector<int64_t> signature;
    std::optional<Specialization> specialization;
    std::string refusal;  // where there is no specialization
    uint64_t last_used = 0;
    int64_t bytes = 0;
  };
  using Entries = std::unordered_multimap<uint64_t, std::shared_ptr<Entry>>;

  bool needs_gradient(const Values& values) const;
  bool keeps_gil_in_eager(const Values& values) const;
  const char* describe_context(Signature& signature) const;
  const char* describe_arguments(const Values& values, Signature& signature, Location* locations) const;
  std::shared_ptr<Entry> look_up(const Signature& signature);
  void plan(const Values& values, Entry& entry);
  void keep(std::shared_ptr<Entry> entry, const Signature& signature);
  Entries drop_entries();

  const Subgraph subgraph_;
  const bool take_all_;
  std::vector<bool> pinned_;  // for each argument that is a number: its value is part of the signature
  Entries entries_;
  std::shared_ptr<Entry> latest_;
  uint64_t last_run_ = 0;
  int credit_;        // for plans that cost more to make than one run saves
  int failures_ = 0;  // runs in a row whose kernels gave up
  int rest_ = 0;      // calls to leave to replay before the next try
  std::string listing_;
};

}  // namespace legato::lower
