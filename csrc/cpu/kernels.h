// The kernels of one instruction set, and the choice among the sets.
#pragma once

#include <string_view>
#include <vector>

#include "cpu/buffers.h"
#include "tensor/builder.h"

namespace legato::cpu {

// A view and a node as the kernels see them, with the sizes of one call.
struct FixedView : FixedLayout {
  int32_t buffer = kNoValue;
  int64_t offset = 0;  // in elements

  explicit operator bool() const { return buffer != kNoValue; }
  bool operator==(const FixedView&) const = default;
};

struct FixedNode {
  Op op;
  FixedView output;
  std::vector<FixedView> inputs;
  Attributes attributes;
};

FixedView fix(const View& view, const Bindings& bindings);
FixedNode fix(const Node& node, const Bindings& bindings);

// Computes `count` adjacent elements. `out` may be an operand of the same width. False: it gives up on this data.
using MapKernel = bool (*)(void* out, const void* a, const void* b, const void* c, int64_t count);

// A rectangle of elements in memory. Strides count elements.
struct Patch {
  char* data;
  int64_t rows;
  int64_t columns;
  int64_t row_stride;
  int64_t column_stride;
};

// Moves elements between a patch and a tile, which holds them row after row without gaps.
using TileKernel = void (*)(const Patch& patch, void* tile);

// Stores those elements of a tile whose byte in `mask`, another tile, is not zero.
using MaskedKernel = void (*)(const Patch& patch, const void* tile, const void* mask);

// Runs a node that is no part of a loop. A view's `buffer` is an index into `bases`. False: it gives up.
using NodeKernel = bool (*)(const FixedNode& node, char* const* bases);

// What is done to a value with another operand.
enum class Link : uint8_t { kAdd, kSub, kSubFrom, kMul };

// The state of one of the two usual Mersenne twisters. At `next == kWords` the words are used up.
template <class Word, int kCount>
struct Twister {
  static constexpr int kWords = kCount;

  bool operator==(const Twister&) const = default;

  Word words[kWords];
  uint64_t next;
};
using NarrowTwister = Twister<uint32_t, 624>;
using WideTwister = Twister<uint64_t, 312>;

// Each function gives null where there is no such kernel.
struct Kernels {
  const char* name;

  // Bit i of `scalars` says that operand i is one element, which stands for all.
  MapKernel (*map)(Op op, DType dtype, unsigned scalars);
  // (a first b) second c, rounded after each.
  MapKernel (*pair)(Link first, Link second, DType dtype, unsigned scalars);
  MapKernel (*convert)(DType from, DType to);

  TileKernel (*load)(DType dtype);
  TileKernel (*store)(DType dtype);
  // Combines the tile with the patch, whose type is `accumulator_type`. Along a stride of zero, that reduces.
  TileKernel (*accumulate)(Op op, DType dtype);

  NodeKernel (*node)(Op op, DType dtype);
  MaskedKernel (*masked_store)(DType dtype);

  // Each of `count` bytes says whether the next number is below the limit. A number of the narrow twister is the low 53
  // bits of two words, of which the first is the higher.
  void (*draw_narrow)(NarrowTwister& twister, uint8_t* out, int64_t count, uint64_t limit);
  void (*draw_wide)(WideTwister& twister, uint8_t* out, int64_t count, uint64_t limit);
  // Each number, divided by two to the 53rd.
  void (*draw_fractions)(NarrowTwister& twister, double* out, int64_t count);
};

// Tells a builder what one set computes.
class KernelTarget final : public Target {
 public:
  explicit KernelTarget(const Kernels& kernels) : kernels_(kernels) {}

  bool computes(Op op, DType dtype, Op combiner) const override;
  bool converts(DType from, DType to) const override { return kernels_.convert(from, to) != nullptr; }

 private:
  const Kernels& kernels_;
};

// The sets that this CPU can run, the best one last.
std::vector<const Kernels*> runnable_kernels();

// The best set up to `cap`: "baseline", "avx2", "avx512", or empty for no cap. Null for any other name.
const Kernels* best_kernels(std::string_view cap);

}  // namespace legato::cpu
