#include "runtime/traced.h"

#include "runtime/profiler.h"

namespace legato::runtime {
namespace {

using profiler::Activity;

constexpr size_t kMostOpsNamed = 4;

// A region goes by its first few ops.
std::string title_of(const ir::Graph& graph, const Region& region) {
  std::string title;
  size_t ops = 0;
  for (uint32_t i = region.first; i < region.last; ++i) {
    const ir::Statement& statement = graph.body.statements[i];
    if (statement.kind != ir::Kind::kOp || ++ops > kMostOpsNamed) continue;
    title += (ops > 1 ? ", " : "") + callee_name(graph, statement);
  }
  return ops > kMostOpsNamed ? title + " and " + std::to_string(ops - kMostOpsNamed) + " more" : title;
}

}  // namespace

uint32_t trace_statements(const Segment& segment, uint32_t first, uint32_t last, Registers& registers) {
  for (uint32_t i = first; i < last; ++i) {
    const ir::Statement& statement = segment.graph.body.statements[i];
    profiler::Span span(Activity::kOp, nullptr, [&] { return callee_name(segment.graph, statement); });
    if (statement.kind != ir::Kind::kOp && statement.blocks.empty()) span.cancel();
    if (run_statements(segment, i, i + 1, registers) == i) return i;
  }
  return last;
}

bool trace_region(const ir::Graph& graph, Region& region, Registers& registers) {
  profiler::Span span(Activity::kKernel, nullptr, [&] { return title_of(graph, region); });
  const bool ran = region.run(registers);
  if (!ran) span.cancel();
  return ran;
}

}  // namespace legato::runtime
