#include "cpu/sorting.h"

#include <bit>
#include <cmath>
#include <span>
#include <utility>

#include "cpu/threads.h"

namespace legato::cpu {
namespace {

// Entries are in the wanted order where their keys ascend.
struct Entry {
  uint64_t key;
  int64_t index;
};

constexpr auto kBefore = [](const Entry& a, const Entry& b) { return a.key < b.key; };

// NaN is larger than all else, and the two zeros are equal.
template <class T>
uint64_t key_of(T x) {
  using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
  constexpr Bits kSign = Bits{1} << (8 * sizeof(T) - 1);
  if constexpr (std::is_floating_point_v<T>) {
    const Bits bits = std::bit_cast<Bits>(x);
    const Bits magnitude = bits & ~kSign;
    const Bits ordered = (bits & kSign) != 0 ? kSign - magnitude : kSign + magnitude;
    return magnitude > std::bit_cast<Bits>(std::numeric_limits<T>::infinity()) ? ~Bits{0} : ordered;
  } else {
    return static_cast<Bits>(x) ^ kSign;
  }
}

// By the lowest digit first, passing over those in which all keys agree. The result lies in either array.
Entry* sort_stably(Entry* entries, Entry* other, int64_t count) {
  constexpr int64_t kFewestForDigits = 256;
  constexpr unsigned kDigitBits = 11;
  constexpr uint64_t kDigit = (1U << kDigitBits) - 1;
  if (count < kFewestForDigits) {
    std::sort(entries, entries + count,
              [](const Entry& a, const Entry& b) { return std::tie(a.key, a.index) < std::tie(b.key, b.index); });
    return entries;
  }
  uint64_t differing = 0;
  for (const Entry& entry : std::span(entries, count)) differing |= entry.key ^ entries->key;
  for (unsigned shift = 0; shift < 64; shift += kDigitBits) {
    if ((differing >> shift & kDigit) == 0) continue;
    std::array<int64_t, kDigit + 1> places{};
    for (const Entry& entry : std::span(entries, count)) ++places[entry.key >> shift & kDigit];
    int64_t total = 0;
    for (int64_t& place : places) total += std::exchange(place, total);
    for (const Entry& entry : std::span(entries, count)) other[places[entry.key >> shift & kDigit]++] = entry;
    std::swap(entries, other);
  }
  return entries;
}

// Gives the entries that `std::partial_sort` would take into its heap, in their order. No other changes its result.
template <class Key>
int64_t list_candidates(Entry* entries, Entry* heap, int64_t count, int64_t wanted, const Key& key_at) {
  for (int64_t i = 0; i < wanted; ++i) entries[i] = heap[i] = {key_at(i), i};
  std::make_heap(heap, heap + wanted, kBefore);
  int64_t found = wanted;
  uint64_t worst = heap->key;
  for (int64_t i = wanted; i < count; ++i) {
    const uint64_t key = key_at(i);
    if (key >= worst) [[likely]]
      continue;
    std::pop_heap(heap, heap + wanted, kBefore);
    entries[found++] = heap[wanted - 1] = {key, i};
    std::push_heap(heap, heap + wanted, kBefore);
    worst = heap->key;
  }
  return found;
}

// `entries` has room for twice the count.
template <class Key>
const Entry* select(Selection selection, Entry* entries, int64_t count, int64_t wanted, const Key& key_at) {
  if (selection == Selection::kByHeap) {
    std::partial_sort(entries, entries + wanted,
                      entries + list_candidates(entries, entries + count, count, wanted, key_at), kBefore);
    return entries;
  }
  for (int64_t i = 0; i < count; ++i) entries[i] = {key_at(i), i};
  if (selection == Selection::kStable) return sort_stably(entries, entries + count, count);
  if (selection == Selection::kUnstable) {
    std::sort(entries, entries + count, kBefore);
    return entries;
  }
  std::nth_element(entries, entries + wanted - 1, entries + count, kBefore);
  if (selection == Selection::kByPartition) std::sort(entries, entries + wanted - 1, kBefore);
  return entries;
}

template <class T>
bool arg_sort(const FixedNode& node, char* const* bases) {
  const FixedView& x = node.inputs[0];
  const int64_t count = x.sizes[1];
  const int64_t wanted = node.output.sizes[1];
  const Selection selection = node.attributes.selection;
#ifndef __GLIBCXX__
  if (selection != Selection::kStable) return false;
#endif
  const uint64_t inversion = node.attributes.combiner == Op::kMax ? ~uint64_t{0} : 0;
  return parallel_for(
      x.sizes[0], x.count() * (selection == Selection::kByHeap ? 20 : 200), [&](int64_t begin, int64_t end) {
        auto* const room = static_cast<Entry*>(scratch(ScratchLevel::kKernel, 2 * count * int64_t{sizeof(Entry)}));
        for (int64_t row = begin; row < end; ++row) {
          const T* const from = reinterpret_cast<const T*>(bases[x.buffer]) + x.offset + row * x.strides[0];
          const auto key_at = [&, step = x.strides[1]](int64_t i) { return key_of(from[i * step]) ^ inversion; };
          const Entry* const chosen = select(selection, room, count, wanted, key_at);
          int64_t* const to = reinterpret_cast<int64_t*>(bases[node.output.buffer]) + node.output.offset + row * wanted;
          for (int64_t i = 0; i < wanted; ++i) to[i] = chosen[i].index;
        }
        return true;
      });
}

}  // namespace

NodeKernel sort_kernel(DType dtype) {
  if (dtype == DType::kInt64) return arg_sort<int64_t>;
  if (dtype == DType::kFloat32) return arg_sort<float>;
  return dtype == DType::kFloat64 ? arg_sort<double> : nullptr;
}

}  // namespace legato::cpu
