#include "adapter/memory.h"

#include <deque>

#include "adapter/arrays.h"
#include "adapter/readers.h"
#include "adapter/registry.h"

namespace legato::adapter {
namespace {

using tensor::DType;

// How the instances of one type give their memory away.
struct Exporter {
  Ref type;
  const DLPackExchangeAPI* api = nullptr;
  // An exporter takes any tensor for dense and allocated, and crashes on the others. These methods tell them apart.
  std::vector<Ref> conditions;
};

Ref optional_attribute(PyObject* type, const char* name) {
  Ref found = Ref::steal(PyObject_GetAttrString(type, name));
  if (!found && PyErr_ExceptionMatches(PyExc_AttributeError) == 0) throw PythonError{};
  PyErr_Clear();
  return found;
}

// Only the header keeps its layout from one major version to the next. It leads to the tables of older ones.
const DLPackExchangeAPI* api_in(PyObject* capsule) {
  constexpr const char* kName = "dlpack_exchange_api";
  if (capsule == nullptr || PyCapsule_IsValid(capsule, kName) == 0) return nullptr;
  const auto* header = static_cast<const DLPackExchangeAPIHeader*>(PyCapsule_GetPointer(capsule, kName));
  while (header != nullptr && header->version.major != DLPACK_MAJOR_VERSION) header = header->prev_api;
  const auto* api = reinterpret_cast<const DLPackExchangeAPI*>(header);
  return api != nullptr && api->dltensor_from_py_object_no_sync != nullptr ? api : nullptr;  // which is optional
}

// Never freed: Python is gone by the time that statics are.
auto& readers = *new std::vector<std::pair<Ref, std::unique_ptr<Reader>>>;

const Reader* reader_of(PyTypeObject* type) {
  for (const auto& [base, reader] : readers) {
    if (PyType_IsSubtype(type, as_type(base.get())) != 0) return reader.get();
  }
  return nullptr;
}

const DLPackExchangeAPI* api_of(PyObject* type) {
  return api_in(optional_attribute(type, "__dlpack_c_exchange_api__").get());
}

Exporter make_exporter(PyObject* type) {
  Exporter exporter{Ref::borrow(type), api_of(type)};
  for (const char* name : {"is_dense", "_is_initialized"}) {
    if (Ref method = optional_attribute(type, name)) exporter.conditions.push_back(std::move(method));
  }
  return exporter;
}

// Only an adapter's few tensor types come here, so the list stays short.
const Exporter& exporter_of(PyObject* tensor) {
  static auto& exporters = *new std::deque<Exporter>;
  PyObject* type = as_object(Py_TYPE(tensor));
  for (const Exporter& exporter : exporters) {
    if (exporter.type.get() == type) return exporter;
  }
  return exporters.emplace_back(make_exporter(type));
}

DType dtype_of(DLDataType type) {
  if (type.lanes != 1) return DType::kOther;
#define LEGATO_MATCH(id, name, short_name, bytes, kind, dlpack_code) \
  if (type.code == (dlpack_code) && type.bits == 8 * (bytes)) return DType::k##id;
  LEGATO_DTYPES(LEGATO_MATCH)
#undef LEGATO_MATCH
  return DType::kOther;
}

bool view_exported(const DLTensor& exported, Memory& memory) {
  tensor::FixedLayout& layout = memory.layout;
  layout.dtype = dtype_of(exported.dtype);
  if (exported.device.device_type != kDLCPU || layout.dtype == DType::kOther) return false;
  if (exported.data == nullptr || exported.ndim > tensor::kMaxRank) return false;
  memory.data = static_cast<char*>(exported.data) + exported.byte_offset;
  memory.writable = true;  // a borrowed view has no flags, and neither framework has read-only tensors
  layout.sizes.clear();
  layout.strides.clear();
  for (int axis = 0; axis < exported.ndim; ++axis) {
    layout.sizes.push_back(exported.shape[axis]);
    if (exported.strides != nullptr) layout.strides.push_back(exported.strides[axis]);
  }
  if (exported.strides == nullptr) layout = tensor::row_major(layout.dtype, layout.sizes);  // before DLPack 1.2
  return true;  // even if it is not aligned: weights that are mapped from a file often are not
}

bool can_export(const Exporter& exporter, PyObject* tensor) {
  const auto holds = [&](const Ref& condition) { return call(condition.get(), {tensor}).get() == Py_True; };
  return (exporter.api != nullptr || reader_of(Py_TYPE(tensor)) != nullptr) &&
         std::ranges::all_of(exporter.conditions, holds);
}

void release_shared(PyObject* capsule) {
  auto* shared = static_cast<DLManagedTensorVersioned*>(PyCapsule_GetPointer(capsule, nullptr));
  if (shared->deleter != nullptr) shared->deleter(shared);
}

bool is_array_or_scalar(PyObject* object) { return arrays.is_array(object) || arrays.is_scalar(object); }

}  // namespace

void add_reader(PyTypeObject* type, std::unique_ptr<Reader> reader) {
  readers.emplace_back(Ref::borrow(as_object(type)), std::move(reader));
}

bool is_readable(PyTypeObject* type) { return api_of(as_object(type)) != nullptr || reader_of(type) != nullptr; }

bool export_tensor(PyObject* tensor, DLTensor& exported) noexcept {
  try {
    const Exporter& exporter = exporter_of(tensor);
    if (!can_export(exporter, tensor)) return false;
    if (exporter.api == nullptr) return reader_of(Py_TYPE(tensor))->view(tensor, exported) && exported.ndim >= 0;
    checked_status(exporter.api->dltensor_from_py_object_no_sync(tensor, &exported));
    return exported.ndim >= 0;
  } catch (...) {
    PyErr_Clear();
    return false;
  }
}

Ref share_memory(PyObject* tensor) {
  const Exporter& exporter = exporter_of(tensor);
  if (!can_export(exporter, tensor)) return {};
  if (exporter.api == nullptr) return reader_of(Py_TYPE(tensor))->share(tensor);
  DLManagedTensorVersioned* shared = nullptr;
  checked_status(exporter.api->managed_tensor_from_py_object_no_sync(tensor, &shared));
  PyObject* capsule = PyCapsule_New(shared, nullptr, release_shared);
  if (capsule == nullptr && shared->deleter != nullptr) shared->deleter(shared);
  return checked(capsule);
}

bool view_memory(PyObject* tensor, Memory& memory) noexcept {
  if (is_array_or_scalar(tensor)) return arrays.view_memory(tensor, memory);
  DLTensor exported;
  return export_tensor(tensor, exported) && view_exported(exported, memory);
}

graph::TensorType describe(PyObject* tensor) {
  const ErrorSetAside pending;
  Memory memory;
  if (is_array_or_scalar(tensor)) {
    if (!arrays.view_memory(tensor, memory)) return {};
    return {memory.layout.dtype, true, {memory.layout.sizes.begin(), memory.layout.sizes.end()}};
  }
  DLTensor exported;
  if (!export_tensor(tensor, exported)) return {};
  return {dtype_of(exported.dtype), view_exported(exported, memory), {exported.shape, exported.shape + exported.ndim}};
}

size_t bytes_of(PyObject* tensor) noexcept {
  if (arrays.is_array(tensor)) return arrays.allocation_of(tensor).bytes;
  if (!is_tensor(tensor) || arrays.is_scalar_type(Py_TYPE(tensor))) return 0;
  const ErrorSetAside pending;
  DLTensor exported;
  if (!export_tensor(tensor, exported)) return 0;
  size_t count = 1;
  size_t reach = 1;  // which is more than the count for a slice with gaps, and less for a broadcast
  for (int axis = 0; axis < exported.ndim; ++axis) {
    count *= exported.shape[axis];
    if (exported.strides != nullptr) reach += (exported.shape[axis] - 1) * std::abs(exported.strides[axis]);
  }
  return (count == 0 || exported.strides == nullptr ? count : reach) * exported.dtype.bits * exported.dtype.lanes / 8;
}

}  // namespace legato::adapter
