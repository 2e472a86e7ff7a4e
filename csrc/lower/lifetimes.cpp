#include "lower/lifetimes.h"

#include <map>
#include <unordered_map>

#include "native/limits.h"

namespace legato::lower {
namespace {

int64_t bytes_of(const ir::TensorType& type) {
  int64_t bytes = native::size_of(type.dtype);
  for (const int64_t size : type.sizes) bytes *= size;
  return bytes;
}

}  // namespace

Lifetimes::Lifetimes(const ir::Graph& graph, std::span<const int32_t> storages) {
  constexpr int64_t kLeastBytes = 256 << 10;
  std::unordered_map<int32_t, size_t> places;
  for (size_t i = 0; i < graph.values.size(); ++i) {
    const ir::Value& value = graph.values[i];
    if (storages[i] < 0) continue;
    if (const auto known = places.find(storages[i]); known != places.end()) {
      lives_[known->second].died = std::max(lives_[known->second].died, value.released_by);
    } else if (const int64_t bytes = bytes_of(value.tensor); bytes >= kLeastBytes) {
      places.emplace(storages[i], lives_.size());
      lives_.push_back({bytes, value.defined_by, value.released_by});
    }
  }
}

// Both the region's memory and eager's are counted from the start of the region.
std::vector<uint32_t> Lifetimes::find_cuts(const Extent& extent) const {
  struct Change {
    int64_t made = 0;
    int64_t kept = 0;  // what of that outlives the extent
    int64_t freed = 0;
  };
  const auto is_inside = [&](uint32_t statement) { return statement >= extent.first && statement < extent.last; };
  std::map<uint32_t, Change> changes;
  for (const Life& life : lives_) {
    if (is_inside(life.died)) changes[life.died].freed += life.bytes;
    if (!is_inside(life.born)) continue;
    changes[life.born].made += life.bytes;
    if (!is_inside(life.died)) changes[life.born].kept += life.bytes;
  }

  std::vector<uint32_t> cuts;
  int64_t ours = 0;
  int64_t eagers = 0;
  int64_t eagers_peak = 0;
  for (const auto& [statement, change] : changes) {
    eagers_peak = std::max(eagers_peak, eagers + change.made);
    if (change.kept > 0 && ours + change.kept > eagers_peak + native::kMostExtraBytes && ours > eagers) {
      cuts.push_back(statement);
      ours = eagers;
    }
    ours += change.kept;
    eagers += change.made - change.freed;
  }
  return cuts;
}

}  // namespace legato::lower
