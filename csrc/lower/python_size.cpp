#include "lower/python_size.h"

#include "base/values.h"

namespace legato::lower {
namespace {

using tensor::Size;

struct SizeObject {
  PyObject head;
  Size size;
  std::shared_ptr<tensor::Symbols> symbols;  // a traceback can keep the object alive after its lowering
};

SizeObject& contents(PyObject* object) { return *reinterpret_cast<SizeObject*>(object); }

Ref pinned(PyObject* object) {
  return Py_IS_TYPE(object, size_type()) ? integer(contents(object).size.pin()) : Ref::borrow(object);
}

template <auto kPlain>
PyObject* on_pinned(PyObject* a) {
  return for_python([&] { return checked(kPlain(pinned(a).get())); });
}

template <auto kPlain>
PyObject* on_both_pinned(PyObject* a, PyObject* b) {
  return for_python([&] { return checked(kPlain(pinned(a).get(), pinned(b).get())); });
}

// Where the symbolic result would overflow or divide by zero, Python's own ints decide.
template <class Symbolic, auto kPlain>
PyObject* arithmetic(PyObject* a, PyObject* b) {
  return for_python([&] {
    try {
      const std::optional<Size> left = size_in(a);
      const std::optional<Size> right = size_in(b);
      if (left && right) return to_python(Symbolic()(*left, *right));
    } catch (const tensor::Unsupported&) {  // NOLINT(bugprone-empty-catch)
    }
    return checked(on_both_pinned<kPlain>(a, b));
  });
}

PyObject* compare(PyObject* a, PyObject* b, int operation) {
  return for_python([&] {
    const Size own = contents(a).size;
    if (const std::optional<Size> other = size_in(b)) {
      if (operation == Py_EQ || operation == Py_NE) return boolean((own == *other) == (operation == Py_EQ));
      const bool is_less = operation == Py_LT || operation == Py_GE ? own < *other : *other < own;
      return boolean(is_less == (operation == Py_LT || operation == Py_GT));
    }
    if (PyNumber_Check(b) == 0) return Ref::borrow(Py_NotImplemented);
    return checked(PyObject_RichCompare(pinned(a).get(), b, operation));
  });
}

PyObject* negative(PyObject* a) {
  return for_python([&] { return to_python(-contents(a).size); });
}

PyObject* absolute(PyObject* a) {
  return for_python([&] { return to_python(abs(contents(a).size)); });
}

PyObject* power(PyObject* a, PyObject* b, PyObject* modulus) {
  return for_python([&] { return checked(PyNumber_Power(pinned(a).get(), pinned(b).get(), pinned(modulus).get())); });
}

int truth(PyObject* a) {
  const Ref result = Ref::steal(for_python([&] { return boolean(contents(a).size != 0); }));
  return result ? static_cast<int>(result.get() == Py_True) : -1;
}

Py_hash_t hash(PyObject* a) {
  const Ref number = Ref::steal(on_pinned<PyNumber_Long>(a));
  return number ? PyObject_Hash(number.get()) : -1;
}

void deallocate(PyObject* object) {
  std::destroy_at(&contents(object).symbols);
  PyObject_Free(object);
  Py_DECREF(size_type());
}

template <class Function>
PyType_Slot slot(int number, Function* function) {
  return {number, reinterpret_cast<void*>(function)};
}

}  // namespace

PyTypeObject* size_type() {
  static PyType_Slot slots[] = {
      slot(Py_nb_add, arithmetic<std::plus<>, PyNumber_Add>),
      slot(Py_nb_subtract, arithmetic<std::minus<>, PyNumber_Subtract>),
      slot(Py_nb_multiply, arithmetic<std::multiplies<>, PyNumber_Multiply>),
      slot(Py_nb_floor_divide, arithmetic<std::divides<>, PyNumber_FloorDivide>),
      slot(Py_nb_remainder, arithmetic<std::modulus<>, PyNumber_Remainder>),
      slot(Py_nb_true_divide, on_both_pinned<PyNumber_TrueDivide>),
      slot(Py_nb_divmod, on_both_pinned<PyNumber_Divmod>),
      slot(Py_nb_lshift, on_both_pinned<PyNumber_Lshift>),
      slot(Py_nb_power, power),
      slot(Py_nb_negative, negative),
      slot(Py_nb_absolute, absolute),
      slot(Py_nb_bool, truth),
      slot(Py_nb_index, on_pinned<PyNumber_Long>),
      slot(Py_tp_repr, on_pinned<PyObject_Repr>),
      slot(Py_tp_hash, hash),
      slot(Py_tp_richcompare, compare),
      slot(Py_tp_dealloc, deallocate),
      {},
  };
  static PyType_Spec spec{"legato.backends.native._primitives.Size", sizeof(SizeObject), 0,
                          Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
  static PyTypeObject* const type = as_type(checked(PyType_FromSpec(&spec)).release());
  return type;
}

Ref to_python(Size size) {
  if (size.is_constant()) return integer(size.hint());
  std::shared_ptr<tensor::Symbols> symbols = size.expression().owner->shared_from_this();
  Ref object = checked(as_object(PyObject_New(SizeObject, size_type())));
  contents(object.get()).size = size;
  std::construct_at(&contents(object.get()).symbols, std::move(symbols));
  return object;
}

Ref to_python(const tensor::Dims& dims) {
  Ref tuple = checked(PyTuple_New(dims.rank()));
  for (int axis = 0; axis < dims.rank(); ++axis) PyTuple_SET_ITEM(tuple.get(), axis, to_python(dims[axis]).release());
  return tuple;
}

std::optional<Size> size_in(PyObject* object) {
  if (Py_IS_TYPE(object, size_type())) return contents(object).size;
  if (!PyLong_CheckExact(object)) return std::nullopt;
  constexpr int64_t kMost = Size::kLimit / 2;  // so that the difference of two is a size too
  int overflow = 0;
  const int64_t value = PyLong_AsLongLongAndOverflow(object, &overflow);
  return overflow == 0 && value >= -kMost && value <= kMost ? std::optional<Size>(value) : std::nullopt;
}

Ref replace_leaves(PyObject* object, const std::function<Ref(PyObject*)>& replace) {
  if (!has_parts(object)) return replace(object);
  std::vector<Ref> replacements;
  std::vector<PyObject*> parts;
  const Args old = parts_of(object);
  for (size_t i = 0; i < old.size(); ++i) {
    Ref part = replace_leaves(old[i], replace);
    if (!part) continue;
    if (parts.empty()) parts.assign(old.begin(), old.end());
    parts[i] = replacements.emplace_back(std::move(part)).get();
  }
  return parts.empty() ? Ref() : pack(Py_TYPE(object), parts);
}

Ref with_ints(PyObject* object, const std::function<int64_t(Size)>& value_of) {
  const Ref plain = replace_leaves(object, [&](PyObject* leaf) {
    return Py_IS_TYPE(leaf, size_type()) ? integer(value_of(contents(leaf).size)) : Ref();
  });
  return plain ? plain : Ref::borrow(object);
}

}  // namespace legato::lower
