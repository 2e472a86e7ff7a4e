// What compiled loops need of the array library: its elements, its memory, and the inner loops of its functions.
#pragma once

#include <optional>

#include "base/object.h"

namespace legato::adapter {

// The types that loops compute with: booleans, integers, floats of 4 and 8 bytes, and pairs of the latter.
struct Element {
  enum Kind : uint8_t { kBool, kSigned, kUnsigned, kFloat, kComplex };

  bool operator==(const Element&) const = default;
  bool is_integer() const { return kind == kSigned || kind == kUnsigned; }
  bool is_inexact() const { return kind >= kFloat; }

  Kind kind = kBool;
  uint8_t bytes = 1;
};

// Strides are in bytes.
struct Strided {
  Element element;
  char* data = nullptr;
  int rank = 0;
  const Py_ssize_t* sizes = nullptr;
  const Py_ssize_t* strides = nullptr;
  bool is_writable = false;
};

struct InnerLoop {
  void (*run)(char** operands, const Py_ssize_t* sizes, const Py_ssize_t* strides, void* data);
  void* data;
};

struct ElementInterface {
  // For an aligned array, or for a scalar, which has rank zero.
  bool (*view)(PyObject* object, Strided& view) noexcept;
  // For a dtype, or the type of a scalar.
  std::optional<Element> (*element_of)(PyObject* object) noexcept;
  PyObject* (*dtype_of)(Element element);

  Ref (*new_scalar)(Element element, const void* value);
  Ref (*new_view)(PyObject* owner, const Strided& view);
  // An array in row order that takes over memory from `allocate`, which may be larger than it needs.
  Ref (*new_owner)(const Strided& view);
  char* (*allocate)(size_t bytes) noexcept;
  void (*release)(char* memory, size_t bytes) noexcept;

  // How many operands an elementwise function with one result takes. Zero for any other callable.
  int (*arity_of)(PyObject* function) noexcept;
  // The one for these operands and this result, in that order.
  std::optional<InnerLoop> (*find_loop)(PyObject* function, std::span<const Element> elements) noexcept;
};

// The bindings fill this in when the extension is loaded.
inline ElementInterface elements;

}  // namespace legato::adapter
