// Random masks and fractions from the Mersenne twisters that the frameworks use, many words at a time. The loops are
// left to the compiler's vectoriser.
#include "cpu/kernels/simd.h"

namespace legato::cpu::LEGATO_ISA {
namespace {

template <class Word, int kWords>
LEGATO_INLINE void twist(Twister<Word, kWords>& twister, int distance, Word matrix) {
  constexpr Word kLow = 0x7fffffff;
  Word* const words = twister.words;
  const auto next = [&](Word own, Word following, Word far) {
    const Word joined = (own & ~kLow) | (following & kLow);
    return far ^ (joined >> 1U) ^ (-(joined & 1U) & matrix);
  };
  for (int i = 0; i < kWords - distance; ++i) words[i] = next(words[i], words[i + 1], words[i + distance]);
  for (int i = kWords - distance; i < kWords - 1; ++i)
    words[i] = next(words[i], words[i + 1], words[i + distance - kWords]);
  words[kWords - 1] = next(words[kWords - 1], words[0], words[distance - 1]);
  twister.next = 0;
}

LEGATO_INLINE uint32_t tempered(uint32_t word) {
  word ^= word >> 11U;
  word ^= (word << 7U) & 0x9d2c5680U;
  word ^= (word << 15U) & 0xefc60000U;
  return word ^ (word >> 18U);
}

LEGATO_INLINE uint64_t tempered(uint64_t word) {
  word ^= (word >> 29U) & 0x5555555555555555U;
  word ^= (word << 17U) & 0x71d67fffeda60000U;
  word ^= (word << 37U) & 0xfff7eee000000000U;
  return word ^ (word >> 43U);
}

// Stores `make(high, low)` for the 21 high and the 32 low bits of each number.
template <class T, class Make>
LEGATO_INLINE void draw_pairs(NarrowTwister& twister, T* out, int64_t count, const Make& make) {
  constexpr int64_t kWords = NarrowTwister::kWords;
  uint32_t ready[kWords + 1];
  for (int64_t held = 0; count > 0;) {  // a number may start with the last word before a twist
    if (twister.next == kWords) twist(twister, 397, 0x9908b0dfU);
    const int64_t taken = std::min(kWords - static_cast<int64_t>(twister.next), 2 * count - held);
    const uint32_t* const words = twister.words + twister.next;
    LEGATO_INDEPENDENT
    for (int64_t i = 0; i < taken; ++i) ready[held + i] = tempered(words[i]);
    twister.next += taken;
    const int64_t numbers = (held + taken) / 2;
    LEGATO_INDEPENDENT
    for (int64_t i = 0; i < numbers; ++i) out[i] = make(ready[2 * i] & 0x1fffffU, ready[2 * i + 1]);
    held = (held + taken) % 2;
    if (held != 0) ready[0] = ready[2 * numbers];
    out += numbers;
    count -= numbers;
  }
}

}  // namespace

void draw_from_narrow_twister(NarrowTwister& twister, uint8_t* out, int64_t count, uint64_t limit) {
  const auto high_limit = static_cast<uint32_t>(limit >> 32U);
  const auto low_limit = static_cast<uint32_t>(limit);
  draw_pairs(twister, out, count,
             [=](uint32_t high, uint32_t low) { return high < high_limit + (low < low_limit ? 1U : 0U) ? 1 : 0; });
}

// Each part fits a signed word, which all instruction sets convert in vectors.
void draw_fractions(NarrowTwister& twister, double* out, int64_t count) {
  draw_pairs(twister, out, count, [](uint32_t high, uint32_t low) {
    return static_cast<int32_t>(high << 10U | low >> 22U) * 0x1p-31 + static_cast<int32_t>(low & 0x3fffffU) * 0x1p-53;
  });
}

void draw_from_wide_twister(WideTwister& twister, uint8_t* out, int64_t count, uint64_t limit) {
  constexpr int64_t kWords = WideTwister::kWords;
  while (count > 0) {
    if (twister.next == kWords) twist(twister, 156, uint64_t{0xb5026f5aa96619e9U});
    const int64_t taken = std::min(kWords - static_cast<int64_t>(twister.next), count);
    const uint64_t* const words = twister.words + twister.next;
    LEGATO_INDEPENDENT
    for (int64_t i = 0; i < taken; ++i) out[i] = tempered(words[i]) < limit ? 1 : 0;
    twister.next += taken;
    out += taken;
    count -= taken;
  }
}

}  // namespace legato::cpu::LEGATO_ISA
