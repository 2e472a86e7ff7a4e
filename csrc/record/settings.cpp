// Calls of pure functions that turn out to depend on the process's settings, or to give a warning.
#include <algorithm>

#include "record/emulators.h"

namespace legato::record {
namespace {

// `sys.set_int_max_str_digits` allows no limit below this.
constexpr Py_ssize_t kSafeDigits = 640;

bool is_long_number(PyObject* value) {
  constexpr Py_ssize_t kBitsPerDigit = 3;  // rounded down
  int overflow = 0;
  if (!PyLong_Check(value)) return false;
  PyLong_AsLongAndOverflow(value, &overflow);
  if (overflow == 0) return false;
  const Ref bits = call(_PyType_Lookup(&PyLong_Type, LEGATO_NAME("bit_length")), {value});
  return PyLong_AsSsize_t(bits.get()) > kSafeDigits * kBitsPerDigit;
}

// The survey has admitted the value, so it is of bounded depth.
bool holds(PyObject* value, bool (*wanted)(PyObject*)) {
  if (wanted(value)) return true;
  if (!PyTuple_Check(value) && container_type(value) == nullptr) return false;
  const auto any_in = [&](const Ref& parts) {
    return std::ranges::any_of(items_of(parts.get()), [&](PyObject* part) { return holds(part, wanted); });
  };
  return any_in(contents_of(value)) || (PyDict_Check(value) && any_in(checked(PyDict_Values(value))));
}

std::string_view method_name(PyObject* callee) {
  if (PyCFunction_Check(callee)) return reinterpret_cast<PyCFunctionObject*>(callee)->m_ml->ml_name;
  if (PyType_Check(callee)) return as_type(callee)->tp_name;
  const bool is_method = Py_IS_TYPE(callee, &PyMethodDescr_Type) || wrapped_slot(callee) != nullptr;
  return is_method ? PyUnicode_AsUTF8(PyDescr_NAME(callee)) : "";
}

bool is_one_of(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::count(names, name) > 0;
}

// What the call reads besides its arguments, or null.
const char* setting_read_by(const Call& call) {
  const std::string_view name = method_name(call.callee);
  const auto any_holds = [&](bool (*wanted)(PyObject*)) {
    return std::ranges::any_of(call.args, [&](PyObject* arg) { return holds(arg, wanted); });
  };
  if (is_one_of(name, {"hash", "__hash__"}) && any_holds(holds_nan)) return "the address of a NaN";
  const bool formats = is_one_of(name, {"format", "__format__", "format_map"});
  const bool prints = formats || is_one_of(name, {"str", "repr", "ascii", "__repr__", "__str__", "mod", "__mod__"});
  const bool parses = name == "int" && call.size() > 0 && (PyUnicode_Check(call[0]) || PyBytes_Check(call[0]));
  if ((prints && any_holds(is_long_number)) || (parses && PyObject_Size(call[0]) > kSafeDigits))
    return "the limit on the digits of an int";
  const bool may_match = call.size() > 0 && Py_IS_TYPE(call[0], as_type(LEGATO_HELPER("pattern_type")));
  if ((formats || may_match) && legato::call(LEGATO_HELPER("reads_locale"), call.args).get() == Py_True)
    return "the locale";
  return nullptr;
}

// Whether the current error is that of a warning under the trap, or was caused by one.
bool has_sprung_trap() {
  const Ref error = take_error();
  bool has_sprung = false;
  for (Ref link = error; link && !has_sprung; link = Ref::steal(PyException_GetContext(link.get()))) {
    PyObject* args = reinterpret_cast<PyBaseExceptionObject*>(link.get())->args;
    has_sprung = Py_IS_TYPE(link.get(), as_type(PyExc_TypeError)) && Py_SIZE(args) == 1 &&
                 PyUnicode_Check(items_of(args)[0]) &&
                 text_of(items_of(args)[0]).find("'registry' must be a dict") != std::string::npos;
  }
  if (!has_sprung) restore_error(error);
  return has_sprung;
}

}  // namespace

Ref make_pure(Recorder& recorder, const Call& call) {
  if (const char* setting = recorder.unwatched([&] { return setting_read_by(call); }))
    throw Stop{.reason = name_of(call.callee) + "() depends on " + setting + " here"};
  Ref result;
  {
    // A warning looks for its registry in the globals of the frame that it names, before it looks at any filter. The
    // trap's registry is no dict, so there it raises, and shows nothing.
    PyObject* trap = LEGATO_HELPER("warning_trap");
    const compat::FrameView view{trap, reinterpret_cast<PyCodeObject*>(PyFunction_GET_CODE(trap))};
    const compat::FrameView views[] = {view, view};
    const compat::ProxyFrames proxies(views, nullptr);
    result = Ref::steal(invoke(call.callee, call.args, call.keywords));
  }
  if (!result && has_sprung_trap()) throw Stop{.reason = name_of(call.callee) + "() gives a warning"};
  if (!result) throw PythonError{};
  // A framework keeps one object for each of its common dtypes, say.
  if (is_value_type(Py_TYPE(result.get())) && Py_REFCNT(result.get()) > 1 &&
      std::ranges::count(call.args, result.get()) == 0)
    recorder.plain.note_constant(result.get());
  return result;
}

}  // namespace legato::record
