// Stores only the chosen elements of a tile. The others are not even rewritten: another thread may own them.
#include "cpu/kernels/simd.h"

namespace legato::cpu::LEGATO_ISA {
namespace {

// The compiler turns a conditional store into a masked one where the instruction set has that for the width.
#if defined(__AVX512F__)
constexpr size_t kNarrowestMaskedLane = 1;
#elif defined(__AVX2__)
constexpr size_t kNarrowestMaskedLane = 4;
#else
constexpr size_t kNarrowestMaskedLane = 16;
#endif

template <class T>
LEGATO_INLINE void store_row(T* __restrict to, int64_t stride, const T* __restrict from, const uint8_t* __restrict mask,
                             int64_t count) {
  if (sizeof(T) >= kNarrowestMaskedLane && stride == 1) {
    for (int64_t i = 0; i < count; ++i) {
      if (mask[i] != 0) to[i] = from[i];
    }
    return;
  }
  // A branch on each element would be mispredicted, so the others go to a place of no consequence.
  T ignored;
  for (int64_t i = 0; i < count; ++i) {
    T* const places[] = {&ignored, to + i * stride};
    *places[mask[i] != 0 ? 1 : 0] = from[i];
  }
}

template <class T>
void store_tile(const Patch& patch, const void* tile, const void* mask) {
  const auto [data, rows, columns, row_stride, column_stride] = patch;
  for (int64_t row = 0; row < rows; ++row) {
    store_row(reinterpret_cast<T*>(data) + row * row_stride, column_stride, static_cast<const T*>(tile) + row * columns,
              static_cast<const uint8_t*>(mask) + row * columns, columns);
  }
}

}  // namespace

MaskedKernel masked_store_kernel(DType dtype) {
  const int64_t width = size_of(dtype);
  return width == 8   ? store_tile<uint64_t>
         : width == 4 ? store_tile<uint32_t>
         : width == 2 ? store_tile<uint16_t>
                      : store_tile<uint8_t>;
}

}  // namespace legato::cpu::LEGATO_ISA
