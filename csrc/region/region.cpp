#include "region/region.h"

#include <chrono>

#include "base/threads.h"
#include "region/partition.h"

namespace legato::region {

// `legato.stats` counts the compilations of a back end that compiles slowly, and the subgraphs of any other.
Region::Region(const graph::Graph& graph, Extent extent, Selection& selection, CompileCounts& counts)
    : first(extent.first), last(extent.last), site_{graph, std::move(extent)}, selection_(selection) {
  bool is_hit = false;
  std::tie(entry_, is_hit) = CacheEntry::find(site_.extent.backend, extract_subgraph(site_), selection.takes_all);
  if (!traits().compiles_slowly) ++(is_hit ? counts.compile_hits : counts.compiles);
}

Region::Outcome Region::run(Arguments& arguments, Mode mode) noexcept {
  try {
    return try_to_run(arguments, mode);
  } catch (...) {
    refusal = reason_for_failure();
    return Outcome::kDeclined;
  }
}

bool Region::declines(const char* reason) {
  if (reason != nullptr) refusal = reason;
  return reason != nullptr;
}

Region::Outcome Region::try_to_run(Arguments& arguments, Mode mode) {
  Budget& budget = entry_->budget;
  if (budget.rests() || declines(entry_->prepare(arguments))) return Outcome::kDeclined;

  std::shared_ptr<Executable> executable;
  const CacheEntry::Answer* known = entry_->look_up(arguments.signature);
  if (known != nullptr && (!known->is_over_quota || quota_.is_used_up())) {
    budget.note_hit();
    executable = known->executable;
    if (!executable) refusal = known->refusal;
    if (number == 0) take_number();
  } else if (std::shared_ptr<Executable> bound = entry_->bind(arguments)) {
    budget.note_hit();
    executable = keep(arguments.signature, {std::move(bound)});
  } else if (may_compile(arguments)) {
    if (mode == Mode::kAtomic && entry_->backend->keeps_gil_in_eager(arguments)) return Outcome::kPutOff;
    executable = compile(arguments);
  }
  if (!executable || mode == Mode::kCompileOnly) return Outcome::kDeclined;
  if (traits().compiles_slowly && !adopt(executable->compilation, &CompileCounts::compile_hits))
    return Outcome::kDeclined;

  const bool races = selection_.races && executable->estimate && Race::is_worth_running(*executable->estimate);
  const Executable::Outcome outcome = races ? run_and_race(*executable, arguments) : executable->run(arguments, site_);
  if (outcome.kind == Executable::Outcome::Kind::kDone) {
    budget.note_success();
    return Outcome::kDone;
  }
  if (outcome.kind == Executable::Outcome::Kind::kGaveUp) budget.note_failure(selection_);
  declines(outcome.reason);
  if (outcome.cut > first) split({.before = {{outcome.cut, "a longer region would hold more memory than eager does"}}});
  return Outcome::kDeclined;
}

// A region that has lost leaves its large products to the framework and keeps the rest, unless it wins at another size.
Executable::Outcome Region::run_and_race(const Executable& executable, Arguments& arguments) {
  constexpr const char* kSlower = "the framework's own products have been measured to be faster at this size";
  const Estimate& estimate = *executable.estimate;
  if (race_.has_lost(estimate)) {
    Cuts cuts;
    for (const uint32_t product : site_.extent.products) cuts.left.emplace(product, kSlower);
    if (!race_.has_won_any() && !cuts.left.empty()) split(std::move(cuts));
    return {Executable::Outcome::Kind::kDeclined, kSlower};
  }
  const auto began = std::chrono::steady_clock::now();
  const Executable::Outcome outcome = executable.run(arguments, site_);
  if (outcome.kind == Executable::Outcome::Kind::kDone)
    race_.note_run(estimate, std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count(),
                   arguments);
  return outcome;
}

bool Region::may_compile(const Arguments& arguments) {
  if (!traits().compiles_slowly) return !declines(entry_->budget.note_miss(selection_));
  // Only a back end that cannot bind new sizes may still find, by a trace, that an earlier compilation fits.
  if (!quota_.is_used_up() || !traits().binds_new_sizes)
    return quota_.is_worth_asking(arguments.signature, traits(), selection_);
  keep(arguments.signature, {.refusal = quota_.prohibition(), .is_over_quota = true});
  return false;
}

std::shared_ptr<Executable> Region::compile(Arguments& arguments) {
  const bool is_slow = traits().compiles_slowly;
  // A region that its number will exclude is still shown to the back end, since it gets no number if it is split.
  const bool will_be_excluded = number == 0 && selection_.excludes(selection_.numbered + 1);
  Request request{.site = site_,
                  .arguments = arguments,
                  .earlier = entry_->compilations_for(arguments.signature),
                  .pinned = std::vector<bool>(arguments.size()),
                  .prohibition = will_be_excluded ? "replay_regions names it" : quota_.prohibition(),
                  .splits = splits_,
                  .subgraph_notes = entry_->notes,
                  .region_notes = notes_};
  const auto began = std::chrono::steady_clock::now();
  Compiled compiled;
  std::optional<std::string> failure;
  try {
    compiled = entry_->backend->compile(request);
  } catch (...) {
    failure = reason_for_failure();
  }
  own_news().seconds += std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count();
  // The compilation is published before any Python can run, or another thread would compile the same.
  const bool is_new = compiled.compilation && entry_->add(arguments.signature, compiled.compilation);
  if (is_new && is_slow) adopt(compiled.compilation, &CompileCounts::compiles);
  entry_->pin(request.pinned);
  if (compiled.cuts) split(std::move(*compiled.cuts));
  if (!compiled.compilation && !failure) return nullptr;

  if (failure == kInterrupted || failure == kOutOfMemory) {
    refusal = std::move(*failure);
    return nullptr;
  }
  take_number();
  // More numbers may be pinned now, and the Python that has run may have reshaped or moved a tensor.
  if (is_excluded || declines(entry_->describe_arguments(arguments))) return nullptr;
  std::shared_ptr<Executable> executable;
  if (failure) {
    const bool is_over_quota = !failure->empty() && failure == request.prohibition;
    keep(arguments.signature, {.refusal = std::move(*failure), .is_over_quota = is_over_quota});
  } else if (std::shared_ptr<Executable> bound = entry_->bind(arguments)) {
    executable = keep(arguments.signature, {std::move(bound)});
  } else {
    refusal = kLostMemory;
  }
  if (!is_slow) entry_->budget.note_compile(executable.get(), subgraph());
  return executable;
}

// An executable that does not pay is kept as a refusal.
std::shared_ptr<Executable> Region::keep(const Signature& signature, CacheEntry::Answer answer) {
  if (const Executable* executable = answer.executable.get()) {
    const char* reason =
        executable->estimate ? reason_to_replay(*executable->estimate, subgraph(), selection_) : nullptr;
    if (executable->bytes + executable->compilation->bytes >= CacheEntry::most_bytes)
      reason = "its plan would pass the limit on the plans' memory";
    if (reason != nullptr) answer = {.refusal = reason};
  }
  std::shared_ptr<Executable> executable = answer.executable;
  if (!executable) refusal = answer.refusal;
  entry_->keep(signature, std::move(answer));
  take_number();
  return executable;
}

// Counts the region's first use of a compilation. It gives false if the region is excluded.
bool Region::adopt(const std::shared_ptr<Compilation>& compilation, uint64_t CompileCounts::* count) {
  if (is_excluded) return false;
  if (std::ranges::find(quota_.compilations, compilation) != quota_.compilations.end()) return true;
  quota_.compilations.push_back(compilation);
  ++(own_news().counts.*count);
  return true;
}

// The news are published last, since other threads may run while the parts are found.
void Region::split(Cuts cuts) {
  left = cuts.left;
  CompileCounts counts;
  std::vector<std::unique_ptr<Region>> parts;
  for (Extent& extent : cut_extent(site_.graph, site_.extent, std::move(cuts), selection_)) {
    Region& part = *parts.emplace_back(std::make_unique<Region>(site_.graph, std::move(extent), selection_, counts));
    part.splits_ = splits_ + 1;
    if (!traits().compiles_slowly) part.number = number;
  }
  if (postponed_errors > 0) return;  // a signal has cut the search short
  News& latest = own_news();
  latest.counts.compiles += counts.compiles;
  latest.counts.compile_hits += counts.compile_hits;
  latest.is_split = true;
  latest.parts.swap(parts);
}

void Region::take_number() {
  if (number != 0) return;
  number = ++selection_.numbered;
  is_excluded = selection_.excludes(number);
}

std::string Region::listing() const {
  std::string text = "#" + std::to_string(number) + (is_excluded ? " (sent to replay): " : ": ") + traits().name +
                     " region of statements " + std::to_string(first) + " to " + std::to_string(last - 1) + "\n";
  if (!traits().compiles_slowly) text += entry_->listing;
  for (const std::shared_ptr<Compilation>& compilation : quota_.compilations) text += compilation->listing;
  const std::string fault = entry_->backend->fault(entry_->notes);
  if (!fault.empty()) text += "left to replay: " + fault + "\n";
  if (!refusal.empty()) text += "left to replay at times: " + refusal + "\n";
  const Extent& extent = site_.extent;
  if (extent.ending.empty()) return text;
  const std::string statement = graph::print(site_.graph, site_.graph.body.statements[extent.ended_by]);
  return text + "ends before `" + statement.substr(0, statement.find('\n')) + "`: " + extent.ending + "\n";
}

}  // namespace legato::region
