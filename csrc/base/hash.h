// Hashes, and a map from addresses that is fast enough to be asked about every value.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace legato {

constexpr uint64_t mix(uint64_t seed, uint64_t word) {
  const uint64_t product = (seed ^ (seed >> 29U) ^ word) * 0x9E3779B97F4A7C15ULL;
  return (product ^ (product >> 32U)) + seed * 31U;
}
inline uint64_t mix(uint64_t seed, const void* address) { return mix(seed, reinterpret_cast<uintptr_t>(address)); }

// Open addressing. A value that equals `Value{}` means "none", so that storing it erases.
template <class Value>
class AddressMap {
 public:
  Value get(const void* key) const { return cells_[place_of(key)].value; }
  void set(const void* key, Value value) {
    Cell& cell = cells_[place_of(key)];
    cell.value = value;
    if (cell.key != nullptr) return;
    cell.key = key;
    if (2 * ++used_ > cells_.size()) grow();
  }

 private:
  struct Cell {
    const void* key = nullptr;
    Value value{};
  };

  size_t place_of(const void* key) const {
    const size_t mask = cells_.size() - 1;
    size_t place = ((reinterpret_cast<uintptr_t>(key) * 0x9E3779B97F4A7C15ULL) >> 36U) & mask;
    while (cells_[place].key != key && cells_[place].key != nullptr) place = (place + 1) & mask;
    return place;
  }
  void grow() {
    std::vector<Cell> old(cells_.size() * 4);
    old.swap(cells_);
    for (const Cell& cell : old) {
      if (cell.key != nullptr) cells_[place_of(cell.key)] = cell;
    }
  }

  std::vector<Cell> cells_ = std::vector<Cell>(64);
  size_t used_ = 0;
};

}  // namespace legato
