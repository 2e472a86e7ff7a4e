#include "interp/handover.h"

#include "base/scope.h"
#include "interp/generator.h"

namespace legato::interp {
namespace {

// So that a large result costs no time, only this many of its objects are looked at.
constexpr int kMostObjects = 64;

// In a handler or in `yield from`, CPython keeps more than the frame has.
bool can_hand_over(PyObject* generator) {
  const Frame& frame = as_frame(generator);
  const bool is_paused = frame.state.status == Status::kCreated || frame.state.status == Status::kSuspended;
  return is_paused && !frame.code->hidden && frame.weak_references == nullptr && !is_delegating(generator) &&
         frame.slots[bytecode::kHandledSlot] == nullptr && frame.slots[bytecode::kNamespaceSlot] == nullptr &&
         PyFunction_GET_CODE(frame.function()) == as_object(frame.code->object);
}

class Search {
 public:
  void visit(PyObject*& place) {
    if (place == nullptr || --budget_ < 0 || Py_REFCNT(place) != 1) return;
    if (is_generator(place)) {
      if (can_hand_over(place)) replace(place);
    } else if (PyTuple_Check(place) || PyList_Check(place)) {
      visit_all({PySequence_Fast_ITEMS(place), static_cast<size_t>(Py_SIZE(place))});
    } else if (PyDict_CheckExact(place)) {
      visit_values(place);
    }
  }

 private:
  void visit_all(std::span<PyObject*> places) {
    for (size_t i = 0; i < places.size() && budget_ > 0; ++i) visit(places[i]);
  }

  void visit_values(PyObject* dict) {
    PyObject* key = nullptr;
    PyObject* value = nullptr;
    for (Py_ssize_t at = 0; budget_ > 0 && PyDict_Next(dict, &at, &key, &value) != 0;) {
      if (!is_generator(value)) {
        visit(value);
      } else if (Py_REFCNT(value) == 1 && PyUnicode_CheckExact(key) && can_hand_over(value)) {
        checked_status(PyDict_SetItem(dict, key, take_over(as_frame(value)).get()));
      }
    }
  }

  void replace(PyObject*& place) {
    Ref generator = take_over(as_frame(place));
    Py_SETREF(place, generator.release());
  }

  // The frame is left finished, so that its death runs nothing.
  Ref take_over(Frame& frame) {
    const std::span slots(frame.slots + bytecode::kFirstLocal, frame.end());
    visit_all(slots);
    Ref generator = compat::make_generator(frame.function(), frame.instruction().offset,
                                           frame.state.status == Status::kSuspended, slots);
    frame.state.status = Status::kFinished;
    frame.code->is_handed_over = true;
    return generator;
  }

  int budget_ = kMostObjects;
};

}  // namespace

void hand_over_generators(Ref& result) {
  if (generator_count == 0) return;
  PyObject* place = result.release();
  const AtExit put_back([&] { result = Ref::steal(place); });
  Search().visit(place);
}

bool may_be_handed_over(PyObject* object) {
  return PyGen_CheckExact(object) && bytecode::code_of(attribute(object, "gi_code").get()).is_handed_over;
}

}  // namespace legato::interp
