// Two sums or products in one pass over a tile. Alone, each would spend its time loading and storing.
#include "cpu/kernels/map.h"

namespace legato::cpu::LEGATO_ISA {
namespace {

template <Link kLink, class V>
LEGATO_INLINE V link(V value, V other) {
  return kLink == Link::kAdd       ? value + other
         : kLink == Link::kSub     ? value - other
         : kLink == Link::kSubFrom ? other - value
                                   : value * other;
}

template <class T, Link kFirst, Link kSecond>
struct Pair {
  Vector<T> operator()(Vector<T> a, Vector<T> b, Vector<T> c) const { return link<kSecond>(link<kFirst>(a, b), c); }
};

template <class Choose>
MapKernel for_link(Link link, const Choose& choose) {
  if (link == Link::kAdd) return choose.template operator()<Link::kAdd>();
  if (link == Link::kSub) return choose.template operator()<Link::kSub>();
  if (link == Link::kSubFrom) return choose.template operator()<Link::kSubFrom>();
  return choose.template operator()<Link::kMul>();
}

}  // namespace

MapKernel pair_kernel(Link first, Link second, DType dtype, unsigned scalars) {
  return for_float(dtype, [&]<class T>(T) {
    return for_link(first, [&]<Link kFirst>() {
      return for_link(second, [&]<Link kSecond>() -> MapKernel {
        using F = Pair<T, kFirst, kSecond>;
        return scalars == 0   ? map<T, F, 0>
               : scalars == 2 ? map<T, F, 2>
               : scalars == 4 ? map<T, F, 4>
               : scalars == 6 ? map<T, F, 6>
                              : nullptr;
      });
    });
  });
}

}  // namespace legato::cpu::LEGATO_ISA
