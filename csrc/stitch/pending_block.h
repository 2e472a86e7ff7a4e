// A stitched graph before it is assembled: its statements still name terms.
#pragma once

#include "stitch/model.h"

namespace legato::stitch {

// A run of lines that leave the graph the same way if they fail.
struct Piece {
  std::shared_ptr<const State> state;      // before the first of them
  std::shared_ptr<runtime::Segment> part;  // whose statements they are; null for the tests at its entry
  std::vector<Term> terms;                 // for each of the part's values
};

struct PendingBlock;

struct Line {
  graph::Statement statement;
  std::shared_ptr<const Piece> piece;
  uint32_t place = 0;  // in the part
  std::vector<PendingBlock> blocks;
};

struct PendingBlock {
  std::vector<Line> lines;
  std::vector<Term> results;
  bool never_ran = false;
};

// The segment that runs the pending block and ends in the given state.
std::shared_ptr<runtime::Segment> assemble(Terms& terms, const PendingBlock& pending, const State& last);

}  // namespace legato::stitch
