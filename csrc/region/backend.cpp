#include "region/backend.h"

#include "base/interruptions.h"
#include "base/threads.h"

namespace legato::region {
namespace {

// Whether a statement on plain data may raise this for its operands' sake. Replay then raises it again.
bool is_about_statement(PyObject* error) {
  const auto is = [&](PyObject* type) { return PyErr_GivenExceptionMatches(error, type) != 0; };
  return is(PyExc_RuntimeError) || is(PyExc_TypeError) || is(PyExc_ValueError) || is(PyExc_LookupError) ||
         is(PyExc_AttributeError) || is(PyExc_ArithmeticError) || is(PyExc_ImportError);
}

}  // namespace

std::string reason_for_failure() noexcept try {
  try {
    throw;
  } catch (const PythonError&) {
    const bool is_programs = is_interrupted();
    Ref error = take_error();
    const auto is = [&](PyObject* type) { return !is_programs && PyErr_GivenExceptionMatches(error.get(), type) != 0; };
    if (is(PyExc_MemoryError)) return kOutOfMemory;
    if (is(PyExc_RecursionError)) return kInterrupted;
    if (is_programs || !is_about_statement(error.get())) {
      postpone(std::move(error));
      return kInterrupted;
    }
    const Ref text = Ref::steal(PyObject_Str(error.get()));
    PyErr_Clear();
    if (!text) return Py_TYPE(error.get())->tp_name;
    return "a statement raises: " + text_of(text.get());
  } catch (const std::bad_alloc&) {
    return kOutOfMemory;
  } catch (const std::exception& error) {
    return error.what();
  }
} catch (...) {
  PyErr_Clear();
  return kOutOfMemory;
}

}  // namespace legato::region
