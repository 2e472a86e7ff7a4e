#include "lower/autograd.h"

#include "base/scope.h"
#include "lower/execution.h"

namespace legato::lower {
namespace {

using tensor::Question;

// A tensor with the elements of the given one and the carrier's layout, which is located in `bases`.
Ref conformed(const BoundDerivation& bound, size_t carrier, Ref tensor, char** bases) {
  const Table& table = bound.table();
  if (bound.locate(carrier, tensor.get(), bases) && table.can_read(tensor.get(), bound.layout_of(carrier).dtype))
    return tensor;
  tensor = table.engine()->copy(tensor.get(), bound.layout_of(carrier), [&] { return bound.allocate(carrier); });
  tensor::require(tensor && bound.locate(carrier, tensor.get(), bases),
                  "a tensor that it needs has changed its sizes or its type, or has lost its memory");
  return tensor;
}

void run_kernels(const BoundDerivation& bound, std::span<const Ref> tensors, char** bases) {
  const int64_t work = bound.plan().work();
  const Threads threads(bound.table(), work);
  cpu::Run run(bound.plan(), bases);
  ++backward_runs;
  if (work < kWorkWithoutGil) return run.insist();
  std::vector<Ref> held;
  for (size_t i = 0; has_other_threads() && i < bound.derivation().function.inputs; ++i) {
    held.push_back(bound.table().storages.hold(tensors[i].get()));
    tensor::require(bound.locate(i, tensors[i].get(), bases), "a tensor that it needs has lost its memory");
  }
  PyThreadState* const released = PyEval_SaveThread();
  const AtExit reacquire([&] { PyEval_RestoreThread(released); });
  run.insist();
}

// Adds the gradients to `tensors`, which starts with the inputs of the backward function.
void run_backward(const std::shared_ptr<BoundDerivation>& bound, std::vector<Ref>& tensors, const KeptOutputs& parent) {
  CollectorPause pause(!has_other_threads());
  SmallVector<char*, 64> bases;
  bases.resize(bound->plan().plan().bases());
  const size_t inputs = tensors.size();
  for (size_t i = inputs; i < bound->derivation().function.carriers.size(); ++i) {
    tensors.push_back(bound->allocate(i));
    tensor::require(bound->locate(i, tensors[i].get(), bases.data()), "the framework has made no plain tensor");
  }
  for (size_t i = 0; i < inputs; ++i) tensors[i] = conformed(*bound, i, std::move(tensors[i]), bases.data());
  attach(bound, tensors, parent);
  pause.end();
  run_kernels(*bound, tensors, bases.data());
}

Ref differentiate(PyObject* context, Args seeds) {
  const Node& node = Engine::node_of(context);
  const Table& table = node.owner->table();
  const Engine& engine = *table.engine();
  const tensor::Piece& piece = node.owner->derivation().pieces[node.piece];
  tensor::require(seeds.size() == piece.outputs.size(), "it takes one gradient for each result");
  std::vector<PyObject*> gradients(piece.inputs.size(), Py_None);
  if (std::ranges::count(seeds, Py_None) == std::ssize(seeds)) return engine.answer(node, gradients);

  Derivation::Key key{node.piece,
                      {.wanted = engine.wanted(context, piece),
                       .is_tracked = table.is_tracking_gradients(),
                       .is_row_major = table.order == tensor::Order::kRowMajor}};
  KeptOutputs kept;
  std::vector<Ref> tensors = engine.saved_tensors(context, node, piece.saved.size(), kept);
  for (PyObject* seed : seeds) {
    const bool is_tracked = seed != Py_None && key.second.is_tracked && table.needs_gradient(seed);
    key.second.seeds.push_back(seed == Py_None ? Question::Seed::kAbsent
                               : is_tracked    ? Question::Seed::kTracked
                                               : Question::Seed::kPlain);
    if (seed != Py_None) tensors.push_back(Ref::borrow(seed));
  }
  const std::shared_ptr<BoundDerivation> backward = node.owner->backward(key);
  run_backward(backward, tensors, kept);
  for (size_t i = 0; i < gradients.size(); ++i) {
    const int32_t carrier = backward->derivation().gradients[i];
    if (carrier >= 0) gradients[i] = tensors[carrier].get();
  }
  return engine.answer(node, gradients);
}

template <bool kMayBeUnusual>
PyObject* backward(PyObject* /*self*/, PyObject* const* arguments, Py_ssize_t count) {
  return for_python([&] {
    try {
      tensor::require(count > 0, "it takes a node");
      const Args seeds(arguments + 1, count - 1);
      const Engine& engine = *Engine::node_of(arguments[0]).owner->table().engine();
      if (kMayBeUnusual) {
        if (Ref answer = engine.answer_if_unusual({arguments, seeds.size() + 1})) return answer;
      }
      return differentiate(arguments[0], seeds);
    } catch (const tensor::Unsupported& failure) {
      PyErr_Format(PyExc_RuntimeError, "the backward pass of a compiled region cannot run: %s", failure.what());
      throw PythonError{};
    }
  });
}

template <bool kMayBeUnusual>
Ref backward_function() {
  static PyMethodDef definition{
      "backward", reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(backward<kMayBeUnusual>)), METH_FASTCALL};
  return checked(PyCFunction_New(&definition, nullptr));
}

}  // namespace

void attach(const std::shared_ptr<BoundDerivation>& bound, std::span<Ref> tensors, const KeptOutputs& parent) {
  for (size_t piece = 0; piece < bound->derivation().pieces.size(); ++piece)
    bound->table().engine()->add_node({.owner = bound, .piece = piece, .parent = parent}, tensors);
}

Ref backward_method() { return checked(PyInstanceMethod_New(backward_function<true>().get())); }
Ref plain_backward_function() { return backward_function<false>(); }

}  // namespace legato::lower
