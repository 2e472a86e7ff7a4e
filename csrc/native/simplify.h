// Passes that rewrite a graph's nodes before they are grouped.
#pragma once

#include "native/node_graph.h"

namespace legato::native {

// Drops the nodes whose results nothing needs, unless they may give up, or with `keep_float_errors` raise a flag.
void remove_dead_nodes(NodeGraph& graph, bool keep_float_errors);

// Lets the readers of a plain copy read the original, where neither ever changes.
void forward_copies(NodeGraph& graph);

// Lets the readers of a node that repeats an earlier one read that one's result, and drops it.
void merge_repeated_nodes(NodeGraph& graph);

// Whether a sum meets infinities of both signs before it meets NaN depends on the order of its terms. So this makes
// every sum or matrix product that is NaN raise the flag for an invalid operation. So does an infinite product, since
// a BLAS may multiply an infinity by the zeros that fill its vectors up.
void flag_nans_in_sums(NodeGraph& graph);

// Gives the temporaries that are computed from a convolution's or a pool's result the layout of that result, where only
// loops read them. A network whose channels come last then needs no copies between its layers.
void keep_channels_first(NodeGraph& graph);

}  // namespace legato::native
