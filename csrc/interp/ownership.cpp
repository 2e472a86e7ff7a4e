#include "interp/ownership.h"

#include <algorithm>

#include "adapter/memory.h"
#include "adapter/registry.h"
#include "base/helpers.h"
#include "base/values.h"
#include "interp/finalizers.h"

namespace legato::interp {
namespace {

// Zero unless it is a container.
Py_ssize_t length_of(PyObject* object) {
  if (PyDict_Check(object)) return PyDict_GET_SIZE(object);
  if (PyAnySet_Check(object)) return PySet_GET_SIZE(object);
  const bool has_size =
      PyList_Check(object) || PyTuple_Check(object) || derives_from(Py_TYPE(object), as_type(LEGATO_HELPER("deque")));
  return has_size ? Py_SIZE(object) : 0;
}

// A class's `__del__` may be any callable.
bool is_watched(PyObject* object) {
  return is_weakly_held(object) || runs_code_on_death(object) ||
         (Py_TYPE(object)->tp_finalize != nullptr && !is_immutable(Py_TYPE(object)));
}

}  // namespace

bool is_weakly_held(PyObject* object) {
  const Py_ssize_t offset = Py_TYPE(object)->tp_weaklistoffset;
  return offset != 0 && !PyType_Check(object) && !PyFunction_Check(object) && field_at(object, offset) != nullptr;
}

void Ownership::drop(PyObject* object) {
  if (object == nullptr || is_scalar(object)) return;
  if (Py_REFCNT(object) > kMostReferencesCounted) return;
  if (skips_watched && is_watched(object)) return;
  if (Py_REFCNT(object) == 1) return owned_.push_back(object);
  if (!left_) left_ = std::make_unique<AddressMap<Py_ssize_t>>();
  Py_ssize_t left = left_->get(object);
  if (left == 0) left = 1 + Py_REFCNT(object) - (own_references_ ? own_references_(object) : 0);
  if (left == 2) owned_.push_back(object);
  left_->set(object, std::max<Py_ssize_t>(left - 1, 1));
}

void Ownership::assume_dead(PyObject* object) { owned_.push_back(object); }

void Ownership::drop_slots(const Frame& frame, int spared) {
  for (int i = bytecode::kHandledSlot; i < frame.state.top - spared; ++i) drop(frame.slots[i]);
}

Args Ownership::owned() {
  const auto drop_part = [](PyObject* part, void* self) {
    static_cast<Ownership*>(self)->drop(part);
    return 0;
  };
  while (searched_ < owned_.size() && is_complete()) {
    PyObject* object = owned_[searched_++];
    // A framework's tensor shows the collector its autograd graph, which it may have to lock for that.
    if (PyObject_IS_GC(object) == 0 || adapter::is_tensor(object)) continue;
    if (longest != PY_SSIZE_T_MAX && length_of(object) > longest) continue;
    Py_TYPE(object)->tp_traverse(object, drop_part, this);
  }
  return owned_;
}

Deaths::Deaths(Ownership& ownership) {
  for (PyObject* object : ownership.owned()) {
    can_be_seen = can_be_seen || is_weakly_held(object) || runs_code_on_death(object);
    bytes += adapter::bytes_of(object);
  }
  can_be_seen = can_be_seen || !ownership.is_complete();
}

bool is_unwatched_tensor(PyObject* object) { return adapter::is_tensor(object) && !is_weakly_held(object); }

Args find_private_objects(const Machine& machine, Ownership& ownership, int operands) {
  for (const Activation& activation : machine.stack()) {
    const int spared = activation.frame == &machine.top() ? operands : 0;
    // What a generator holds is private only if the generator is, and then it is found through that.
    if (!activation.frame->code->is_generator) {
      ownership.drop_slots(*activation.frame, spared);
    } else if (spared == 0) {
      ownership.drop(as_object(activation.frame));
    }
  }
  return ownership.owned();
}

void list_private_objects(const Machine& machine, SmallVector<PyObject*, 32>& objects) {
  constexpr size_t kMost = 256;
  Ownership ownership(nullptr, kMost);
  ownership.longest = 16;
  for (PyObject* object : find_private_objects(machine, ownership)) {
    if (!is_weakly_held(object)) objects.push_back(object);
  }
  std::ranges::sort(objects);
}

}  // namespace legato::interp
