#include "runtime/signature.h"

#include <algorithm>

#include "adapter/memory.h"
#include "adapter/registry.h"
#include "base/values.h"

namespace legato::runtime {
namespace {

bool is_plain_data(PyObject* object) {
  if (has_parts(object)) return std::ranges::all_of(parts_of(object), is_plain_data);
  return is_atom(object);
}

}  // namespace

bool Signature::add_argument(PyObject* argument, Args flag_reads) {
  if (!adapter::is_tensor(argument)) {
    words_.push_back(0);
    data_.push_back(argument);
    extents_.push_back({});
    return is_plain_data(argument);
  }
  DLTensor tensor;
  if (!adapter::export_tensor(argument, tensor) || (tensor.ndim > 0 && tensor.strides == nullptr)) return false;
  int64_t flags = 0;
  for (PyObject* read : flag_reads)
    flags = 2 * flags + (checked(invoke(read, {&argument, 1}, nullptr)).get() == Py_True ? 1 : 0);
  words_.push_back(reinterpret_cast<intptr_t>(Py_TYPE(argument)));
  words_.push_back((((flags * 256 + tensor.dtype.code) * 256 + tensor.dtype.bits) * 256) + tensor.ndim);
  words_.push_back(int64_t{tensor.device.device_id} * 256 + tensor.device.device_type);
  int64_t items = 1;
  for (int axis = 0; axis < tensor.ndim; ++axis) {
    words_.push_back(tensor.shape[axis]);
    words_.push_back(tensor.strides[axis]);
    items += std::max<int64_t>(tensor.shape[axis] - 1, 0) * tensor.strides[axis];
    if (tensor.strides[axis] < 0) return false;
  }
  const uintptr_t begin = reinterpret_cast<uintptr_t>(tensor.data) + tensor.byte_offset;
  extents_.push_back({begin, begin + items * ((tensor.dtype.bits * tensor.dtype.lanes + 7) / 8)});
  return true;
}

Signature::Kept Signature::keep() const {
  Kept kept{{words_.begin(), words_.end()}};
  for (PyObject* object : data_) kept.data.push_back(Ref::borrow(object));
  for (PyObject* object : state_) kept.state.push_back(Ref::borrow(object));
  return kept;
}

bool Signature::equals(const Kept& other) const {
  const auto equal = [](PyObject* a, PyObject* b) {
    return checked_status(PyObject_RichCompareBool(a, b, Py_EQ)) != 0;
  };
  return std::ranges::equal(other.words, words_) && std::ranges::equal(other.data, data_, same_value, &Ref::get) &&
         std::ranges::equal(other.state, state_, equal, &Ref::get);
}

bool Signature::shares_memory(size_t index) const {
  const Extent& own = extents_[index];
  return std::ranges::any_of(
      extents_, [&](const Extent& other) { return &other != &own && other.begin < own.end && own.begin < other.end; });
}

}  // namespace legato::runtime
