#include "region/cache.h"

#include <list>

#include "base/limits.h"

namespace legato::region {
namespace {

constexpr size_t kMostStepsInCache = 1'000'000;
constexpr size_t kMostCompilations = 32;
// An entry remembers fewer signatures the longer its subgraph is.
constexpr size_t kMostSignatures = 256;
constexpr size_t kMostStepsInSignatures = 100'000;

// The most recently used stands first.
std::list<std::shared_ptr<CacheEntry>>& cache() {
  static auto& entries = *new std::list<std::shared_ptr<CacheEntry>>;
  return entries;
}

// The entries that hold memory, whether or not they are still in the cache.
Link entries_by_run;

}  // namespace

std::pair<std::shared_ptr<CacheEntry>, bool> CacheEntry::find(std::shared_ptr<Backend> backend, Subgraph subgraph,
                                                              bool takes_all) {
  const uint64_t hash = subgraph.hash();
  // Comparing may run Python, and so let another thread at the cache.
  std::vector<std::shared_ptr<CacheEntry>> similar;
  for (const std::shared_ptr<CacheEntry>& other : cache()) {
    if (other->hash_ == hash && other->takes_all_ == takes_all) similar.push_back(other);
  }
  const auto found = std::ranges::find_if(
      similar, [&](const auto& other) { return other->subgraph == subgraph && other->backend->equals(*backend); });
  const bool is_hit = found != similar.end();
  auto entry = is_hit ? *found : std::make_shared<CacheEntry>(std::move(backend), std::move(subgraph), takes_all);
  cache().remove(entry);
  cache().push_front(entry);
  auto first_out = cache().begin();
  for (size_t count = 0, steps = 0; first_out != cache().end() && count < limits.cached_regions; ++first_out, ++count) {
    steps += (*first_out)->subgraph.steps.size();
    if (steps > kMostStepsInCache) break;
  }
  std::list<std::shared_ptr<CacheEntry>> dropped;
  dropped.splice(dropped.end(), cache(), first_out, cache().end());
  return {std::move(entry), is_hit};
}

void CacheEntry::clear_cache() { std::list<std::shared_ptr<CacheEntry>>().swap(cache()); }

CacheEntry::CacheEntry(std::shared_ptr<Backend> backend, Subgraph subgraph, bool takes_all)
    : backend(std::move(backend)),
      subgraph(std::move(subgraph)),
      takes_all_(takes_all),
      hash_(this->subgraph.hash()),
      pinned_(this->subgraph.arguments.size()) {}

const char* CacheEntry::prepare(Arguments& arguments) const {
  arguments.signature.kinds.reserve(latest_kinds_);
  arguments.signature.sizes.reserve(latest_sizes_);
  if (const char* reason = backend->describe_state(arguments)) return reason;
  arguments.state_words = arguments.signature.kinds.size();
  for (const int32_t step : subgraph.prologue) {
    if (!arguments.values.perform(subgraph.steps[step])) return "a check fails";
  }
  return describe_arguments(arguments);
}

const char* CacheEntry::describe_arguments(Arguments& arguments) const {
  arguments.signature.kinds.resize(arguments.state_words);
  arguments.signature.sizes.clear();
  arguments.locations.resize(arguments.size());
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (const char* reason = backend->describe_argument(arguments, i, pinned_[i])) return reason;
  }
  return nullptr;
}

const CacheEntry::Answer* CacheEntry::look_up(const Signature& signature) {
  if (items_by_use_.is_alone()) return nullptr;
  if (bytes_ > 0) become_newest(entries_by_run);
  Item* item = static_cast<Item*>(items_by_use_.older);
  if (!signature.equals(item->signature)) {
    const auto found = items_.find(signature.hash());
    if (found == items_.end() || !signature.equals(found->second.signature)) return nullptr;
    item = &found->second;
    item->become_newest(items_by_use_);
  }
  if (on_trial_ == item->hash) on_trial_.reset();
  return &item->answer;
}

// A generation meets each length once. So where binding is cheap, the executable for a new signature takes the place of
// the last one that was never used again. Otherwise the oldest answer makes way, if there is no room.
CacheEntry::Items::node_type CacheEntry::make_room(uint64_t hash, bool is_executable) {
  const bool is_slow = backend->traits.compiles_slowly;
  Items::node_type replaced = items_.extract(hash);
  if (!replaced && is_executable && !is_slow && std::erase(seen_once_, hash) == 0) {
    if (const std::optional<uint64_t> failed = std::exchange(on_trial_, hash)) {
      replaced = items_.extract(*failed);
      if (seen_once_.size() == kMostSignatures) seen_once_.erase(seen_once_.begin());
      seen_once_.push_back(*failed);
    }
  }
  const size_t room =
      std::clamp<size_t>(kMostStepsInSignatures / subgraph.steps.size(), is_slow ? 64 : 16, kMostSignatures);
  if (!replaced && items_.size() >= room) replaced = items_.extract(static_cast<Item&>(*items_by_use_.newer).hash);
  return replaced;
}

void CacheEntry::keep(const Signature& signature, Answer answer) {
  const bool is_slow = backend->traits.compiles_slowly;
  const uint64_t hash = signature.hash();
  std::vector<int64_t> words = signature.words();
  Items::node_type replaced = make_room(hash, answer.executable != nullptr);
  if (replaced) {
    replaced.mapped().leave();
    charge(-replaced.mapped().bytes);
  }

  Item& item = items_[hash];
  item.hash = hash;
  item.signature = std::move(words);
  item.answer = std::move(answer);
  // What took seconds to compile is bounded by its count, and must not go for the sake of other memory.
  if (!is_slow) item.bytes = int64_t{sizeof(Item)} + std::ssize(item.signature) * int64_t{sizeof(int64_t)};
  if (item.answer.executable) item.bytes += item.answer.executable->bytes;
  item.become_newest(items_by_use_);
  latest_kinds_ = signature.kinds.size();
  latest_sizes_ = signature.sizes.size();
  charge(item.bytes);
  while (total_bytes > most_bytes && !entries_by_run.is_alone())
    static_cast<CacheEntry*>(entries_by_run.newer)->drop_all();
}

// By index, since binding may run Python, and so let another thread change the list.
std::shared_ptr<Executable> CacheEntry::bind(const Arguments& arguments) {
  for (size_t i = 0; i < candidates_.size(); ++i) {
    if (!std::ranges::equal(candidates_[i].kinds, arguments.signature.kinds)) continue;
    std::shared_ptr<Compilation> compilation = candidates_[i].compilation;
    std::shared_ptr<Executable> executable = compilation->bind(arguments);
    if (!executable) continue;
    if (i < candidates_.size()) std::rotate(candidates_.data(), &candidates_[i], &candidates_[i] + 1);
    executable->compilation = std::move(compilation);
    return executable;
  }
  return nullptr;
}

std::vector<std::shared_ptr<Compilation>> CacheEntry::compilations_for(const Signature& signature) const {
  std::vector<std::shared_ptr<Compilation>> found;
  for (const Candidate& candidate : candidates_) {
    if (std::ranges::equal(candidate.kinds, signature.kinds)) found.push_back(candidate.compilation);
  }
  return found;
}

bool CacheEntry::add(const Signature& signature, const std::shared_ptr<Compilation>& compilation) {
  if (std::ranges::find(candidates_, compilation, &Candidate::compilation) != candidates_.end()) return false;
  listing = compilation->listing;
  candidates_.insert(candidates_.begin(), {{signature.kinds.begin(), signature.kinds.end()}, compilation});
  charge(compilation->bytes);
  if (candidates_.size() > kMostCompilations) {
    const Candidate oldest = std::move(candidates_.back());
    candidates_.pop_back();
    charge(-oldest.compilation->bytes);
  }
  return true;
}

void CacheEntry::pin(const std::vector<bool>& arguments) {
  bool has_changed = false;
  for (size_t i = 0; i < arguments.size(); ++i) {
    has_changed |= arguments[i] && !pinned_[i];
    pinned_[i] = pinned_[i] || arguments[i];
  }
  if (has_changed) extract_items();  // their signatures lack that number
}

CacheEntry::Items CacheEntry::extract_items() {
  for (auto& [hash, item] : items_) {
    item.leave();
    charge(-item.bytes);
  }
  return std::exchange(items_, {});
}

void CacheEntry::drop_all() {
  const Items items = extract_items();
  const std::vector<Candidate> candidates = std::exchange(candidates_, {});
  charge(-bytes_);
}

void CacheEntry::charge(int64_t bytes) {
  total_bytes += bytes;
  bytes_ += bytes;
  if (bytes_ == 0) {
    leave();
  } else if (bytes > 0) {
    become_newest(entries_by_run);
  }
}

}  // namespace legato::region
