#include "runtime/notes.h"

#include <algorithm>
#include <ranges>

#include "adapter/memory.h"
#include "adapter/registry.h"
#include "base/packages.h"
#include "record/users_code.h"

namespace legato::runtime {
namespace {

constexpr size_t kMostSamples = 8;
constexpr size_t kLongestTrail = 4096;

Line line_of(const interp::Frame& frame) {
  const PyCodeObject& code = *frame.code->object;
  return {text_of(code.co_filename), std::max(frame.code->line_at(frame.state.next), code.co_firstlineno),
          text_of(code.co_qualname)};
}

// Once the list is full, a new sample replaces the last one.
template <class SizesOf>
void sample(const graph::Graph& graph, Notes& notes, SizesOf sizes_of) {
  Notes::Sizes sizes;
  for (const std::vector<graph::ValueId>* ids : {&graph.inputs, &graph.body.results}) {
    for (const graph::ValueId id : *ids) sizes.push_back(is_tensor(graph, id) ? sizes_of(id) : std::vector<int64_t>());
  }
  if (std::ranges::find(notes.samples, sizes) != notes.samples.end()) return;
  if (notes.samples.size() == kMostSamples) notes.samples.pop_back();
  notes.samples.push_back(std::move(sizes));
}

}  // namespace

Line locate(const interp::Machine& machine) {
  const interp::Frame* frame = record::users_frame(machine);
  return frame != nullptr ? line_of(*frame) : Line{};
}

std::vector<Line> stack_of(const interp::Machine& machine) {
  const interp::Frame* last = record::users_frame(machine);
  std::vector<Line> stack;
  for (const interp::Activation& activation : machine.stack()) {
    const interp::Frame& frame = *activation.frame;
    if (&frame == last || record::is_users(*frame.code)) stack.push_back(line_of(frame));
  }
  return stack;
}

Line calling_line() {
  for (Ref frame = Ref::borrow(as_object(PyEval_GetFrame())); frame;) {
    auto* const own = reinterpret_cast<PyFrameObject*>(frame.get());
    const Ref held = Ref::steal(as_object(PyFrame_GetCode(own)));
    const auto& code = *reinterpret_cast<PyCodeObject*>(held.get());
    if (!is_installed(code.co_filename) && !adapter::is_library_file(code.co_filename))
      return {text_of(code.co_filename), PyFrame_GetLineNumber(own), text_of(code.co_qualname)};
    frame = Ref::steal(as_object(PyFrame_GetBack(own)));
  }
  return {};
}

std::string callee_name(const graph::Graph& graph, const graph::Statement& statement) {
  if (!statement.blocks.empty()) return statement.kind == graph::Kind::kIf ? "if" : "while";
  if (statement.callee == graph::kNoValue) return "";
  return graph::is_constant(statement.callee) ? name_of(graph.constant(statement.callee)) : "leaf";
}

bool forbids_boundary(const interp::Machine& machine) {
  SmallVector<PyObject*, 16> codes;
  for (const interp::Activation& at : machine.stack()) codes.push_back(as_object(at.frame->code->object));
  return !codes.empty() && call(hooks.forbids_boundary, codes).get() == Py_True;
}

void SegmentPath::add(Made made) {
  if (made_.size() == kLongestTrail) {
    std::copy(made_.begin() + kLongestTrail / 2, made_.end(), made_.begin());
    made_.resize(kLongestTrail / 2);
  }
  made_.push_back(made);
}

// Inputs are looked for among the earlier segments' results only now and then, and when the segment is reached in a new
// way.
template <class Objects>
void SegmentPath::pass(uint64_t number, bool looks, const graph::Graph& graph, const Objects& objects, Notes& notes) {
  if (previous_ != 0) {
    auto way = std::ranges::find(notes.ways, previous_, &Notes::Way::from);
    if (way == notes.ways.end()) way = notes.ways.insert(way, {previous_, 0});
    looks = way->count++ == 0 || looks;
  }
  for (size_t i = 0; looks && i < graph.inputs.size(); ++i) {
    const graph::ValueId input = graph.inputs[i];
    if (!is_tensor(graph, input)) continue;
    const auto newest_first = std::span(made_) | std::views::reverse;
    const auto made = std::ranges::find(newest_first, objects(input), &Made::address);
    if (made == newest_first.end() || made->segment == 0) continue;
    const Notes::Flow flow{input, made->segment, made->result};
    if (std::ranges::count(notes.flows, flow) == 0) notes.flows.push_back(flow);
  }
  for (const graph::ValueId result : graph.body.results) {
    if (is_tensor(graph, result)) add({objects(result), number, result});
  }
  previous_ = number;
}

void SegmentPath::follow(uint64_t number, bool samples, const graph::Graph& graph, const Registers& registers,
                         Notes& notes) {
  pass(number, samples, graph, [&](graph::ValueId id) -> const void* { return registers[id]; }, notes);
  if (!samples) return;
  sample(graph, notes, [&](graph::ValueId id) {
    return registers[id] != nullptr ? adapter::describe(registers[id]).sizes : graph.value(id).tensor.sizes;
  });
}

void SegmentPath::recorded(uint64_t number, const record::Recording& recording, record::Origins& origins,
                           Notes& notes) {
  const graph::Graph& graph = recording.graph;
  std::vector<const void*> by_source(recording.steps.size());
  std::vector<const void*> by_value(graph.values.size());
  for (const record::Origin& origin : origins.all()) {
    if (origin.place.at_entry()) {
      by_source[origin.place.source] = origin.object;
    } else if (!graph::is_constant(origin.place.value)) {
      by_value[graph::index_of(origin.place.value)] = origin.object;
    }
  }
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    by_value[graph::index_of(graph.inputs[i])] = by_source[recording.sources[i]];
  }
  pass(number, true, graph, [&](graph::ValueId id) { return by_value[graph::index_of(id)]; }, notes);
  sample(graph, notes, [&](graph::ValueId id) { return graph.value(id).tensor.sizes; });
}

void SegmentPath::crossed(const interp::Machine& machine) {
  if (machine.depth() == 0 || machine.top().state.top == 0) return;
  PyObject* result = machine.top().end()[-1];
  if (result == nullptr) return;
  const bool has_items = PyTuple_CheckExact(result) && Py_SIZE(result) <= 16;
  for (PyObject* object : has_items ? items_of(result) : Args(&result, 1)) {
    if (adapter::is_tensor(object)) add({object, 0, graph::kNoValue});
  }
}

}  // namespace legato::runtime
