#include "region/partition.h"

#include "base/threads.h"

namespace legato::region {
namespace {

constexpr int kMostPasses = 8;

// Searches the statements of `range` for its back end.
class Partitioner {
 public:
  Partitioner(const graph::Graph& graph, const Extent& range, Cuts cuts, const Selection& selection,
              std::vector<std::string>* reasons)
      : graph_(graph), range_(range), cuts_(std::move(cuts)), selection_(selection), reasons_(reasons) {}

  std::vector<Extent> find() && {
    for (int pass = 0; pass < kMostPasses; ++pass) {
      const size_t known_cuts = cuts_.left.size() + cuts_.before.size();
      acceptor_ = range_.backend->acceptor(graph_);
      for (uint32_t i = range_.first; i < range_.last && postponed_errors == 0; ++i) visit(i);
      close(range_.ended_by, range_.ending);
      if (cuts_.left.size() + cuts_.before.size() == known_cuts) break;
      extents_.clear();
    }
    return std::move(extents_);
  }

 private:
  void visit(uint32_t index) {
    if (const auto cut = cuts_.before.find(index); cut != cuts_.before.end()) close(index, cut->second);
    if (open_.parts.empty()) open_.first = open_.last = index;
    if (const auto cut = cuts_.left.find(index); cut != cuts_.left.end()) return refuse(index, cut->second, false);
    Acceptor::Verdict verdict;
    try {
      verdict = acceptor_->accept(open_);
    } catch (...) {
      return refuse(index, reason_for_failure(), false);
    }
    if (verdict.refusal != nullptr) return refuse(index, verdict.refusal, verdict.is_foreign);
    if (open_.parts.empty() && verdict.part != Extent::Part::kBody) return;
    open_.parts.push_back(verdict.part);
    ++open_.last;
  }

  void refuse(uint32_t index, std::string reason, bool is_foreign) {
    if (reasons_ != nullptr && (!is_foreign || (*reasons_)[index].empty())) (*reasons_)[index] = reason;
    close(index, std::move(reason));
  }

  void close(uint32_t ended_by, std::string ending) {
    Extent extent = std::exchange(open_, {});
    acceptor_->close(extent, cuts_);
    if (extent.parts.empty()) return;
    extent.backend = range_.backend;
    extent.ended_by = ended_by;
    extent.ending = std::move(ending);
    const char* reason = reason_to_replay(graph_, extent, selection_);
    if (reason == nullptr) {
      extents_.push_back(std::move(extent));
    } else if (reasons_ != nullptr && *reason != '\0') {
      std::fill(reasons_->begin() + extent.first, reasons_->begin() + extent.last, reason);
    }
  }

  const graph::Graph& graph_;
  const Extent& range_;
  Cuts cuts_;
  const Selection& selection_;
  std::vector<std::string>* reasons_;
  std::unique_ptr<Acceptor> acceptor_;
  Extent open_;
  std::vector<Extent> extents_;
};

}  // namespace

std::vector<Extent> find_extents(const graph::Graph& graph, const Backends& backends, const Selection& selection,
                                 std::vector<std::string>* reasons) {
  std::vector<Extent> extents;
  for (const std::shared_ptr<Backend>& backend : backends) {
    const Extent all{.backend = backend, .last = static_cast<uint32_t>(graph.body.statements.size())};
    std::ranges::move(Partitioner(graph, all, {}, selection, reasons).find(), std::back_inserter(extents));
  }
  // Two frameworks can share a callee, such as `operator.add`, and both take an op whose operands are unknown.
  std::ranges::stable_sort(extents, {}, &Extent::first);
  uint32_t end = 0;
  std::erase_if(extents, [&](const Extent& extent) {
    if (extent.first < end) return true;
    end = extent.last;
    return false;
  });
  return extents;
}

std::vector<Extent> cut_extent(const graph::Graph& graph, const Extent& whole, Cuts cuts, const Selection& selection) {
  return Partitioner(graph, whole, std::move(cuts), selection, nullptr).find();
}

}  // namespace legato::region
