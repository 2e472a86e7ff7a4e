// Tells the region layer which statements native kernels can take.
#pragma once

#include "lower/table.h"
#include "region/backend.h"

namespace legato::lower {

// It takes an op if its rule accepts the tensors that the recording saw, and gives the dtype and the sizes that the
// recording saw.
std::unique_ptr<region::Acceptor> make_acceptor(const graph::Graph& graph, const Table& table);

}  // namespace legato::lower
