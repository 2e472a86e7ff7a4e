// Writes to a framework's settings that make no difference to native kernels, and so need not end a region.
//
// Paddle's language models leave autocast in every norm. A region holds such writes back, and makes the last of each
// setting's once it has succeeded.
#pragma once

#include <map>

#include "graph/graph.h"
#include "lower/table.h"

namespace legato::lower {

class HeldWrites {
 public:
  HeldWrites(const graph::Graph& graph, const Table& table) : graph_(graph), table_(table) {}

  enum class Verdict : uint8_t { kUnrelated, kSkipped, kRefused };

  // Of each statement in turn of the region that starts at `first`. It skips a write of constants, and after that a
  // read of the same setting with its check, which is bound to pass. It also skips a `no_grad` inside another.
  Verdict judge(uint32_t index, uint32_t first);

  // The statements that the region must end with. The next region starts afresh.
  std::vector<uint32_t> take();

 private:
  bool repeats_gradient_mode(uint32_t index) const;
  bool can_hold(const graph::Statement& write, PyObject* harmless, uint32_t first) const;
  bool is_only_checked(uint32_t read) const;

  const graph::Graph& graph_;
  const Table& table_;
  std::map<PyObject*, uint32_t> last_writes_;  // by setting
  uint32_t skipped_check_ = graph::kNoStatement;
};

}  // namespace legato::lower
