#include "record/reads.h"

#include "guard/reread.h"

namespace legato::record {

Read Reads::now() const {
  const auto statements = static_cast<uint32_t>(recording_.graph.body.statements.size());
  return {statements, statements > 0 && machine_.depth() > 0 ? machine_.site() : 0};
}

PyObject* Reads::first(guard::Source source, PyObject* found) {
  recording_.last_reads[source] = now();
  if (is_catching_up() && !is_direct) {
    const auto earlier = journal_->readings.find(recording_.paths[source]);
    if (earlier != journal_->readings.end() && !guard::is_same_reading(earlier->second.get(), found)) {
      found = earlier->second.get();
      is_stale_ = true;
    }
  }
  if (source >= seen_.size()) seen_.resize(recording_.steps.size());
  return seen_[source] = found;
}

void Reads::again(guard::Source source, PyObject* found) {
  if (!guard::is_same_reading(seen_[source], found)) {
    if (!is_catching_up() && has_moved && machine_.depth() > 0) {
      marks_.fresh_reads.insert(machine_.site());
      throw Stop{.kind = Stop::Kind::kCut, .allows_switch = false};
    }
    is_stale_ = true;
  }
  recording_.last_reads[source] = now();
}

}  // namespace legato::record
