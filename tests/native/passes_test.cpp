// The passes and the verifier, from IR text to IR text.
#include "tensor/passes.h"

#include <gtest/gtest.h>

#include "cpu/buffers.h"
#include "ir_text.h"

namespace legato::tensor {
namespace {

// The text starts with a line break, as the literals below do.
std::string after(std::initializer_list<decltype(Pass::run)> passes, const std::string& text,
                  PassOptions options = {}) {
  Graph graph = read_ir(text);
  EXPECT_EQ("\n" + print(graph), text);
  EXPECT_EQ(find_defect(graph), "");
  for (const auto pass : passes) {
    pass(graph, options);
    EXPECT_EQ(find_defect(graph), "");
  }
  return "\n" + print(graph);
}

TEST(Passes, NodesThatDifferOnlyInTheirGradientsMergeOnceThatIsForgotten) {
  const std::string text = R"(
v0: f32[4] = input
v1: f32[4] = max(v0, v0) ties=first
v2: f32[4] = max(detached v0, v0)
v3: f32[4] = add(v1, v2)
argument 1 = v3
)";
  EXPECT_EQ(after({merge_repeated_nodes}, text), text);
  EXPECT_EQ(after({drop_gradient_notes, merge_repeated_nodes}, text), R"(
v0: f32[4] = input
v1: f32[4] = max(v0, v0)
v3: f32[4] = add(v1, v1)
argument 1 = v3
)");
}

TEST(Passes, ANodeThatIsWrittenToStandsInForNoOther) {
  const std::string text = R"(
v0: f32[4] = input
v1: f32[4] = exp(v0)
v2 = v1 with [2 at 1] = copy(0)
v3: f32[4] = exp(v0)
v4: f32[4] = add(v2, v3)
argument 1 = v4
)";
  EXPECT_EQ(after({merge_repeated_nodes}, text), text);
}

TEST(Passes, DeadNodesStayOnlyIfTheyMayGiveUpOrRaise) {
  const std::string text = R"(
v0: f32[4] = input
v1: f32[4] = log(v0)
v2: f32[4] = bounded(v0)
v3: f32[4] = neg(v0)
v4 = v0 with [4] = copy(v3)
argument 0 = v4
)";
  EXPECT_EQ(after({remove_dead_nodes}, text, {.float_errors = true}), text);
  EXPECT_EQ(after({remove_dead_nodes}, text), R"(
v0: f32[4] = input
v2: f32[4] = bounded(v0)
v3: f32[4] = neg(v0)
v4 = v0 with [4] = copy(v3)
argument 0 = v4
)");
}

TEST(Passes, ACopyOfAnInputStaysIfItIsReadTwice) {
  EXPECT_EQ(after({forward_copies, remove_dead_nodes}, R"(
v0: f32[8] = input
v1: f32[4] = copy(v0[4 at 4])
v2: f32[4] = mul(v1, v1)
v3: f32[4] = copy(v2)
v4: f32[2] = add(v3[2], v3[2 at 2])
argument 1 = v4
)"),
            R"(
v0: f32[8] = input
v1: f32[4] = copy(v0[4 at 4])
v2: f32[4] = mul(v1, v1)
v4: f32[2] = add(v2[2], v2[2 at 2])
argument 1 = v4
)");
}

TEST(Passes, AProductTakesItsBiasItsActivationAndItsPlaceInAnotherTensor) {
  const std::string text = R"(
v0: f32[2, 3] = input
v1: f32[3] = input
v2: f32[4, 3] = undefined
v3: f32[2, 3] = matmul(v0, v1[3, 3 by 0, 1], -, -)
v4: f32[2, 3] = add(v3, v1[2, 3 by 0, 1])
v5: f32[2, 3] = clamp(v4, 0, 6)
v6 = v2 with [2, 3 at 6] = copy(v5)
argument 2 = v6
)";
  EXPECT_EQ(after({fuse_epilogues}, text), R"(
v0: f32[2, 3] = input
v1: f32[3] = input
v2: f32[4, 3] = undefined
v6 = v2 with [2, 3 at 6] = matmul(v0, v1[3, 3 by 0, 1], v1[2, 3 by 0, 1], -) activation=clamp high=6
argument 2 = v6
)");
  EXPECT_NE(after({fuse_epilogues}, text, {.float_errors = true}).find("= clamp("), std::string::npos);
}

TEST(Passes, WrittenOutAttentionBecomesOneNode) {
  EXPECT_EQ(after({fuse_attention}, R"(
v0: f32[2, 5, 4] = input
v1: f32[2, 5, 5] = matmul(v0, v0[2, 4, 5 by 20, 1, 4], -, -)
v2: f32[2, 5, 5] = div(v1, 2)
v3: f32[2, 5, 5] = softmax(v2) low=-inf
v4: f32[2, 5, 4] = matmul(v3, v0, -, -)
argument 1 = v4
)"),
            R"(
v0: f32[2, 5, 4] = input
v4: f32[1, 2, 5, 4] = attention(v0[1, 2, 5, 4], v0[1, 2, 5, 4], v0[1, 2, 5, 4], -, -) low=-inf scale=0.5
argument 1 = v4
)");
}

TEST(Passes, WhatFollowsAPoolKeepsItsChannelsFirst) {
  EXPECT_EQ(after({keep_channels_first}, R"(
v0: f32[1, 2, 4, 6] = input
v1: f32[1, 2, 2, 3] = pool(v0) window=2x2/2x2/1x1/0x0/0x0 combiner=max
v2: f32[1, 2, 3, 2] = neg(v1[1, 2, 3, 2 by 12, 3, 1, 6])
v3: f32[1, 2, 2, 3] = copy(v2[1, 2, 2, 3 by 12, 1, 6, 2])
argument 1 = v3
)"),
            R"(
v0: f32[1, 2, 4, 6] = input
v1: f32[1, 2, 2, 3] = pool(v0) window=2x2/2x2/1x1/0x0/0x0 combiner=max
v2: f32[1, 2, 3, 2 by 12, 3, 1, 6] = neg(v1[1, 2, 3, 2 by 12, 3, 1, 6])
v3: f32[1, 2, 2, 3] = copy(v2[1, 2, 2, 3])
argument 1 = v3
)");
}

TEST(Passes, ImagesBetweenWindowsAreTurned) {
  EXPECT_EQ(after({turn_channels_last}, R"(
v0: f32[1, 3, 4, 6] = input
v1: f32[16, 3, 1, 1] = input
v2: f32[1, 16, 4, 6] = convolution(v0, v1, -, -, -, -)
v3: f32[16, 24] = abs(v2[16, 24])
v4: f32[1, 16, 2, 3] = pool(v3[1, 16, 4, 6]) window=2x2/2x2/1x1/0x0/0x0 combiner=max
v5: f32[16, 6 by 1, 0] = reduce(v4[16, 6]) combiner=add
argument 2 = v5
)"),
            R"(
v0: f32[1, 3, 4, 6] = input
v1: f32[16, 3, 1, 1] = input
v2: f32[1, 16, 4, 6 by 384, 1, 96, 16] = convolution(v0, v1, -, -, -, -) channels_last=1
v3: f32[16, 24 by 1, 16] = abs(v2[16, 24 by 1, 16])
v4: f32[1, 16, 2, 3 by 96, 1, 48, 16] = pool(v3[1, 16, 4, 6 by 384, 1, 96, 16]) window=2x2/2x2/1x1/0x0/0x0 channels_last=1 combiner=max
v5: f32[16, 6 by 1, 0] = reduce(v4[16, 6 by 1, 16]) combiner=add
argument 2 = v5
)");
}

TEST(Passes, ALoneConvolutionIsNotWorthTwoTranspositions) {
  const std::string text = R"(
v0: f32[1, 16, 4, 6] = input
v1: f32[16, 16, 1, 1] = input
v2: f32[1, 16, 4, 6] = convolution(v0, v1, -, -, -, -)
argument 2 = v2
)";
  EXPECT_EQ(after({turn_channels_last}, text), text);
}

TEST(Passes, ACopyThatUndoesAnotherIsDropped) {
  EXPECT_EQ(after({forward_copies, remove_dead_nodes}, R"(
v0: f32[2, 3] = input
v1: f32[2, 3] = neg(v0)
v2: f32[3, 2] = copy(v1[3, 2 by 1, 3])
v3: f32[2, 3] = copy(v2[2, 3 by 1, 2])
v4: f32[2, 3] = abs(v3)
argument 1 = v4
)"),
            R"(
v0: f32[2, 3] = input
v1: f32[2, 3] = neg(v0)
v4: f32[2, 3] = abs(v1)
argument 1 = v4
)");
}

TEST(Passes, AResidualStreamTakesTheLayoutOfWhatIsAddedToIt) {
  const std::string text = after({keep_channels_first}, R"(
v0: f32[1, 2, 4, 6] = input
v1: f32[6, 2] = input
v2: f32[2, 2] = input
v3: f32[1, 2, 2, 3] = pool(v0) window=2x2/2x2/1x1/0x0/0x0 combiner=max
v4: f32[6, 2] = matmul(v1, v2, -, -)
v5: f32[6, 2 by 1, 6] = add(v3[6, 2 by 1, 6], v4)
v6: f32[6, 2] = copy(v5)
argument 3 = v6
)");
  EXPECT_NE(text.find("v5: f32[6, 2] = add("), std::string::npos) << text;
}

TEST(Passes, ASumIsTestedForNanOnlyWhereErrorsCount) {
  const std::string text = R"(
v0: f64[2, 3] = input
v1: f64[2, 3 by 1, 0] = reduce(v0) combiner=add
argument 1 = v1
)";
  EXPECT_EQ(after({flag_nans_in_sums}, text), text);
  EXPECT_NE(after({flag_nans_in_sums}, text, {.float_errors = true}).find("f64[2] = rectify(v1[2])"),
            std::string::npos);
}

TEST(Buffers, AValueThatIsReadAfterAWriteToItIsCopiedFirst) {
  const cpu::BufferGraph graph = cpu::assign_buffers(read_ir(R"(
v0: f32[4] = input
v1 = v0 with [2] = copy(1)
v2 = v1 with [2 at 2] = copy(2)
v3: f32[4] = add(v1, v2)
argument 0 = v2
argument 1 = v3
)"));
  std::string text = "\n";
  for (const Node& node : graph.nodes) text += print(graph, node) + "\n";
  EXPECT_EQ(text, R"(
v0: f32[2] = copy(1)
v102: f32[4] = copy(v0)
v0: f32[2 at 2] = copy(2)
v3: f32[4] = add(v102, v0)
)");
}

TEST(Passes, OnlyAFewRowsReadNarrowWeightsInPlace) {
  const std::string start = R"(
v0: bf16[9, 4] = input
v1: i8[6, 4] = input
v2: f32[4, 6 by 1, 4] = copy(v1[4, 6 by 1, 4])
v3: bf16[4, 6 by 1, 4] = copy(v2)
)";
  const std::string many = start + "v4: bf16[9, 6] = matmul(v0, v3, -, -)\nargument 2 = v4\n";
  EXPECT_EQ(after({fuse_conversions}, many), many);
  EXPECT_EQ(after({fuse_conversions}, start + "v4: bf16[2, 6] = matmul(v0[2, 4], v3, -, -)\nargument 2 = v4\n"), R"(
v0: bf16[9, 4] = input
v1: i8[6, 4] = input
v4: bf16[2, 6] = matmul(v0[2, 4], v1[4, 6 by 1, 4], -, -)
argument 2 = v4
)");
}

TEST(Verifier, NamesEachKindOfDefect) {
  const std::pair<const char*, const char*> cases[] = {
      {"v2: f32[4] = add(v0)", "wrong number of operands"},
      {"v0: f32[4] = neg(v0)", "defined twice"},
      {"v2: f32[4] = neg(v2)", "not defined yet"},
      {"v2: f32[4] = neg(v0[4 at 1])", "an operand does not fit"},
      {"v2 = v0 with [2 at 3] = copy(1)", "its output does not fit"},
      {"v2: f32[3] = neg(v0)", "its sizes do not fit"},
      {"v2: f32[2, 2] = matmul(v0[2, 2], v0[1, 2], -, -)", "its sizes do not fit"},
      {"v2: f32[4] = add(v0, v1)", "its types do not fit"},
      {"argument 2 = v7", "a result is not defined"},
  };
  for (const auto& [line, defect] : cases) {
    const std::string found = find_defect(read_ir(std::string("v0: f32[4] = input\nv1: i64[4] = input\n") + line));
    EXPECT_NE(found.find(defect), std::string::npos) << line << ": " << found;
  }
}

}  // namespace
}  // namespace legato::tensor
