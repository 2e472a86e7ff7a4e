#include "adapter/temporaries.h"

#include "adapter/memory_numpy.h"
#include "base/helpers.h"

namespace legato::adapter {
namespace {

// NumPy's own threshold: below it the allocator is cheap.
constexpr int64_t kFewestBytes = int64_t{256} * 1024;

bool is_large_array(PyObject* object, Memory& memory) {
  return numpy::is_array(object) && numpy::view_memory(object, memory) &&
         memory.layout.count() * native::size_of(memory.layout.dtype) >= kFewestBytes;
}

const char* ufunc_for(PyObject* callee, bool is_float) {
  if (callee == LEGATO_HELPER("add")) return "add";
  if (callee == LEGATO_HELPER("sub")) return "subtract";
  if (callee == LEGATO_HELPER("mul")) return "multiply";
  if (callee == LEGATO_HELPER("neg")) return "negative";
  return callee == LEGATO_HELPER("truediv") && is_float ? "divide" : nullptr;
}

// The result has the temporary's type and sizes.
bool keeps_layout(PyObject* other, const native::Layout& layout) {
  if (PyLong_CheckExact(other)) return true;
  if (PyFloat_CheckExact(other)) return native::is_float(layout.dtype);
  Memory memory;
  return numpy::is_array(other) && numpy::view_memory(other, memory) && memory.layout.dtype == layout.dtype &&
         memory.layout.sizes == layout.sizes;
}

}  // namespace

bool is_worth_reusing(PyObject* temporary) {
  Memory memory;
  return is_large_array(temporary, memory);
}

bool compute_into_temporary(PyObject* callee, Args args, size_t spare, Ref& result) {
  PyObject* temporary = args[spare];
  Memory memory;
  if (Py_REFCNT(temporary) != 1 || !is_large_array(temporary, memory)) return false;
  const native::Layout& layout = memory.layout;
  if (layout.dtype == ir::DType::kBool || !memory.writable || attribute(temporary, "base").get() != Py_None ||
      (args.size() == 2 && !keeps_layout(args[1 - spare], layout))) {
    return false;
  }
  if (callee == LEGATO_HELPER("pow") && spare == 0 && native::is_float(layout.dtype)) {
    result = Ref::steal(PyNumber_InPlacePower(temporary, args[1], Py_None));
    return true;
  }
  const char* name = ufunc_for(callee, native::is_float(layout.dtype));
  // The result keeps the temporary's layout. NumPy takes a second operand only where it could have been the first.
  const bool commutes = callee == LEGATO_HELPER("add") || callee == LEGATO_HELPER("mul");
  if (name == nullptr || (spare == 1 && !commutes && !native::is_row_major(layout))) return false;
  PyObject* const all[] = {args[0], args.size() == 2 ? args[1] : temporary, temporary};
  result = Ref::steal(PyObject_Vectorcall(imported("numpy", name).get(), all, args.size() + 1, nullptr));
  return true;
}

}  // namespace legato::adapter
