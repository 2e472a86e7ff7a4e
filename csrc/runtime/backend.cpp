#include "runtime/backend.h"

#include <algorithm>

#include "adapter/arrays.h"
#include "adapter/registry.h"
#include "base/helpers.h"
#include "runtime/settings.h"

namespace legato::runtime {

namespace {

// To enter a region costs about as much as one of NumPy's ops on an array, or six on scalars.
bool is_worth_entering(const ir::Graph& graph, std::span<const ir::Statement> statements) {
  constexpr int kWeights[] = {1, 1, 6, 7};
  int total = 0;
  for (const ir::Statement& statement : statements) {
    if (statement.kind == ir::Kind::kOp) total += kWeights[static_cast<int>(weight_of(graph, statement))];
  }
  return total > 6;
}

}  // namespace

Weight weight_of(const ir::Graph& graph, const ir::Statement& op) {
  const auto type_of = [&](ir::ValueId id) {
    return !ir::is_constant(id) && graph.value(id).is_tensor ? as_type(graph.value(id).type.get()) : nullptr;
  };
  const auto is_array = [&](ir::ValueId id) { return adapter::arrays.is_array_type(type_of(id)); };
  const auto calls = [&](PyObject* callee) { return graph.constant_callee(op) == callee; };
  if (calls(LEGATO_HELPER("setitem")) && is_array(op.operands[0]) && !is_array(op.operands[2])) return Weight::kView;
  PyTypeObject* type = type_of(op.result);
  if (type == nullptr) return Weight::kLight;
  const bool picks = calls(LEGATO_HELPER("getitem"));
  if (is_array(op.result)) return picks && !is_array(op.operands[1]) ? Weight::kView : Weight::kLight;
  if (!adapter::arrays.is_scalar_type(type)) return Weight::kHeavy;
  return picks || std::ranges::none_of(op.operands, is_array) ? Weight::kScalar : Weight::kLight;
}

int64_t nanoseconds_to_call(const ir::Graph& graph, const Region& region) {
  constexpr int64_t kNanoseconds[] = {40, 80, 400, 1200};
  int64_t total = -kNanoseconds[static_cast<int>(Weight::kLight)];
  for (uint32_t i = region.first; i < region.last; ++i) {
    const ir::Statement& statement = graph.body.statements[i];
    if (statement.kind == ir::Kind::kOp) total += kNanoseconds[static_cast<int>(weight_of(graph, statement))];
  }
  return total;
}

std::vector<std::unique_ptr<Region>> Backend::regions_of(const ir::Graph& graph, CompileCounts& counts) {
  if (!native) return compiler_regions(graph, *this);
  const bool takes_all = settings.record_all || fewest_ops == 1;
  std::vector<std::unique_ptr<Region>> regions = native_regions(graph, takes_all, counts);
  std::erase_if(regions, [&](const auto& region) {
    const auto statements = std::span(graph.body.statements).subspan(region->first, region->last - region->first);
    return std::ranges::count(statements, ir::Kind::kOp, &ir::Statement::kind) < fewest_ops ||
           (!takes_all && !is_worth_entering(graph, statements));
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
