#include "guard/shortcut_cache.h"

#include <algorithm>

namespace legato::guard {
namespace {

// Shorter guard programs are as fast as their shortcut would be.
constexpr size_t kFewestStepsToCut = 16;
constexpr size_t kFewestStepsOfASubject = 128;
// These two bound the memory of one program's shortcuts.
constexpr size_t kMostSubjects = 64;
constexpr size_t kMostStepsInAll = 200'000;

}  // namespace

void ShortcutCache::choose_subject(const Steps& steps) {
  std::vector<Source> variables(steps.size(), kNoSource);  // from which each step leads
  std::vector<size_t> counts(steps.size());
  for (Source i = 0; i < steps.size(); ++i) {
    const Step& step = steps[i];
    if (step.from == kNoSource) continue;
    variables[i] = step.load == Load::kField && steps[step.from].load == Load::kRoot ? i : variables[step.from];
    if (variables[i] != kNoSource) ++counts[variables[i]];
  }
  const auto most = std::ranges::max_element(counts);
  if (*most < kFewestStepsOfASubject) return;
  const Step& subject = steps[most - counts.begin()];
  root_ = steps[subject.from].word;
  offset_ = subject.word;
  most_ = std::clamp<size_t>(kMostStepsInAll / steps.size(), 1, kMostSubjects);
}

// A shortcut is made from two passes in a row. If it keeps failing, the wait before each new one doubles. From its
// second failure on, it also leaves out what has changed since the ones before, such as the variables of a call in
// whose loop it runs.
void ShortcutCache::learn(const Steps& steps, std::span<const Source> wanted, const Loaded& loaded) {
  if (steps.size() < kFewestStepsToCut) return;
  if (entries_.empty()) choose_subject(steps);
  const size_t place = place_of(loaded.roots());
  if (place == entries_.size()) entries_.push_back({subject_in(loaded.roots())});
  Entry& entry = entries_[place];
  if (++entry.long_passes < entry.next) return;
  if (entry.snapshot.values.empty()) {
    entry.snapshot = Snapshot(steps, loaded);
    return;
  }
  Snapshot before = std::exchange(entry.snapshot, {});
  before.blur(entry.earlier);
  if (std::exchange(entry.shortcut, std::make_shared<Shortcut>(steps, wanted, before, loaded)))
    entry.earlier = std::move(before);
  entry.next = 2 * entry.long_passes - 1;
}

}  // namespace legato::guard
