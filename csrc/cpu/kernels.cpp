#include "cpu/kernels.h"

namespace legato::cpu {

namespace baseline {
extern const Kernels kKernels;
}
namespace avx2 {
extern const Kernels kKernels;
}
namespace avx512 {
extern const Kernels kKernels;
}

FixedView fix(const View& view, const Bindings& bindings) {
  return {tensor::fix(view, bindings), view.value, bindings(view.offset)};
}

FixedNode fix(const Node& node, const Bindings& bindings) {
  FixedNode fixed{node.op, fix(node.output, bindings), {}, node.attributes};
  fixed.inputs.reserve(node.inputs.size());
  for (const View& input : node.inputs) fixed.inputs.push_back(fix(input, bindings));
  return fixed;
}

bool KernelTarget::computes(Op op, DType dtype, Op combiner) const {
  if (is_elementwise(op)) return kernels_.map(op, dtype, 0) != nullptr;
  return op == Op::kReduce ? kernels_.accumulate(combiner, dtype) != nullptr : kernels_.node(op, dtype) != nullptr;
}

std::vector<const Kernels*> runnable_kernels() {
  std::vector<const Kernels*> sets{&baseline::kKernels};
#ifdef LEGATO_X86_KERNELS
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !__builtin_cpu_supports("f16c")) return sets;
  sets.push_back(&avx2::kKernels);
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512cd") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl")) {
    sets.push_back(&avx512::kKernels);
  }
#endif
  return sets;
}

const Kernels* best_kernels(std::string_view cap) {
  constexpr std::array<std::string_view, 4> kCaps = {"baseline", "avx2", "avx512", ""};
  const size_t level = std::ranges::find(kCaps, cap) - kCaps.begin();
  if (level == kCaps.size()) return nullptr;
  const std::vector<const Kernels*> sets = runnable_kernels();
  return sets[std::min(level, sets.size() - 1)];
}

}  // namespace legato::cpu
