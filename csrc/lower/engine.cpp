#include "lower/engine.h"

#include "adapter/memory.h"
#include "base/scope.h"
#include "base/small_vector.h"
#include "lower/derivation.h"
#include "lower/one_shot.h"
#include "lower/python_size.h"

namespace legato::lower {
namespace {

constexpr const char* kNodeName = "legato.node";

// What `forward` hands over, while the framework makes the node.
struct Pending {
  Ref node;
  Ref outputs;
  Ref saved;  // null if the node keeps them itself
  Ref context;
};

thread_local Pending* pending = nullptr;

PyObject* forward(PyObject* /*self*/, PyObject* const* arguments, Py_ssize_t count) {
  return for_python([&] {
    Pending* const own = std::exchange(pending, nullptr);
    if (own == nullptr || count == 0) throw std::runtime_error("only a compiled region can make this node");
    PyObject* context = arguments[0];
    own->context = Ref::borrow(context);
    checked_status(PyObject_SetAttr(context, LEGATO_NAME("_legato_node"), own->node.get()));
    checked_status(PyObject_SetAttr(context, LEGATO_NAME("materialize_grads"), Py_False));
    if (own->saved) checked_status(PyObject_SetAttr(context, LEGATO_NAME("to_save"), own->saved.get()));
    return own->outputs;
  });
}

template <class T>
Ref capsule_of(T value, const char* name) {
  auto owned = std::make_unique<T>(std::move(value));
  Ref capsule = checked(PyCapsule_New(owned.get(), name, [](PyObject* dying) {
    delete static_cast<T*>(PyCapsule_GetPointer(dying, PyCapsule_GetName(dying)));
  }));
  std::ignore = owned.release();
  return capsule;
}

// A hook that changes no gradient, and owns the outputs.
Ref keeper_of(const KeptOutputs& outputs) {
  static PyMethodDef definition{"keep", [](PyObject*, PyObject*) { return none().release(); }, METH_O};
  return checked(PyCFunction_New(&definition, capsule_of(outputs, "legato.outputs").get()));
}

Ref tuple_of(std::span<const Ref> tensors, std::span<const int32_t> carriers) {
  SmallVector<PyObject*, 32> items;
  for (const int32_t carrier : carriers) items.push_back(tensors[carrier].get());
  return make_tuple(items);
}

Ref sizes_of(const tensor::FixedLayout& layout) { return to_python(constant_layout(layout).sizes); }

PyObject* optional_field(PyObject* description, const char* name) {
  PyObject* value = attribute(description, name).get();
  return value != Py_None ? value : nullptr;
}

void release(PyObject* context) {
  Node& node = Engine::node_of(context);
  node.is_released = true;
  const std::vector<Ref> saved = std::exchange(node.saved, {});
  if (const KeptOutputs outputs = node.outputs.lock()) std::vector<Ref>().swap(*outputs);
}

}  // namespace

Engine::Engine(const Table& table, PyObject* description)
    : table_(table),
      description_(Ref::borrow(description)),
      apply_(optional_field(description, "apply")),
      copy_(optional_field(description, "copy")),
      will_need_(optional_field(description, "will_need")),
      unusual_(optional_field(description, "unusual")) {
  if (PyObject* one_shot = optional_field(description, "one_shot")) {
    gate_ = optional_field(one_shot, "gate");
    add_hook_ = optional_field(one_shot, "add_hook");
    version_ = optional_field(one_shot, "version");
    zeros_ = optional_field(one_shot, "zeros");
    describe_one_shot_nodes(one_shot, release);
  }
}

Ref Engine::forward_function() {
  static PyMethodDef definition{"forward", reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(forward)),
                                METH_FASTCALL};
  return checked(PyCFunction_New(&definition, nullptr));
}

Node& Engine::node_of(PyObject* context) {
  const Ref capsule = checked(PyObject_GetAttr(context, LEGATO_NAME("_legato_node")));
  void* const node = PyCapsule_GetPointer(capsule.get(), kNodeName);
  if (node == nullptr) throw PythonError{};
  return *static_cast<Node*>(node);
}

void Engine::add_node(Node node, std::span<Ref> tensors) const {
  const tensor::Piece& piece = node.owner->derivation().pieces[node.piece];
  KeptOutputs outputs;
  if (gate_ != nullptr) keep_saved(node, tensors, outputs);
  Pending own{capsule_of(std::move(node), kNodeName), tuple_of(tensors, piece.outputs)};
  if (gate_ == nullptr) own.saved = tuple_of(tensors, piece.saved);
  Pending* const outer = std::exchange(pending, &own);
  const AtExit restore([&] { pending = outer; });
  const Ref results = checked(PyObject_Call(apply_, tuple_of(tensors, piece.inputs).get(), nullptr));
  tensor::require(PyTuple_Check(results.get()) || piece.outputs.size() == 1,
                  "the framework has made another kind of node");
  for (size_t i = 0; PyTuple_Check(results.get()) && i < piece.outputs.size(); ++i)
    tensors[piece.outputs[i]] = Ref::borrow(items_of(results.get())[i]);
  // Nothing has been attached if gradients are not tracked after all.
  tensor::require(table_.needs_gradient(tensors[piece.outputs[0]].get()), "the framework has made no node");
  if (gate_ == nullptr) return;
  make_reusable(own.context.get());
  add_gates(node_of(own.context.get()), tensors, outputs);
}

void Engine::keep_saved(Node& node, std::span<Ref> tensors, KeptOutputs& outputs) const {
  const tensor::Piece& piece = node.owner->derivation().pieces[node.piece];
  for (const int32_t carrier : piece.saved) {
    const bool is_output = std::ranges::count(piece.outputs, carrier) > 0;
    if (is_output && !outputs) node.outputs = outputs = std::make_shared<std::vector<Ref>>(piece.saved.size());
    if (is_output) (*outputs)[node.saved.size()] = tensors[carrier];
    node.saved.push_back(is_output ? Ref() : tensors[carrier]);
    node.versions.push_back(PyLong_AsSsize_t(call(version_, {tensors[carrier].get()}).get()));
  }
  for (const int32_t carrier : piece.inputs)
    node.takes_none.push_back(as_object(Py_TYPE(tensors[carrier].get())) != table_.result_type());
}

// A one-shot node ignores what hooks on its results return, and does not refuse a second pass. An ordinary op in front
// of it does both.
void Engine::add_gates(const Node& node, std::span<Ref> tensors, const KeptOutputs& outputs) const {
  const tensor::Piece& piece = node.owner->derivation().pieces[node.piece];
  const Ref keeper = outputs ? keeper_of(outputs) : Ref();
  for (const int32_t carrier : std::span(piece.outputs).first(piece.results)) {
    tensors[carrier] = call(gate_, {tensors[carrier].get(), sizes_of(node.owner->layout_of(carrier)).get()});
    if (keeper) call(add_hook_, {tensors[carrier].get(), keeper.get()});
  }
}

// The engine raises for a leaf whose gradient it has been asked for. That is slow, so after a few all count as wanted.
// An input that was the only such leaf counts as wanted from then on.
std::vector<uint8_t> Engine::wanted(PyObject* context, const tensor::Piece& piece) const {
  constexpr size_t kMostErrors = 2;
  const size_t inputs = piece.inputs.size();
  std::vector<uint8_t> wanted(inputs, 1);
  for (size_t i = 0; gate_ != nullptr && i < inputs; ++i) wanted[i] = takes_gradient(i) ? 1 : 0;
  if (will_need_ == nullptr || inputs == 1) return wanted;
  const Ref edges = checked(PyObject_GetAttr(context, LEGATO_NAME("next_functions")));
  std::vector<size_t> errors;
  for (size_t i = 0; i < std::min(inputs, items_of(edges.get()).size()) && errors.size() < kMostErrors; ++i) {
    if (i == piece.usual_target) continue;
    const Ref answer = Ref::steal(PyObject_CallOneArg(will_need_, items_of(items_of(edges.get())[i])[0]));
    wanted[i] = answer.get() == Py_False ? 0 : 1;
    if (answer) continue;
    if (PyErr_ExceptionMatches(PyExc_Exception) == 0) throw PythonError{};
    PyErr_Clear();
    errors.push_back(i);
  }
  if (errors.size() == 1) piece.usual_target = errors[0];
  return wanted;
}

std::vector<Ref> Engine::saved_tensors(PyObject* context, const Node& node, size_t count, KeptOutputs& kept) const {
  std::vector<Ref> tensors;
  if (count == 0) return tensors;
  if (gate_ == nullptr) {
    const Ref saved = checked(PyObject_GetAttr(context, LEGATO_NAME("saved_tensors")));
    for (PyObject* tensor : items_of(saved.get())) tensors.push_back(Ref::borrow(tensor));
    tensor::require(tensors.size() == count, "its saved tensors have been replaced");
    return tensors;
  }
  kept = node.outputs.lock();
  for (size_t i = 0; i < count; ++i) {
    tensor::require(
        !node.is_released && (node.saved[i] || kept),
        "an earlier pass has freed what it needs. To differentiate twice, pass retain_graph=True the first time");
    const Ref& tensor = tensors.emplace_back(node.saved[i] ? node.saved[i] : (*kept)[i]);
    tensor::require(PyLong_AsSsize_t(call(version_, {tensor.get()}).get()) == node.versions[i],
                    "a tensor that is used in gradient computation has been modified by an inplace operation");
  }
  return tensors;
}

Ref Engine::copy(PyObject* tensor, const tensor::FixedLayout& layout, const std::function<Ref()>& allocate) const {
  adapter::Memory memory;
  if (!adapter::view_memory(tensor, memory) || memory.layout.sizes != layout.sizes) return {};
  const int64_t bytes = span_of(memory.layout).count() * size_of(memory.layout.dtype);
  if (!table_.storages.has(tensor, memory.data, memory.data + bytes)) return {};
  return table_.order == tensor::Order::kRowMajor ? call(copy_, {tensor}) : call(copy_, {allocate().get(), tensor});
}

Ref Engine::answer(const Node& node, Args gradients) const {
  const tensor::Piece& piece = node.owner->derivation().pieces[node.piece];
  std::vector<Ref> zeros;
  std::vector<PyObject*> items(gradients.begin(), gradients.end());
  for (size_t i = 0; i < node.takes_none.size(); ++i) {
    if (items[i] == Py_None && !node.takes_none[i] && takes_gradient(i))
      items[i] = zeros.emplace_back(call(zeros_, {node.owner->allocate(piece.inputs[i]).get()})).get();
    // The gradients that this engine's own nodes give all claim to need one in turn.
    if (items[i] != Py_None) checked_status(PyObject_SetAttr(items[i], LEGATO_NAME("stop_gradient"), Py_False));
  }
  return make_tuple(Args(items));
}

Ref Engine::answer_if_unusual(Args arguments) const {
  const auto is_plain = [&](PyObject* seed) {
    adapter::Memory memory;
    return seed == Py_None || (table_.owns(as_object(Py_TYPE(seed))) && adapter::view_memory(seed, memory));
  };
  return std::ranges::all_of(arguments.subspan(1), is_plain) ? Ref() : call(unusual_, arguments);
}

}  // namespace legato::lower
