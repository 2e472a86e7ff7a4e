// The compile cache: for each subgraph and back end, its compilations, and its executables by signature. The GIL guards
// all of it. Freeing anything may run Python, so things leave the cache before they are freed.
#pragma once

#include <unordered_map>

#include "region/costs.h"

namespace legato::region {

// A place in a ring that is ordered by use. One link is the ring's head, and stands for no item.
struct Link {
  Link() = default;
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;

  bool is_alone() const { return older == this; }
  void leave() {
    newer->older = older;
    older->newer = newer;
    newer = older = this;
  }
  void become_newest(Link& head) {
    if (head.older == this) return;
    leave();
    newer = &head;
    older = std::exchange(head.older, this);
    older->newer = this;
  }

  Link* newer = this;  // the head's is the oldest item
  Link* older = this;  // the head's is the newest item
};

// Its link orders the entries that hold memory by their last run.
class CacheEntry : private Link {
 public:
  // The entry for an equal subgraph, back end and `takes_all`, and whether it was there already.
  static std::pair<std::shared_ptr<CacheEntry>, bool> find(std::shared_ptr<Backend> backend, Subgraph subgraph,
                                                           bool takes_all);
  // Empties the cache. The regions that exist keep their entries.
  static void clear_cache();

  // The memory that all entries hold, and its limit. Past that, the least recently run entries lose what they hold.
  static inline int64_t total_bytes = 0;
  static inline int64_t most_bytes = int64_t{512} << 20;

  CacheEntry(std::shared_ptr<Backend> backend, Subgraph subgraph, bool takes_all);
  ~CacheEntry() { drop_all(); }

  // Runs the prologue and reads the signature. Each gives null, or why replay must run the call.
  const char* prepare(Arguments& arguments) const;
  const char* describe_arguments(Arguments& arguments) const;

  // What to do for one signature.
  struct Answer {
    std::shared_ptr<Executable> executable;
    std::string refusal;         // why there is none
    bool is_over_quota = false;  // the refusal only holds for regions that have used up their quota
  };
  // It gives null for an unknown signature. The answer is valid until Python next runs.
  const Answer* look_up(const Signature& signature);
  void keep(const Signature& signature, Answer answer);

  // Tries each compilation for the signature's kinds, the most recently used first. It gives null if none fits.
  std::shared_ptr<Executable> bind(const Arguments& arguments);
  std::vector<std::shared_ptr<Compilation>> compilations_for(const Signature& signature) const;
  // It gives false if the compilation was there already.
  bool add(const Signature& signature, const std::shared_ptr<Compilation>& compilation);

  // Makes the values of these arguments a part of all later signatures.
  void pin(const std::vector<bool>& arguments);

  const std::shared_ptr<Backend> backend;
  const Subgraph subgraph;
  Budget budget;
  Ref notes;            // the back end's own
  std::string listing;  // of the latest compilation

 private:
  struct Item : Link {
    uint64_t hash = 0;
    std::vector<int64_t> signature;
    Answer answer;
    int64_t bytes = 0;
  };
  // By the hash of the signature. Of two signatures with one hash, only the later is kept.
  using Items = std::unordered_map<uint64_t, Item>;
  struct Candidate {
    std::vector<int64_t> kinds;
    std::shared_ptr<Compilation> compilation;
  };

  Items::node_type make_room(uint64_t hash, bool is_executable);
  Items extract_items();
  void drop_all();
  void charge(int64_t bytes);

  const bool takes_all_;
  const uint64_t hash_;
  std::vector<bool> pinned_;
  std::vector<Candidate> candidates_;  // the most recently used first
  Items items_;
  Link items_by_use_;
  std::optional<uint64_t> on_trial_;  // the latest executable, if its signature has come only once
  std::vector<uint64_t> seen_once_;   // the signatures whose trial has ended without a second call
  int64_t bytes_ = 0;
  // The lengths of the latest signature's two parts, for which the next one reserves room.
  size_t latest_kinds_ = 0;
  size_t latest_sizes_ = 0;
};

}  // namespace legato::region
