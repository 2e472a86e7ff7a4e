#include "runtime/region.h"

namespace legato::runtime {

std::vector<std::unique_ptr<Region>> native_regions(const ir::Graph&, bool, CompileCounts&) { return {}; }

void clear_compile_cache() {}

}  // namespace legato::runtime
