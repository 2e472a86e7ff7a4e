#include "compat/iterators.h"

#include <algorithm>
#include <string_view>

#include "base/helpers.h"
#include "base/values.h"

namespace legato::compat {
namespace {

struct Layout {
  std::string_view type;
  std::string_view fields;  // a letter for each word after the header: `o` for an object, `n` for a number
  size_t arguments;         // how many its constructor needs
};

// The last one's iterators follow as further fields. It keeps them in the tuple that is its third word.
constexpr Layout kLayouts[] = {
    {"iterator", "no", 0},           {"reversed", "no", 1},
    {"callable_iterator", "oo", 0},  {"itertools.accumulate", "oooo", 1},
    {"itertools.chain", "oo", 0},    {"itertools.islice", "onnnn", 2},
    {"itertools.pairwise", "oo", 1}, {"itertools.repeat", "on", 1},
    {"itertools.starmap", "oo", 2},  {"itertools.zip_longest", "nno", 0},
};
constexpr const Layout* kZipLongest = std::end(kLayouts) - 1;

struct ZipLongest {
  PyObject base;
  Py_ssize_t count;
  Py_ssize_t active;
  PyObject* iterators;
  PyObject* result;
  PyObject* fill;
};

struct Product {
  PyObject base;
  PyObject* pools;
  Py_ssize_t* indices;
  PyObject* result;
  int has_stopped;
};

const Layout* layout_for(PyTypeObject* type) {
  if (!is_immutable(type) || type->tp_iternext == nullptr) return nullptr;
  const Layout* found = std::ranges::find(kLayouts, type->tp_name, &Layout::type);
  return found != std::end(kLayouts) ? found : nullptr;
}

void* place_of(PyObject* iterator, Py_ssize_t index) {
  if (index < 0 || index >= field_count(iterator))
    throw_error(PyExc_TypeError, "a %s has no field %zd", Py_TYPE(iterator)->tp_name, index);
  const Py_ssize_t named = std::ssize(kZipLongest->fields);
  if (layout_for(Py_TYPE(iterator)) != kZipLongest || index < named - 1)
    return reinterpret_cast<PyObject**>(iterator + 1) + index;
  auto& zipped = *reinterpret_cast<ZipLongest*>(iterator);
  return index < named ? &zipped.fill : PySequence_Fast_ITEMS(zipped.iterators) + (index - named);
}

// Makes an empty iterator with the type's own constructor, which also sets up the words that are not listed as fields.
Ref blank(PyTypeObject* type, const Layout& layout, size_t field_count) {
  const Ref empty = make_tuple({});
  if (type == &PySeqIter_Type) return checked(PySeqIter_New(empty.get()));
  if (type == &PyCallIter_Type) return checked(PyCallIter_New(Py_None, Py_None));
  std::vector<PyObject*> args(&layout == kZipLongest ? field_count - layout.fields.size() : layout.arguments,
                              empty.get());
  if (layout.type == "itertools.islice") args.back() = Py_None;
  return call(as_object(type), args);
}

}  // namespace

Py_ssize_t field_count(PyObject* iterator) {
  const Layout* layout = layout_for(Py_TYPE(iterator));
  if (layout == nullptr) return 0;
  return std::ssize(layout->fields) + (layout == kZipLongest ? reinterpret_cast<ZipLongest*>(iterator)->count : 0);
}

bool is_number_field(PyTypeObject* type, Py_ssize_t index) {
  const Layout* layout = layout_for(type);
  return layout != nullptr && index >= 0 && index < std::ssize(layout->fields) && layout->fields[index] == 'n';
}

Ref iterator_field(PyObject* iterator, Py_ssize_t index) {
  void* place = place_of(iterator, index);
  if (is_number_field(Py_TYPE(iterator), index)) return integer(*static_cast<Py_ssize_t*>(place));
  PyObject* value = *static_cast<PyObject**>(place);
  return Ref::borrow(value != nullptr ? value : done());
}

Ref set_iterator_field(PyObject* iterator, Py_ssize_t index, PyObject* value) {
  Ref old = iterator_field(iterator, index);
  void* place = place_of(iterator, index);
  if (is_number_field(Py_TYPE(iterator), index)) {
    const Py_ssize_t number = PyLong_AsSsize_t(value);
    if (number == -1 && PyErr_Occurred() != nullptr) throw PythonError{};
    *static_cast<Py_ssize_t*>(place) = number;
  } else {
    Py_XSETREF(*static_cast<PyObject**>(place), value != done() ? Py_NewRef(value) : nullptr);
  }
  return old;
}

Ref make_iterator(PyTypeObject* type, Args fields) {
  const Layout* layout = layout_for(type);
  if (layout == nullptr || fields.size() < layout->fields.size())
    throw_error(PyExc_TypeError, "a %s cannot be made from %zu fields", type->tp_name, fields.size());
  Ref iterator = blank(type, *layout, fields.size());
  for (Py_ssize_t i = 0; i < std::ssize(fields); ++i) set_iterator_field(iterator.get(), i, fields[i]);
  return iterator;
}

bool is_product(PyObject* object) {
  return is_immutable(Py_TYPE(object)) && Py_TYPE(object)->tp_name == std::string_view("itertools.product");
}

std::pair<PyObject*, Py_ssize_t> product_state(PyObject* product) {
  const auto& fields = *reinterpret_cast<Product*>(product);
  if (fields.has_stopped != 0 || fields.result == nullptr) return {fields.pools, fields.has_stopped != 0 ? -1 : 0};
  Py_ssize_t last = 0;
  for (Py_ssize_t i = 0; i < Py_SIZE(fields.pools); ++i)
    last = last * Py_SIZE(PyTuple_GET_ITEM(fields.pools, i)) + fields.indices[i];
  return {fields.pools, last + 1};
}

}  // namespace legato::compat
