#include "python/readers.h"

#include <dlfcn.h>

#include <array>

#include "base/attributes.h"
#include "tensor/dtype.h"

namespace legato::python {
namespace {

using adapter::Reader;

template <class Function>
Function* function_in(PyObject* description, const char* name) {
  void* const library = dlopen(PyBytes_AsString(attribute(description, "library").get()), RTLD_LAZY | RTLD_NOLOAD);
  void* const found = library != nullptr ? dlsym(library, name) : nullptr;
  if (found == nullptr) throw_error(PyExc_ValueError, "its library does not export %s", name);
  return reinterpret_cast<Function*>(found);
}

// A framework's own numbers for the dtypes that have kernels.
class DTypeCodes {
 public:
  explicit DTypeCodes(PyObject* description) {
    const Ref codes = attribute(description, "dtypes");
#define LEGATO_ADD(id, name, short_name, bytes, kind, dlpack_code) \
  if (PyObject* code = PyDict_GetItemString(codes.get(), name))    \
    types_.at(checked_status(PyLong_AsLong(code))) = {dlpack_code, 8 * (bytes), 1};
    LEGATO_DTYPES(LEGATO_ADD)
#undef LEGATO_ADD
  }

  bool translate(uint32_t code, DLDataType& type) const {
    type = code < types_.size() ? types_[code] : DLDataType{};
    return type.lanes != 0;
  }

 private:
  std::array<DLDataType, 64> types_{};
};

// Through the stable C interface of AOTInductor. A function of it that fails writes to the terminal, so the tensors
// that one would fail for are told beforehand, by their dispatch keys.
class TorchReader final : public Reader {
  template <class Result>
  using Get = int32_t(const void* handle, Result* result);

 public:
  explicit TorchReader(PyObject* description)
      : handle_offset_(integer_attribute(description, "handle_offset")),
        keys_offset_(integer_attribute(description, "keys_offset")),
        plain_keys_(integer_attribute(description, "plain_keys")),
        cpu_(function_in<int32_t()>(description, "aoti_torch_device_type_cpu")()),
        dtypes_(description),
        storage_(attribute(description, "storage")),
        dtype_(function_in<Get<int32_t>>(description, "aoti_torch_get_dtype")),
        device_type_(function_in<Get<int32_t>>(description, "aoti_torch_get_device_type")),
        device_index_(function_in<Get<int32_t>>(description, "aoti_torch_get_device_index")),
        rank_(function_in<Get<int64_t>>(description, "aoti_torch_get_dim")),
        count_(function_in<Get<int64_t>>(description, "aoti_torch_get_numel")),
        capacity_(function_in<Get<int64_t>>(description, "aoti_torch_get_storage_size")),
        sizes_(function_in<Get<int64_t*>>(description, "aoti_torch_get_sizes")),
        strides_(function_in<Get<int64_t*>>(description, "aoti_torch_get_strides")),
        data_(function_in<Get<void*>>(description, "aoti_torch_get_data_ptr")) {}

  bool view(PyObject* tensor, DLTensor& exported) const override {
    const auto* const handle = reinterpret_cast<const char* const*>(reinterpret_cast<char*>(tensor) + handle_offset_);
    if (*handle == nullptr) return false;
    const uint64_t keys = *reinterpret_cast<const uint64_t*>(*handle + keys_offset_);
    if (keys == 0 || (keys & ~plain_keys_) != 0) return false;
    const auto get = [&]<class Result>(Get<Result>* function) {
      Result result{};
      if (function(handle, &result) != 0) throw_error(PyExc_ValueError, "the tensor cannot be read");
      return result;
    };
    if (get(capacity_) == 0 && get(count_) != 0) return false;
    exported = {.data = get(data_),
                .device = get(device_type_) == cpu_ ? DLDevice{kDLCPU, 0} : DLDevice{kDLCUDA, get(device_index_)},
                .ndim = static_cast<int32_t>(get(rank_)),
                .shape = get(sizes_),
                .strides = get(strides_)};
    return dtypes_.translate(get(dtype_), exported.dtype);
  }

  Ref share(PyObject* tensor) const override { return call(storage_.get(), {tensor}); }

 private:
  Py_ssize_t handle_offset_;
  Py_ssize_t keys_offset_;
  uint64_t plain_keys_;
  int32_t cpu_;
  DTypeCodes dtypes_;
  Ref storage_;
  Get<int32_t>* dtype_;
  Get<int32_t>* device_type_;
  Get<int32_t>* device_index_;
  Get<int64_t>* rank_;
  Get<int64_t>* count_;
  Get<int64_t>* capacity_;
  Get<int64_t*>* sizes_;
  Get<int64_t*>* strides_;
  Get<void*>* data_;
};

// Through the methods of `paddle::Tensor`, which is what custom ops get. Its Python object begins with one.
class PaddleReader final : public Reader {
  template <class Result>
  using Method = Result(const void* self);

  struct Dims {
    int64_t sizes[9];
    int32_t rank;
  };

 public:
  explicit PaddleReader(PyObject* description)
      : dtypes_(description),
        dense_(attribute(description, "dense")),
        capsule_(attribute(description, "capsule")),
        is_cpu_(function_in<Method<bool>>(description, "_ZNK6paddle6Tensor6is_cpuEv")),
        dtype_(function_in<Method<int32_t>>(description, "_ZNK6paddle6Tensor5dtypeEv")),
        sizes_(function_in<Method<Dims*>>(description, "_ZNK6paddle6Tensor4dimsEv")),
        strides_(function_in<Method<Dims*>>(description, "_ZNK6paddle6Tensor7stridesEv")),
        data_(function_in<Method<void*>>(description, "_ZNK6paddle6Tensor4dataEv")) {}

  bool view(PyObject* tensor, DLTensor& exported) const override {
    const void* const self = tensor + 1;
    if (!is_cpu_(self)) return false;
    Dims* const sizes = sizes_(self);
    Dims* const strides = strides_(self);
    if (sizes->rank > std::ssize(sizes->sizes) || (sizes->rank > 0 && strides->rank != sizes->rank)) return false;
    exported = {.data = data_(self),  // which throws if the allocation is too small
                .device = {kDLCPU, 0},
                .ndim = sizes->rank,
                .shape = sizes->sizes,
                .strides = strides->sizes};
    return dtypes_.translate(dtype_(self), exported.dtype);
  }

  Ref share(PyObject* tensor) const override { return call(capsule_.get(), {call(dense_.get(), {tensor}).get()}); }

 private:
  DTypeCodes dtypes_;
  Ref dense_;
  Ref capsule_;
  Method<bool>* is_cpu_;
  Method<int32_t>* dtype_;
  Method<Dims*>* sizes_;
  Method<Dims*>* strides_;
  Method<void*>* data_;
};

}  // namespace

std::unique_ptr<Reader> torch_reader(PyObject* description) { return std::make_unique<TorchReader>(description); }

std::unique_ptr<Reader> paddle_reader(PyObject* description) { return std::make_unique<PaddleReader>(description); }

}  // namespace legato::python
