#include "lower/casts.h"

#include <memory>

#include "base/attributes.h"

namespace legato::lower {
namespace {

template <class Function>
Function function_in(PyObject* description, const char* name) {
  return reinterpret_cast<Function>(PyLong_AsVoidPtr(attribute(description, name).get()));
}

}  // namespace

CachedCasts::CachedCasts(PyObject* description)
    : convert_(function_in<decltype(convert_)>(description, "convert")),
      wrap_(function_in<decltype(wrap_)>(description, "wrap")),
      destroy_(function_in<decltype(destroy_)>(description, "destroy")),
      offset_(integer_attribute(description, "offset")),
      float16_(static_cast<int8_t>(integer_attribute(description, "float16"))),
      bfloat16_(static_cast<int8_t>(integer_attribute(description, "bfloat16"))) {}

Ref CachedCasts::convert(PyObject* tensor, tensor::DType dtype) const {
  constexpr int8_t kCpu = 0;
  const auto& own = *reinterpret_cast<const Handle*>(reinterpret_cast<const char*>(tensor) + offset_);
  const int8_t code = dtype == tensor::DType::kFloat16 ? float16_ : bfloat16_;
  const std::unique_ptr<Handle, decltype(destroy_)> copy(new Handle(convert_(code, own, kCpu)), destroy_);
  return checked(wrap_(*copy));
}

}  // namespace legato::lower
