// The passes from tensor IR to tensor IR, in the order in which they run.
#pragma once

#include <functional>

#include "tensor/graph.h"

namespace legato::tensor {

struct PassOptions {
  bool float_errors = false;  // a run may be asked to fail on floating-point errors, so they must all still arise
};

// Forgets what only a gradient needs, so that it keeps no two nodes apart.
void drop_gradient_notes(Graph& graph, const PassOptions& options);

// Lets convolutions and pools take their images with the channels last, and lays out the temporaries around them
// likewise. It changes nothing if that would gain less than it costs to transpose the images that cannot follow.
void turn_channels_last(Graph& graph, const PassOptions& options);

// In a graph with windows, gives the temporaries that are computed from a convolution's, a pool's or a product's result
// the layout of that result, where only loops read them. A network then needs no copies between its layers, whether its
// channels come last or a transformer follows its convolutions.
void keep_channels_first(Graph& graph, const PassOptions& options);

// Lets the readers of a plain copy read the original. If that lies in another order, only copies and a few
// kernels do.
void forward_copies(Graph& graph, const PassOptions& options);

// Lets the readers of a node that repeats an earlier one read that one's value, and drops it.
void merge_repeated_nodes(Graph& graph, const PassOptions& options);

// Drops the nodes whose values nothing needs, unless they may give up or raise a floating-point error that counts.
void remove_dead_nodes(Graph& graph, const PassOptions& options);

// In a graph that writes to inputs, moves the arithmetic on lone numbers to the front. A check of an optimizer's rate
// then comes before the first weight is written, so that no weight has to be saved.
void hoist_scalars(Graph& graph, const PassOptions& options);

// Turns a product, scales and masks, a softmax and another product into attention. Lets attention read grouped keys and
// values where they lie, in place of a copy that repeats them for each head.
void fuse_attention(Graph& graph, const PassOptions& options);

// Moves a bias, a residual and an activation into the product or the convolution that they follow. A convolution also
// takes a scale and a shift by channel.
void fuse_epilogues(Graph& graph, const PassOptions& options);

// Lets a product with few rows read narrow weights where they lie, in place of a converted copy of them.
void fuse_conversions(Graph& graph, const PassOptions& options);

// Whether a sum meets infinities of both signs before it meets NaN depends on the order of its terms. So where errors
// count, this makes every sum or matrix product that is NaN raise the flag for an invalid operation. So does an
// infinite product, since a BLAS may multiply an infinity by the zeros that fill its vectors up.
void flag_nans_in_sums(Graph& graph, const PassOptions& options);

struct Pass {
  const char* name;
  void (*run)(Graph&, const PassOptions&);
  bool is_optional = true;  // results are right without it
};

inline constexpr Pass kPasses[] = {
    {"drop_gradient_notes", drop_gradient_notes, false},
    {"turn_channels_last", turn_channels_last},
    {"keep_channels_first", keep_channels_first},
    {"forward_copies", forward_copies},
    {"merge_repeated_nodes", merge_repeated_nodes},
    {"remove_dead_nodes", remove_dead_nodes},
    {"hoist_scalars", hoist_scalars},
    {"fuse_attention", fuse_attention},
    {"fuse_epilogues", fuse_epilogues},
    {"fuse_conversions", fuse_conversions},
    {"flag_nans_in_sums", flag_nans_in_sums, false},
};

// Runs those whose bit in `skipped` is clear, and calls `after` with the name of each.
inline void run_passes(Graph& graph, const PassOptions& options, unsigned skipped,
                       const std::function<void(const char*)>& after) {
  for (const Pass& pass : kPasses) {
    if ((skipped >> (&pass - kPasses) & 1U) != 0) continue;
    pass.run(graph, options);
    after(pass.name);
  }
}

}  // namespace legato::tensor
