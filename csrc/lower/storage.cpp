#include "lower/storage.h"

#include "adapter/arrays.h"
#include "cpu/aligned_memory.h"

namespace legato::lower {
namespace {

using adapter::arrays;

Py_ssize_t offset_from(PyObject* number) { return checked_status(PyLong_AsSsize_t(number)); }

cpu::Tripwire tripwire_at(const void* place) {
  const auto* word = static_cast<const uintptr_t*>(place);
  return {word, *word};
}

bool lies_within(const char* first, const char* end, const void* block, size_t size) {
  const auto begin = reinterpret_cast<uintptr_t>(block);
  return begin != 0 && begin <= reinterpret_cast<uintptr_t>(first) && reinterpret_cast<uintptr_t>(end) <= begin + size;
}

// NumPy only refers to a mapping or a `bytearray` that it was given, and so does not stop it from being closed or
// resized. A memoryview does.
bool is_loose_buffer(PyObject* lender) {
  return lender != nullptr && PyObject_CheckBuffer(lender) != 0 && !PyMemoryView_Check(lender);
}

bool array_has(PyObject* array, const char* first, const char* end) {
  const adapter::Allocation allocation = arrays.allocation_of(array);
  if (allocation.is_owned) return lies_within(first, end, *allocation.data, allocation.bytes);
  if (!is_loose_buffer(allocation.lender)) return true;
  Py_buffer buffer;
  if (PyObject_GetBuffer(allocation.lender, &buffer, PyBUF_ANY_CONTIGUOUS) < 0) {
    PyErr_Clear();
    return false;
  }
  const bool has = lies_within(first, end, buffer.buf, buffer.len);
  PyBuffer_Release(&buffer);
  return has;
}

}  // namespace

Storages::Storages(PyObject* description) {
  if (description == nullptr) return;
  holder_ = attribute(description, "holder").get();  // the table keeps it alive
  for (PyObject* offset : items_of(attribute(description, "path").get())) path_.push_back(offset_from(offset));
  address_ = offset_from(attribute(description, "address").get());
  size_ = offset_from(attribute(description, "size").get());
}

const char* Storages::record_of(PyObject* tensor) const {
  const char* record = reinterpret_cast<const char*>(tensor);
  for (const Py_ssize_t offset : path_) {
    if (record != nullptr) record = *reinterpret_cast<const char* const*>(record + offset);
  }
  return record;
}

bool Storages::has(PyObject* tensor, const char* first, const char* end) const {
  if (holder_ == nullptr) return !arrays.is_array(tensor) || array_has(tensor, first, end);
  const char* const record = record_of(tensor);
  return record != nullptr && lies_within(first, end, *reinterpret_cast<const void* const*>(record + address_),
                                          *reinterpret_cast<const size_t*>(record + size_));
}

void Storages::prefetch(PyObject* tensor) const {
  constexpr int64_t kRecordBytes = 192;
  const char* record = reinterpret_cast<const char*>(tensor);
  for (const Py_ssize_t offset : path_) {
    record = *reinterpret_cast<const char* const*>(record + offset);
    if (record == nullptr) return;
    for (int64_t at = 0; at <= kRecordBytes; at += cpu::kCacheLine) __builtin_prefetch(record + at);
  }
}

Ref Storages::hold(PyObject* tensor) const {
  if (holder_ != nullptr) return call(holder_, {tensor});
  if (arrays.is_scalar(tensor)) return {};
  if (!arrays.is_array(tensor)) return adapter::share_memory(tensor);
  const adapter::Allocation allocation = arrays.allocation_of(tensor);
  if (!is_loose_buffer(allocation.lender)) return Ref::borrow(allocation.array);
  return make_tuple({allocation.array, checked(PyMemoryView_FromObject(allocation.lender)).get()});
}

cpu::Tripwires Storages::tripwires(PyObject* tensor) const {
  if (arrays.is_array(tensor)) return {tripwire_at(arrays.allocation_of(tensor).data)};
  if (holder_ == nullptr) return {};
  const char* const record = record_of(tensor);
  return {tripwire_at(record + address_), tripwire_at(record + size_)};
}

}  // namespace legato::lower
