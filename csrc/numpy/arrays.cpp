#include "numpy/arrays.h"

#include <array>

#include "numpy/abi.h"
#include "numpy/temporaries.h"

namespace legato::numpy {
namespace {

using adapter::Memory;
using tensor::DType;

// By NumPy's type number. `long long` (9, 10) is left out: it is a type of its own, which results would have to keep.
constexpr auto kDTypes = [] {
  constexpr size_t kHalf = 23;
  std::array<DType, kHalf + 1> types{DType::kBool,  DType::kInt8,    DType::kUInt8,  DType::kInt16,  DType::kUInt16,
                                     DType::kInt32, DType::kUInt32,  DType::kInt64,  DType::kUInt64, DType::kOther,
                                     DType::kOther, DType::kFloat32, DType::kFloat64};
  types[kHalf] = DType::kFloat16;
  return types;
}();
static_assert(sizeof(long) == sizeof(int64_t));

Descriptor* descriptor_of(DType dtype) { return api.descriptors[std::ranges::find(kDTypes, dtype) - kDTypes.begin()]; }

DType scalar_dtype(PyObject* object) {
#pragma GCC unroll 24
  for (size_t number = kDTypes.size(); number-- > 0;) {
    if (kDTypes[number] != DType::kOther && Py_TYPE(object) == api.descriptors[number]->scalar_type)
      return kDTypes[number];
  }
  return DType::kOther;
}

DType array_dtype(const Array& array) {
  const auto number = static_cast<size_t>(array.descriptor->number);
  return number < kDTypes.size() && is_like(*array.descriptor, *api.descriptors[number]) ? kDTypes[number]
                                                                                         : DType::kOther;
}

bool view_array(const Array& array, Memory& memory) {
  const DType dtype = array_dtype(array);
  if (dtype == DType::kOther || array.rank > tensor::kMaxRank || (array.flags & kAligned) == 0) return false;
  const int shift = __builtin_ctzll(tensor::size_of(dtype));
  memory.data = array.data;
  memory.writable = (array.flags & (kWritable | kWarnsOnWrite)) == kWritable;
  memory.layout.dtype = dtype;
  for (int axis = 0; axis < array.rank; ++axis) {
    if ((array.strides[axis] & (tensor::size_of(dtype) - 1)) != 0) return false;
    memory.layout.sizes.push_back(array.sizes[axis]);
    memory.layout.strides.push_back(array.strides[axis] >> shift);
  }
  return true;
}

bool is_array_type(const PyTypeObject* type) noexcept { return load_api() && type == api.array_type; }

bool is_scalar_type(PyTypeObject* type) noexcept {
  return load_api() && PyType_IsSubtype(type, api.any_scalar_type) != 0;
}

bool is_array(PyObject* object) noexcept { return is_array_type(Py_TYPE(object)); }

bool is_scalar(PyObject* object) noexcept { return load_api() && scalar_dtype(object) != DType::kOther; }

bool view_memory(PyObject* object, Memory& memory) noexcept {
  memory.layout.sizes.clear();
  memory.layout.strides.clear();
  if (Py_TYPE(object) == api.array_type) return view_array(*reinterpret_cast<Array*>(object), memory);
  memory.data = reinterpret_cast<Scalar*>(object)->value;
  memory.writable = false;
  memory.layout.dtype = scalar_dtype(object);
  return true;
}

adapter::Allocation allocation_of(PyObject* array) noexcept {
  auto* whole = reinterpret_cast<Array*>(array);
  while ((whole->flags & kOwnsData) == 0 && whole->owner != nullptr &&
         PyObject_TypeCheck(whole->owner, api.array_type) != 0)
    whole = reinterpret_cast<Array*>(whole->owner);
  size_t bytes = whole->descriptor->item_size;
  for (int axis = 0; axis < whole->rank; ++axis) bytes *= whole->sizes[axis];
  const bool is_owned = (whole->flags & kOwnsData) != 0;
  return {&whole->base, &whole->data, bytes, is_owned, is_owned ? nullptr : whole->owner};
}

Ref new_array(const tensor::FixedLayout& layout) {
  std::array<Py_ssize_t, tensor::kMaxRank> sizes{};
  std::array<Py_ssize_t, tensor::kMaxRank> strides{};
  for (int axis = 0; axis < layout.rank(); ++axis) {
    sizes[axis] = layout.sizes[axis];
    strides[axis] = layout.strides[axis] * tensor::size_of(layout.dtype);
  }
  Descriptor* descriptor = descriptor_of(layout.dtype);
  Py_INCREF(&descriptor->base);  // the call steals it
  return checked(
      api.new_array(api.array_type, descriptor, layout.rank(), sizes.data(), strides.data(), nullptr, 0, nullptr));
}

PyTypeObject* scalar_type(DType dtype) { return descriptor_of(dtype)->scalar_type; }

Ref new_scalar(DType dtype, const void* value) { return checked(api.new_scalar(value, descriptor_of(dtype), nullptr)); }

}  // namespace

adapter::ArrayInterface array_interface() {
  return {.is_array = is_array,
          .is_scalar = is_scalar,
          .is_array_type = is_array_type,
          .is_scalar_type = is_scalar_type,
          .view_memory = view_memory,
          .allocation_of = allocation_of,
          .new_array = new_array,
          .new_scalar = new_scalar,
          .scalar_type = scalar_type,
          .is_worth_reusing = is_worth_reusing,
          .compute_into_temporary = compute_into_temporary,
          .compute_like_temporary = compute_like_temporary};
}

bool is_same_dtype(PyObject* one, PyObject* other) noexcept {
  if (one == other) return true;
  if (!load_api() || Py_TYPE(one) != Py_TYPE(other)) return false;
  const auto has_type = [&](const Descriptor* own) { return own->base.ob_type == Py_TYPE(one); };
  if (std::ranges::none_of(api.descriptors, has_type)) return false;
  const auto& first = *reinterpret_cast<Descriptor*>(one);
  const auto& second = *reinterpret_cast<Descriptor*>(other);
  if (first.scalar_type != second.scalar_type || first.byte_order != second.byte_order) return false;
  if (!is_bare(first) || !is_bare(second)) return false;
  const int is_equal = PyObject_RichCompareBool(one, other, Py_EQ);  // a duration has a unit too
  if (is_equal < 0) PyErr_Clear();
  return is_equal > 0;
}

}  // namespace legato::numpy
