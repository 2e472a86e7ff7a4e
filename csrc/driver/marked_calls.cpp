#include "driver/marked_calls.h"

#include <memory>
#include <vector>

#include "base/helpers.h"
#include "base/interruptions.h"
#include "compat/interception.h"
#include "compat/running_calls.h"
#include "interp/intrinsics.h"

namespace legato::driver {
namespace {

// Many functions may share one code. A marker can lie on one of them, or on the class of a `forward`.
struct Verdict {
  Ref function;  // both are weak
  Ref owner;
  bool is_marked;
};
using Verdicts = std::vector<Verdict>;

constexpr size_t kMostVerdicts = 64;  // of one code: a program may make new functions for ever

Verdicts& verdicts_on(PyCodeObject* code) {
  static const compat::CodeNotes notes([](void* note) { delete static_cast<Verdicts*>(note); });
  if (void* note = notes.get(code)) return *static_cast<Verdicts*>(note);
  auto made = std::make_unique<Verdicts>();
  if (!notes.set(code, made.get())) throw std::bad_alloc();
  return *made.release();
}

bool bears_marker(const compat::RunningCall& running) {
  PyObject* first = running.code->co_name == LEGATO_NAME("forward") ? running.first_argument() : nullptr;
  PyObject* owner = as_object(Py_TYPE(first != nullptr ? first : Py_None));
  Verdicts& verdicts = verdicts_on(running.code);
  for (const Verdict& known : verdicts) {
    if (referent(known.function.get()) == running.function && referent(known.owner.get()) == owner)
      return known.is_marked;
  }
  Verdict verdict{checked(PyWeakref_NewRef(running.function, nullptr)), checked(PyWeakref_NewRef(owner, nullptr)),
                  call(LEGATO_HELPER("is_kept_eager"), {running.function, owner}).get() == Py_True};
  if (verdicts.size() >= kMostVerdicts) verdicts.clear();
  return verdicts.emplace_back(std::move(verdict)).is_marked;
}

}  // namespace

StackPlace StackPlace::here() { return {compat::RunningCall::innermost().frame, interp::disabled_calls}; }

bool is_in_marked_call(StackPlace since) {
  if (interp::disabled_calls > since.disabled_calls) return true;
  try {
    for (auto running = compat::RunningCall::innermost(); running.frame != nullptr && running.frame != since.frame;
         running = running.caller()) {
      if (bears_marker(running)) return true;
    }
  } catch (const PythonError&) {
    // As where the stack is nearly full. The program must not notice, and CPython is never wrong.
    if (is_interrupted()) throw;
    PyErr_Clear();
    return true;
  }
  return false;
}

}  // namespace legato::driver
