#include "runtime/backend.h"

#include <algorithm>

#include "adapter/registry.h"
#include "runtime/settings.h"

namespace legato::runtime {

std::vector<std::unique_ptr<Region>> Backend::regions_of(const ir::Graph& graph, CompileCounts& counts) {
  if (!native) return compiler_regions(graph, *this);
  std::vector<std::unique_ptr<Region>> regions = native_regions(graph, settings.record_all || fewest_ops == 1, counts);
  std::erase_if(regions, [&](const auto& region) {
    const auto statements = std::span(graph.body.statements).subspan(region->first, region->last - region->first);
    return std::ranges::count(statements, ir::Kind::kOp, &ir::Statement::kind) < fewest_ops;
  });
  for (const auto& region : regions) admit(*region);
  return regions;
}

void Backend::admit(Region& region) {
  region.number = ++admitted;
  region.is_excluded = checked_status(PySequence_Contains(excluded.get(), integer(region.number).get())) != 0;
}

void Backend::check_framework(Args args, std::span<const ir::Graph* const> graphs) {
  const Ref given = checked(PySet_New(nullptr));
  const Ref recorded = checked(PySet_New(nullptr));
  for (PyObject* arg : args) {
    if (adapter::is_tensor(arg)) checked_status(PySet_Add(given.get(), as_object(Py_TYPE(arg))));
  }
  for (const ir::Graph* graph : graphs) {
    for (const ir::Value& value : graph->values) {
      if (value.is_tensor && value.type) checked_status(PySet_Add(recorded.get(), value.type.get()));
    }
  }
  if (PySet_GET_SIZE(given.get()) + PySet_GET_SIZE(recorded.get()) == 0) return;
  suits = call(attribute(compiler.get(), "suits").get(), {given.get(), recorded.get()}).get() == Py_True;
}

std::string listing_of(const Region& region) {
  return "#" + std::to_string(region.number) + (region.is_excluded ? " (sent to replay): " : ": ") + region.print();
}

}  // namespace legato::runtime
