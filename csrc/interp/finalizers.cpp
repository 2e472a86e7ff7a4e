#include "interp/finalizers.h"

#include "base/values.h"
#include "interp/generator.h"

namespace legato::interp {
namespace {

constexpr int kDeepestWrapping = 4;

bool has_finalizer(PyObject* object) {
  PyTypeObject* type = Py_TYPE(object);
  if (type->tp_finalize == nullptr) return false;
  if (is_generator(object) || PyGen_Check(object)) return true;
  PyObject* finalizer = _PyType_Lookup(type, LEGATO_NAME("__del__"));
  return finalizer != nullptr && PyFunction_Check(finalizer);
}

bool has_users_finalizer(PyObject* object) {
  return has_finalizer(object) && !(is_generator(object) && as_frame(object).code->hidden);
}

bool has_visible_finalizer(PyObject* object) {
  return has_finalizer(object) && !(is_generator(object) && closes_silently(object));
}

// `zip` and `map` keep their iterators in a tuple.
template <bool (*kWanted)(PyObject*), int kDepth = 0>
bool wraps(PyObject* object) {
  if (has_finalizer(object)) return kWanted(object);
  if constexpr (kDepth < kDeepestWrapping) {
    const bool is_wrapper = is_immutable(Py_TYPE(object)) && PyIter_Check(object) != 0;
    if (is_wrapper || (kDepth > 0 && PyTuple_CheckExact(object)))
      return first_held(object, wraps<kWanted, kDepth + 1>) != nullptr;
  }
  return false;
}

}  // namespace

bool is_finalizable(PyObject* object) { return has_finalizer(object) || is_users_finalizable(object); }

bool is_users_finalizable(PyObject* object) { return wraps<has_users_finalizer>(object); }

bool runs_code_on_death(PyObject* finalizable) { return wraps<has_visible_finalizer>(finalizable); }

}  // namespace legato::interp
