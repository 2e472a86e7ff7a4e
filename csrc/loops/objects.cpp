#include "loops/objects.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/helpers.h"

namespace legato::loops {
namespace {

constexpr Py_ssize_t kLargestFixedSize = 4;
constexpr Py_ssize_t kMostItems = 16;

std::optional<Element> unbox_python_number(PyObject* object, Word* words) {
  if (PyFloat_CheckExact(object)) {
    words[0] = std::bit_cast<Word>(PyFloat_AS_DOUBLE(object));
    return kFloat64;
  }
  if (PyLong_CheckExact(object) || PyBool_Check(object)) {
    int overflows = 0;
    words[0] = PyLong_AsLongLongAndOverflow(object, &overflows);
    return overflows != 0 ? std::nullopt : std::optional(PyBool_Check(object) ? kBool : kInt64);
  }
  if (!PyComplex_CheckExact(object)) return std::nullopt;
  std::memcpy(words, &reinterpret_cast<PyComplexObject*>(object)->cval, kComplex.bytes);
  return kComplex;
}

bool is_ordered(const adapter::Strided& view) {
  Py_ssize_t previous = PY_SSIZE_T_MAX;
  for (int axis = 0; axis < view.rank; ++axis) {
    const Py_ssize_t stride = std::abs(view.strides[axis]);
    if (view.sizes[axis] != 1 && stride != 0 && std::exchange(previous, stride) < stride) return false;
  }
  return true;
}

// The form of a number, an array or a sequence, and all its leaves but the buffer.
struct Unboxed {
  explicit Unboxed(PyObject* object) {
    if (PyList_CheckExact(object) || PyTuple_CheckExact(object)) {
      form = {.kind = Kind::kSequence, .is_writable = PyList_CheckExact(object) != 0};
      words[1] = std::bit_cast<Word>(object);
    } else if (const std::optional<Element> element = unbox_python_number(object, words)) {
      form = {.kind = Kind::kNumber, .element = *element, .is_python = true};
    } else if (!adapter::elements.view(object, view) || view.rank > kMostAxes) {
      return;
    } else if (view.rank == 0) {
      form = {.kind = Kind::kNumber, .element = view.element};
      std::memcpy(words, view.data, view.element.bytes);
      const int spare = 64 - 8 * view.element.bytes;
      if (view.element.kind == Element::kSigned) words[0] = words[0] << spare >> spare;
    } else {
      form = {Kind::kArray, view.element, false, true, view.is_writable, is_ordered(view)};
      words[1] = std::bit_cast<Word>(view.data);
      std::copy_n(view.strides, view.rank, std::copy_n(view.sizes, view.rank, words + 2));
      if (*std::max_element(view.sizes, view.sizes + view.rank) > kLargestSize) form = {};
    }
    count = form.kind != Kind::kNumber ? 2 + 2 * view.rank : form.element == kComplex ? 2 : 1;
  }

  Form form;
  adapter::Strided view;
  Word words[2 + 2 * kMostAxes] = {};
  size_t count = 0;
};

Ref box_array(const Value& value, const Word* words) {
  PyObject* const owner = std::bit_cast<Buffer*>(words[0])->object();
  if (value.is_whole) return Ref::borrow(owner);
  const int rank = value.rank();
  return adapter::elements.new_view(
      owner, {value.element, std::bit_cast<char*>(words[1]), rank, words + 2, words + 2 + rank, value.is_writable});
}

Ref box_range(const Word* words) {
  return call(as_object(&PyRange_Type), {integer(words[0]).get(), integer(words[1]).get(), integer(words[2]).get()});
}

Ref box_iterator(const Value& value, const Word* words, std::vector<PyObject*>& parts) {
  if (value.kind == Kind::kCounter) return checked(PyObject_GetIter(box_range(words).get()));
  if (value.kind == Kind::kEnumerate) return call(as_object(&PyEnum_Type), {parts[0], integer(words[0]).get()});
  if (value.kind == Kind::kZip) {
    parts.push_back(value.is_strict ? Py_True : Py_False);
    return call(as_object(&PyZip_Type), parts, make_tuple({LEGATO_NAME("strict")}).get());
  }
  Ref cursor = checked(PyObject_GetIter(parts[0]));
  call(attribute(cursor.get(), "__setstate__").get(), {integer(words[0]).get()});
  return cursor;
}

}  // namespace

bool Pattern::loosen_for(const Pattern& other) {
  Pattern looser = *this;
  Form form = other;
  form.is_ordered = looser.is_ordered = is_ordered && other.is_ordered;
  if (form != looser || words.size() != other.words.size() || parts.size() != other.parts.size()) return false;
  for (size_t i = 0; i < words.size(); ++i) looser.words[i] = words[i] == other.words[i] ? words[i] : kAny;
  for (size_t i = 0; i < parts.size(); ++i) {
    if (!looser.parts[i].loosen_for(other.parts[i])) return false;
  }
  *this = std::move(looser);
  return true;
}

size_t Pattern::word_count() const {
  size_t count = words.size();
  for (const Pattern& part : parts) count += part.word_count();
  return count;
}

std::optional<Pattern> pattern_of(PyObject* object, bool fixes_small_sizes) {
  if (object == Py_None) return Pattern{{Kind::kConstant}};
  if (PyTuple_CheckExact(object) && Py_SIZE(object) <= kMostItems) {
    Pattern tuple{{Kind::kTuple}};
    for (PyObject* item : items_of(object)) {
      std::optional<Pattern> part = PyTuple_Check(item) ? std::nullopt : pattern_of(item, fixes_small_sizes);
      if (!part) return std::nullopt;
      tuple.parts.push_back(std::move(*part));
    }
    return tuple;
  }
  const Unboxed found(object);
  if (found.form.kind == Kind::kNull) return std::nullopt;
  Pattern pattern{found.form, std::vector(found.count, Pattern::kAny)};
  const adapter::Strided& view = found.view;
  const Py_ssize_t largest = fixes_small_sizes ? kLargestFixedSize : 1;
  for (int axis = 0; axis < view.rank; ++axis) {
    const Py_ssize_t stride = view.strides[axis];
    if (view.sizes[axis] >= 1 && view.sizes[axis] <= largest) pattern.words[2 + axis] = view.sizes[axis];
    if (stride > 0 && stride <= largest * view.element.bytes) pattern.words[2 + view.rank + axis] = stride;
  }
  return pattern;
}

bool unbox(PyObject* object, const Pattern& pattern, Word*& words, Buffers& buffers, bool lasts) {
  if (pattern.kind == Kind::kNull) return false;
  if (pattern.kind == Kind::kConstant) return object == Py_None;
  if (pattern.kind == Kind::kNumber && pattern.is_python) {
    Word found[2] = {};
    if (unbox_python_number(object, found) != pattern.element ||
        (pattern.words[0] != Pattern::kAny && pattern.words[0] != found[0]))
      return false;
    words = std::copy_n(found, pattern.words.size(), words);
    return true;
  }
  if (pattern.kind == Kind::kTuple) {
    const auto fits = [&](PyObject* item, const Pattern& part) { return unbox(item, part, words, buffers, lasts); };
    return PyTuple_CheckExact(object) && std::ranges::equal(items_of(object), pattern.parts, fits);
  }
  Unboxed found(object);
  found.form.is_ordered = found.form.is_ordered && pattern.is_ordered;
  const auto fits = [](Word wanted, Word word) { return wanted == Pattern::kAny || wanted == word; };
  if (found.form != pattern || !std::ranges::equal(pattern.words, std::span(found.words, found.count), fits))
    return false;
  if (pattern.kind != Kind::kNumber) {
    found.words[0] =
        std::bit_cast<Word>(lasts ? &buffers.hold_for_good(object, found.view) : &buffers.hold(object, found.view));
  }
  words = std::copy_n(found.words, found.count, words);
  return true;
}

Ref box_number(const Form& form, const Word* words) {
  if (!form.is_python) return adapter::elements.new_scalar(form.element, words);
  if (form.element == kBool) return boolean(words[0] != 0);
  if (form.element == kInt64) return integer(words[0]);
  const auto real = std::bit_cast<double>(words[0]);
  return checked(form.element == kFloat64 ? PyFloat_FromDouble(real)
                                          : PyComplex_FromDoubles(real, std::bit_cast<double>(words[1])));
}

PyTypeObject* type_of_number(const Form& form) {
  const Word zeros[2] = {};
  return Py_TYPE(box_number(form, zeros).get());
}

Ref Boxer::box(const Value& value) {
  if (value.source != guard::kNoSource) return Ref::borrow(loaded[value.source]);
  if (value.kind == Kind::kNull || value.kind == Kind::kConstant) return Ref::borrow(value.object);
  if (value.kind == Kind::kUnread) return Ref::borrow(unread[value.slot]);
  Word words[2 + 2 * kMostAxes];
  for (size_t i = 0; i < value.leaves.size(); ++i) words[i] = read(value.leaves[i]);
  if (value.kind == Kind::kNumber) return box_number(value, words);
  if (value.kind == Kind::kSequence) return Ref::borrow(std::bit_cast<PyObject*>(words[1]));
  if (value.kind == Kind::kRange) return box_range(words);
  if (value.kind == Kind::kArray) {
    if (!keeps_identity) return box_array(value, words);
    const auto made = std::ranges::find(views, &value, &std::pair<const Value*, Ref>::first);
    return made != views.end() ? made->second : views.emplace_back(&value, box_array(value, words)).second;
  }
  if (value.kind == Kind::kTuple) {
    Ref tuple = checked(PyTuple_New(std::ssize(value.parts)));
    for (Py_ssize_t i = 0; i < std::ssize(value.parts); ++i)
      PyTuple_SET_ITEM(tuple.get(), i, box(*value.parts[i]).release());
    return tuple;
  }
  std::vector<Ref> held;
  std::vector<PyObject*> parts(value.parts.size());
  for (size_t i = 0; i < parts.size(); ++i) parts[i] = held.emplace_back(box(*value.parts[i])).get();
  switch (value.kind) {
    case Kind::kDisplay:
      return call(LEGATO_HELPER("list_of"), parts);
    case Kind::kSlice:
      return checked(PySlice_New(parts[0], parts[1], parts[2]));
    case Kind::kMethod:
      return checked(Py_TYPE(parts[0])->tp_descr_get(parts[0], parts[1], as_object(Py_TYPE(parts[1]))));
    default:
      LEGATO_ASSERT(value.is_iterator());
      return box_iterator(value, words, parts);
  }
}

}  // namespace legato::loops
