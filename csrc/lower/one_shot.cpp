#include "lower/one_shot.h"

#include <algorithm>
#include <memory>

#include "base/attributes.h"
#include "tensor/unsupported.h"

namespace legato::lower {
namespace {

constexpr int kPrefix = 2;  // words before a virtual table's first method: an offset, and the type's description
constexpr int kMostMethods = 32;

struct {
  Py_ssize_t node_offset;
  Py_ssize_t context_offset;
  Py_ssize_t edges_offset;
  Py_ssize_t call_slot;
  Py_ssize_t copy_slot;
  Py_ssize_t clear_slot;
  void* const* original;
  void* mended[kPrefix + kMostMethods];
  void* mended_copy[kPrefix + kMostMethods];  // clearing a copy frees nothing, since its original may run later
  void (*release)(PyObject*);
} nodes;

thread_local void* running = nullptr;

PyObject*& context_of(void* node) {
  return *reinterpret_cast<PyObject**>(static_cast<char*>(node) + nodes.context_offset);
}

// The engine runs without the GIL.
class Gil : NonCopyable {
 public:
  ~Gil() { PyGILState_Release(state_); }

 private:
  PyGILState_STATE state_ = PyGILState_Ensure();
};

// Gives the node its context back, however the pass ends.
class ContextKeeper : NonCopyable {
 public:
  explicit ContextKeeper(void* node) : node_(node), context_(context_of(node)), outer_(std::exchange(running, node)) {
    const Gil gil;
    Py_INCREF(context_);
  }
  ~ContextKeeper() {
    running = outer_;
    if (std::exchange(context_of(node_), context_) == nullptr) return;
    const Gil gil;
    Py_DECREF(context_);
  }

 private:
  void* node_;
  PyObject* context_;
  void* outer_;
};

// It stands for the real result, which is built in its caller's memory because it cannot be copied.
struct Gradients : NonCopyable {
  ~Gradients();  // NOLINT(performance-trivially-destructible): the real one's is not trivial either
};

Gradients call_node(void* node, void* seeds, bool builds_graph, bool is_new) {
  const ContextKeeper keeper(node);
  return reinterpret_cast<decltype(&call_node)>(nodes.original[nodes.call_slot])(node, seeds, builds_graph, is_new);
}

Gradients::~Gradients() = default;

// A pass for chosen inputs runs on copies of the nodes.
std::shared_ptr<void* const*> copy_node(void* node) {
  auto copy = reinterpret_cast<decltype(&copy_node)>(nodes.original[nodes.copy_slot])(node);
  *copy = nodes.mended_copy + kPrefix;
  return copy;
}

void clear_node(void* node) {
  reinterpret_cast<decltype(&clear_node)>(nodes.original[nodes.clear_slot])(node);
  const Gil gil;
  const Ref done = Ref::steal(for_python([&] {
    nodes.release(context_of(node));
    return none();
  }));
  if (!done) PyErr_WriteUnraisable(nullptr);
}

}  // namespace

void describe_one_shot_nodes(PyObject* description, void (*release)(PyObject* context)) {
  nodes.node_offset = integer_attribute(description, "node_offset");
  nodes.context_offset = integer_attribute(description, "context_offset");
  nodes.edges_offset = integer_attribute(description, "edges_offset");
  nodes.copy_slot = integer_attribute(description, "copy_slot");
  nodes.call_slot = integer_attribute(description, "call_slot");
  nodes.clear_slot = integer_attribute(description, "clear_slot");
  nodes.original = static_cast<void* const*>(PyLong_AsVoidPtr(attribute(description, "methods").get()));
  nodes.release = release;
  tensor::require(std::max({nodes.call_slot, nodes.copy_slot, nodes.clear_slot}) < kMostMethods,
                  "the framework has made another kind of node");
  std::copy_n(nodes.original - kPrefix, kPrefix + kMostMethods, nodes.mended);
  nodes.mended[kPrefix + nodes.call_slot] = reinterpret_cast<void*>(call_node);
  nodes.mended[kPrefix + nodes.copy_slot] = reinterpret_cast<void*>(copy_node);
  std::ranges::copy(nodes.mended, nodes.mended_copy);
  nodes.mended[kPrefix + nodes.clear_slot] = reinterpret_cast<void*>(clear_node);
}

bool takes_gradient(size_t input) {
  tensor::require(running != nullptr, "only the engine can run it");
  struct Edges {  // a `std::vector` of them, each of which starts with its `stop_gradient`
    const bool* first;
    const void* ends[2];
  };
  return !*(*reinterpret_cast<const Edges* const*>(static_cast<char*>(running) + nodes.edges_offset))[input].first;
}

void make_reusable(PyObject* context) {
  auto* const node = *reinterpret_cast<void* const***>(reinterpret_cast<char*>(context) + nodes.node_offset);
  tensor::require(node != nullptr && *node == nodes.original && context_of(static_cast<void*>(node)) == context,
                  "the framework has made another kind of node");
  *node = nodes.mended + kPrefix;
}

}  // namespace legato::lower
