#include "numpy/elements.h"

#include <algorithm>
#include <string_view>

#include "numpy/abi.h"

namespace legato::numpy {
namespace {

using adapter::Element;
using adapter::Strided;

// With NumPy's type numbers, the most common first.
constexpr std::pair<int, Element> kElements[] = {
    {12, {Element::kFloat, 8}},   {7, {Element::kSigned, 8}},   {11, {Element::kFloat, 4}},
    {5, {Element::kSigned, 4}},   {0, {Element::kBool, 1}},     {15, {Element::kComplex, 16}},
    {2, {Element::kUnsigned, 1}}, {6, {Element::kUnsigned, 4}}, {8, {Element::kUnsigned, 8}},
    {1, {Element::kSigned, 1}},   {3, {Element::kSigned, 2}},   {4, {Element::kUnsigned, 2}},
};

struct Ufunc {
  PyObject base;
  int inputs;
  int outputs;
  int operands;
  int identity;
  decltype(adapter::InnerLoop::run)* loops;
  void* const* data;
  int loop_count;
  int reserved;
  const char* name;
  const char* types;  // the numbers of each loop's operands
  const char* doc;
  void* memory;
  PyObject* object;
  PyObject* users_loops;
  int has_core;  // it is not elementwise
};

struct Allocator {
  char name[127];
  uint8_t version;
  void* context;
  void* (*allocate)(void*, size_t);
  void* allocate_zeros;
  void* reallocate;
  void (*release)(void*, void*, size_t);
};

int number_of(Element element) {
  return std::ranges::find(kElements, element, &std::pair<int, Element>::second)->first;
}

Descriptor* descriptor_of(Element element) { return api.descriptors[number_of(element)]; }

std::optional<Element> element_of(PyObject* object) noexcept {
  if (!load_api()) return std::nullopt;
  for (const auto& [number, element] : kElements) {
    const Descriptor& own = *api.descriptors[number];
    if (object == as_object(own.scalar_type)) return element;
    if (Py_TYPE(object) == own.base.ob_type && is_like(*reinterpret_cast<Descriptor*>(object), own)) return element;
  }
  return std::nullopt;
}

bool view(PyObject* object, Strided& view) noexcept {
  if (!load_api()) return false;
  const auto* array = reinterpret_cast<Array*>(object);
  const bool is_array = Py_TYPE(object) == api.array_type;
  const std::optional<Element> element =
      element_of(is_array ? as_object(array->descriptor) : as_object(Py_TYPE(object)));
  if (!element) return false;
  if (!is_array) {
    view = {*element, reinterpret_cast<Scalar*>(object)->value};
    return true;
  }
  view = {*element,     array->data,    array->rank,
          array->sizes, array->strides, (array->flags & (kWritable | kWarnsOnWrite)) == kWritable};
  return array->rank > 0 && (array->flags & kAligned) != 0 && (array->flags & kWarnsOnWrite) == 0;
}

Ref new_array(const Strided& view) {
  Descriptor* descriptor = descriptor_of(view.element);
  Py_INCREF(&descriptor->base);  // the call steals it
  return checked(api.new_array(api.array_type, descriptor, view.rank, view.sizes, view.strides, view.data,
                               view.is_writable ? kWritable : 0, nullptr));
}

Ref new_view(PyObject* owner, const Strided& view) {
  Ref array = new_array(view);
  checked_status(api.set_owner(array.get(), Py_NewRef(owner)));
  return array;
}

Ref new_owner(const Strided& view) {
  Ref made = new_array(view);
  auto& array = *reinterpret_cast<Array*>(made.get());
  array.allocator = Py_NewRef(api.default_allocator);
  array.flags |= kOwnsData;
  return made;
}

const Allocator& allocator() {
  static const auto* const found = static_cast<Allocator*>(PyCapsule_GetPointer(api.default_allocator, "mem_handler"));
  return *found;
}

const Ufunc* as_ufunc(PyObject* function) {
  const bool is_ufunc = std::string_view(Py_TYPE(function)->tp_name) == "numpy.ufunc" &&
                        !PyType_HasFeature(Py_TYPE(function), Py_TPFLAGS_HEAPTYPE);
  return is_ufunc ? reinterpret_cast<const Ufunc*>(function) : nullptr;
}

int arity_of(PyObject* function) noexcept {
  const Ufunc* ufunc = as_ufunc(function);
  return ufunc != nullptr && ufunc->outputs == 1 && ufunc->has_core == 0 ? ufunc->inputs : 0;
}

// Where a list has two loops for the same types, NumPy too takes the first.
std::optional<adapter::InnerLoop> find_loop(PyObject* function, std::span<const Element> elements) noexcept {
  const Ufunc* ufunc = as_ufunc(function);
  for (int i = 0; ufunc != nullptr && i < ufunc->loop_count; ++i) {
    const std::span types(ufunc->types + ptrdiff_t{i} * ufunc->operands, ufunc->operands);
    if (ufunc->loops[i] != nullptr && std::ranges::equal(types, elements, {}, {}, number_of))
      return adapter::InnerLoop{ufunc->loops[i], ufunc->data != nullptr ? ufunc->data[i] : nullptr};
  }
  return std::nullopt;
}

}  // namespace

adapter::ElementInterface element_interface() {
  return {
      .view = view,
      .element_of = element_of,
      .dtype_of = [](Element element) { return as_object(descriptor_of(element)); },
      .new_scalar = [](Element element,
                       const void* value) { return checked(api.new_scalar(value, descriptor_of(element), nullptr)); },
      .new_view = new_view,
      .new_owner = new_owner,
      .allocate =
          [](size_t bytes) noexcept { return static_cast<char*>(allocator().allocate(allocator().context, bytes)); },
      .release = [](char* memory, size_t bytes) noexcept { allocator().release(allocator().context, memory, bytes); },
      .arity_of = arity_of,
      .find_loop = find_loop};
}

}  // namespace legato::numpy
