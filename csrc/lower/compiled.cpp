#include "lower/compiled.h"

#include <bit>
#include <list>
#include <unordered_set>

#include "base/values.h"

namespace legato::lower {
namespace {

constexpr size_t kMostSubgraphs = 256;
constexpr size_t kMostStepsInSubgraphs = 1'000'000;
constexpr size_t kMostSpecializations = 256;
constexpr size_t kMostStepsInSpecializations = 100'000;

// Signatures that never come back must not make native slower than replay. A plan that one run does not pay for costs
// credit, and every other call earns some.
constexpr int kPlanPrice = 128;
constexpr int kMostCredit = 48 * kPlanPrice;
constexpr int kHitIncome = 16;
constexpr int kMissIncome = 1;
constexpr int64_t kWorkToPlanAnOp = 400'000;

constexpr int kLongestRest = 6;  // as a power of two

struct CacheLine {
  uint64_t hash;
  std::shared_ptr<Compiled> compiled;
};

// The most recently used first.
std::list<CacheLine>& cache() {
  static auto& lines = *new std::list<CacheLine>;
  return lines;
}

// Those with entries, in the cache or not.
std::unordered_set<Compiled*>& planned() {
  static std::unordered_set<Compiled*> all;
  return all;
}

uint64_t ticks = 0;

int64_t word_of(const void* address) { return reinterpret_cast<intptr_t>(address); }

// Appends words that tell a little plain data apart. False for anything else. Without `by_value`, a number is only its
// type.
template <class Words>
bool describe_data(PyObject* object, bool by_value, Words& words, int depth = 0) {
  constexpr int kMostDepth = 4;
  constexpr size_t kMostParts = 4096;
  constexpr int64_t kExactInDouble = int64_t{1} << 53;
  words.push_back(word_of(Py_TYPE(object)));
  if (PyFloat_CheckExact(object)) {
    if (by_value) words.push_back(std::bit_cast<int64_t>(PyFloat_AS_DOUBLE(object)));
    return true;
  }
  if (PyLong_CheckExact(object) || PyBool_Check(object)) {
    int overflow = 0;
    const int64_t value = PyLong_AsLongLongAndOverflow(object, &overflow);
    if (by_value || PyBool_Check(object)) words.push_back(value);
    return overflow == 0 && (by_value || (value < kExactInDouble && value > -kExactInDouble));
  }
  if (!has_parts(object)) return object == Py_None || object == Py_Ellipsis;
  if (depth == kMostDepth || parts_of(object).size() > kMostParts >> (3 * depth)) return false;
  words.push_back(std::ssize(parts_of(object)));
  return std::ranges::all_of(parts_of(object),
                             [&](PyObject* part) { return describe_data(part, true, words, depth + 1); });
}

template <class Words>
uint64_t hash_of(const Words& words) {
  uint64_t hash = 0;
  for (const int64_t word : words) hash = mix(hash, word);
  return hash;
}

}  // namespace

std::pair<std::shared_ptr<Compiled>, bool> Compiled::find(Subgraph subgraph, bool take_all) {
  const uint64_t hash = mix(subgraph.hash(), take_all ? 1 : 0);
  // Comparing constants may run Python, and so let another thread at the cache.
  std::vector<std::shared_ptr<Compiled>> candidates;
  for (const CacheLine& line : cache()) {
    if (line.hash == hash) candidates.push_back(line.compiled);
  }
  const auto found = std::ranges::find_if(
      candidates, [&](const auto& other) { return other->take_all_ == take_all && other->subgraph_ == subgraph; });
  const bool is_hit = found != candidates.end();
  auto compiled = is_hit ? *found : std::make_shared<Compiled>(std::move(subgraph), take_all);
  cache().remove_if([&](const CacheLine& line) { return line.compiled == compiled; });
  cache().push_front({hash, compiled});
  auto first_out = cache().begin();
  for (size_t count = 0, steps = 0; first_out != cache().end() && count < kMostSubgraphs; ++first_out, ++count) {
    steps += first_out->compiled->subgraph_.steps.size();
    if (steps > kMostStepsInSubgraphs) break;
  }
  std::list<CacheLine> dropped;  // freeing them may run Python, so they leave the cache first
  dropped.splice(dropped.end(), cache(), first_out, cache().end());
  return {std::move(compiled), is_hit};
}

void Compiled::clear_cache() { std::list<CacheLine>().swap(cache()); }

Compiled::Compiled(Subgraph subgraph, bool take_all)
    : subgraph_(std::move(subgraph)), take_all_(take_all), pinned_(subgraph_.arguments.size()), credit_(kMostCredit) {}

Compiled::~Compiled() { drop_entries(); }

// The caller frees them, which may run Python.
Compiled::Entries Compiled::drop_entries() {
  planned().erase(this);
  for (const auto& [hash, entry] : entries_) plan_bytes -= entry->bytes;
  latest_.reset();
  return std::exchange(entries_, {});
}

// Of the arguments that are known so far.
bool Compiled::needs_gradient(const Values& values) const {
  return std::ranges::any_of(subgraph_.arguments, [&](int32_t slot) {
    PyObject* object = values[slot];
    return object != nullptr && subgraph_.table->owns(as_object(Py_TYPE(object))) &&
           subgraph_.table->needs_gradient(object);
  });
}

const char* Compiled::describe_context(Signature& signature) const {
  for (const Table::Test& test : subgraph_.table->context) {
    const Ref state = call(test.read, test.arguments);
    if (test.expected == Py_Ellipsis) {
      signature.push_back(word_of(state.get()));
    } else if (!same_value(test.expected, state.get())) {
      return "autocast, tracing, a transform or a flag changes what the ops do";
    }
  }
  return nullptr;
}

const char* Compiled::describe_arguments(const Values& values, Signature& signature, Location* locations) const {
  adapter::Memory memory;
  for (size_t i = 0; i < subgraph_.arguments.size(); ++i) {
    PyObject* object = values[subgraph_.arguments[i]];
    if (!subgraph_.table->owns(as_object(Py_TYPE(object)))) {
      if (!describe_data(object, pinned_[i], signature))
        return "an operand is neither a plain tensor nor a plain number";
      continue;
    }
    if (!adapter::view_memory(object, memory) || !subgraph_.table->can_read(object)) {
      return "a tensor is not plain memory on the CPU";
    }
    locations[i] = {memory.data, memory.writable};
    const native::Layout& layout = memory.layout;
    signature.push_back(word_of(Py_TYPE(object)));
    signature.push_back(layout.rank() * 256 + static_cast<int>(layout.dtype));
    signature.append({layout.sizes.begin(), layout.sizes.end()});
    signature.append({layout.strides.begin(), layout.strides.end()});
  }
  return nullptr;
}

std::shared_ptr<Compiled::Entry> Compiled::look_up(const Signature& signature) {
  if (latest_ && std::ranges::equal(latest_->signature, signature)) return latest_;
  const auto [begin, end] = entries_.equal_range(hash_of(signature));
  const auto found =
      std::find_if(begin, end, [&](const auto& item) { return std::ranges::equal(item.second->signature, signature); });
  if (found == end) return nullptr;
  found->second->last_used = ++ticks;
  return latest_ = found->second;
}

void Compiled::plan(const Values& values, Entry& entry) {
  std::vector<bool> pinned(pinned_.size());
  try {
    entry.specialization.emplace(subgraph_, values, pinned, listing_.empty());
    if (listing_.empty()) listing_ = entry.specialization->plan().listing();
    const native::Plan& plan = entry.specialization->plan();
    native::require(entry.specialization->bytes() < most_plan_bytes,
                    "its plan would pass the limit on the plans' memory");
    native::require(take_all_ || entry.specialization->calls() < subgraph_.ops || plan.convolves(),
                    "nearly all its results are kept, so it gains nothing");
    native::require(take_all_ || !plan.overhead_dominates(), "saving what it overwrites would cost more than it gains");
  } catch (...) {
    entry.specialization.reset();
    entry.refusal = reason_for_failure();
  }
  if (!entry.specialization || entry.specialization->plan().work() < subgraph_.ops * kWorkToPlanAnOp)
    credit_ -= kPlanPrice;

  bool changed = false;
  for (size_t i = 0; i < pinned.size(); ++i) {
    changed |= pinned[i] && !pinned_[i];
    pinned_[i] = pinned_[i] || pinned[i];
  }
  if (changed) drop_entries();  // their signatures lack that number
}

void Compiled::keep(std::shared_ptr<Entry> entry, const Signature& signature) {
  entry->signature.assign(signature.begin(), signature.end());
  entry->last_used = ++ticks;
  entry->bytes = int64_t{sizeof(Entry)} + native::bytes_of(entry->signature) +
                 (entry->specialization ? entry->specialization->bytes() : 0);
  planned().insert(this);
  entries_.emplace(hash_of(signature), entry);
  plan_bytes += entry->bytes;
  latest_ = std::move(entry);

  if (entries_.size() >
      std::clamp<size_t>(kMostStepsInSpecializations / subgraph_.steps.size(), 16, kMostSpecializations)) {
    const auto found = std::ranges::min_element(entries_, {}, [](const auto& item) { return item.second->last_used; });
    plan_bytes -= found->second->bytes;
    entries_.extract(found);
  }
  while (plan_bytes > most_plan_bytes) (*std::ranges::min_element(planned(), {}, &Compiled::last_run_))->drop_entries();
}

bool Compiled::keeps_gil_in_eager(const Values& values) const {
  return std::ranges::all_of(subgraph_.arguments, [&](int32_t slot) {
    adapter::Memory memory;
    return !adapter::view_memory(values[slot], memory) ||
           memory.layout.count() <= subgraph_.table->most_atomic_elements;
  });
}

bool Compiled::run(Values& values, const Lifetimes& lifetimes, Attempt& attempt) {
  const auto decline = [&](std::string_view reason) {
    attempt.refusal = reason;
    return false;
  };
  constexpr const char* kGradient = "gradients are being tracked";
  constexpr const char* kLostMemory = "a tensor's memory is too small for it, or changed during the call";
  if (rest_ > 0) {
    --rest_;
    return false;
  }
  const bool tracking = subgraph_.table->is_tracking_gradients();
  if (tracking && needs_gradient(values)) return decline(kGradient);
  Signature signature;
  if (const char* reason = describe_context(signature)) return decline(reason);
  for (const int32_t step : subgraph_.prologue) {
    if (!values.perform(subgraph_.steps[step])) return decline("a check fails");
  }
  if (tracking && !subgraph_.prologue.empty() && needs_gradient(values)) return decline(kGradient);

  const std::optional<unsigned> watched = subgraph_.table->watched_errors();
  if (!watched) return decline("underflow is watched");

  SmallVector<Location, 16> locations;
  locations.resize(subgraph_.arguments.size());
  const size_t context_words = signature.size();
  if (const char* reason = describe_arguments(values, signature, locations.data())) return decline(reason);
  last_run_ = ++ticks;
  std::shared_ptr<Entry> entry = look_up(signature);
  credit_ = std::min(kMostCredit, credit_ + (entry ? kHitIncome : kMissIncome));
  if (!entry) {
    if (credit_ < kPlanPrice && !take_all_) return decline("its inputs' sizes change too often for plans to pay");
    attempt.lacks_plan = attempt.is_atomic && keeps_gil_in_eager(values);
    if (attempt.lacks_plan) return false;
    entry = std::make_shared<Entry>();
    plan(values, *entry);
    signature.resize(context_words);  // more numbers may be pinned now
    if (const char* reason = describe_arguments(values, signature, locations.data())) return decline(reason);
    // Python has run meanwhile, and may have reshaped a tensor.
    if (entry->specialization && !entry->specialization->fits(values)) return decline(kLostMemory);
    if (entry->refusal != kInterrupted && entry->refusal != kOutOfMemory) keep(entry, signature);
  }
  if (!entry->specialization) return decline(entry->refusal);
  if (attempt.only_plans) return false;
  if (const Footprint& footprint = entry->specialization->footprint(); lifetimes.is_excessive(footprint)) {
    attempt.cut = lifetimes.find_cut(footprint);
    return decline("it would hold more memory than eager does");
  }

  const Specialization::Outcome outcome = entry->specialization->run(values, locations.data(), *watched);
  if (outcome == Specialization::Outcome::kDeclined)
    return decline("underflow is watched, or a written tensor is shared, read-only or made to need a gradient");
  if (outcome == Specialization::Outcome::kLostMemory) return decline(kLostMemory);
  if (outcome == Specialization::Outcome::kDone) {
    failures_ = 0;
    return true;
  }
  if (++failures_ > 2 && !take_all_) rest_ = 1 << std::min(failures_ - 2, kLongestRest);
  if (outcome == Specialization::Outcome::kLackedMemory)
    return decline("a kernel found no memory within the limit on scratch");
  return decline("a kernel met a floating-point error, or data that it leaves to the framework");
}

}  // namespace legato::lower
