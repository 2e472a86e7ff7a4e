#include "record/rebuilder.h"

#include <algorithm>
#include <bit>

#include "compat/iterators.h"
#include "compat/objects.h"
#include "compat/sets.h"
#include "record/emulators.h"

namespace legato::record {
namespace {

constexpr int kDeepestRebuilt = 500;

bool is_simple_exception(PyObject* object, PyTypeObject* base) {
  if (!PyExceptionInstance_Check(object) || Ref::steal(PyException_GetTraceback(object))) return false;
  return base->tp_new == as_type(PyExc_BaseException)->tp_new &&
         PyErr_GivenExceptionMatches(object, PyExc_UnicodeError) == 0;
}

}  // namespace

ValueId Rebuilder::value_of(PyObject* object) {
  if (object == nullptr || known(object) != graph::kNoValue) return known(object);
  if (const ValueId id = given(object); id != graph::kNoValue) return remember(object, id);
  if (++depth_ > kDeepestRebuilt || is_stack_low()) refuse(object);
  const ValueId id = rebuild(object);
  --depth_;
  return id;
}

void Rebuilder::add_effects(std::span<const Effect> effects) {
  for (const Effect& effect : effects) {
    if (effect.run == nullptr) continue;
    std::vector<ValueId> operands;
    operands.reserve(effect.operands.size());
    for (const Ref& operand : effect.operands) operands.push_back(value_of(operand.get()));
    const ValueId id = add(effect.run, std::move(operands), effect.word);
    actions_.back().is_effect = true;
    if (effect.result) remember(effect.result.get(), id);
  }
}

bool Rebuilder::is_unfinished(PyObject* container) const { return std::ranges::count(unfinished_, container) > 0; }

ValueId Rebuilder::add(Ref (*run)(Args, uint64_t), std::vector<ValueId> operands, uint64_t word) {
  return actions_.emplace_back(Action{run, word, new_value(), std::move(operands)}).result;
}

ValueId Rebuilder::remember(PyObject* object, ValueId id) {
  held_.push_back(Ref::borrow(object));
  known_.set(object, static_cast<uint32_t>(id) + 1);
  return id;
}

std::vector<ValueId> Rebuilder::values_of(std::vector<ValueId> first, Args objects) {
  for (PyObject* object : objects) first.push_back(value_of(object));
  return first;
}

// Adds an object that is made in one action. Its parts may lead back to it, and so may have made it already.
ValueId Rebuilder::add_whole(PyObject* object, Ref (*run)(Args, uint64_t), std::vector<ValueId> operands) {
  return known(object) != graph::kNoValue ? known(object) : remember(object, add(run, std::move(operands)));
}

ValueId Rebuilder::rebuild(PyObject* object) {
  PyTypeObject* type = Py_TYPE(object);
  if (type == &interp::frame_type || type == &interp::generator_type) return rebuild_frame(object);
  if (type == &PyFunction_Type) return rebuild_function(object);
  if (PyTuple_Check(object) || PySlice_Check(object)) {
    const bool is_new = known(object) == graph::kNoValue;
    const ValueId id = add_whole(object, actions::pack, values_of({value_of(as_object(type))}, parts_of(object)));
    if (is_new && !is_immutable(type)) set_attributes(object, id);
    return id;
  }
  if (type == &PyFrozenSet_Type) return add_whole(object, actions::call, call_to_fill(object, value_of(Py_None)));
  if (is_stepped(object)) return rebuild_iterator(object);
  if (type == &PyCell_Type) {
    const ValueId id = remember(object, add(actions::call, {graph::kNoValue, value_of(as_object(type))}));
    set_field(object, id, offsetof(PyCellObject, ob_ref));
    return id;
  }
  PyTypeObject* base = c_base(type);
  // A framework's class may hide C fields behind a heap type.
  const bool is_plain = is_plain_sequence(object) || _PyType_Lookup(type, LEGATO_NAME("__new__")) == nullptr ||
                        std::ranges::none_of(items_of(type->tp_mro), [](PyObject* one) {
                          return adapter::type_info(as_type(one)).adapter != nullptr;
                        });
  if (is_plain && (is_one_of(base, LEGATO_HELPER("REBUILT_BY_PARTS")) || is_plain_sequence(object) ||
                   is_simple_exception(object, base))) {
    return rebuild_instance(object);
  }
  return rebuild_by_call(object);
}

void Rebuilder::set_field(PyObject* object, ValueId id, Py_ssize_t offset) {
  if (PyObject* value = field_at(object, offset)) add(actions::set_field, {id, value_of(value)}, offset);
}

void Rebuilder::set_attributes(PyObject* object, ValueId id) {
  for (PyTypeObject* type = Py_TYPE(object); type != nullptr; type = type->tp_base) {
    for (const PyMemberDef* member = type->tp_members; member != nullptr && member->name != nullptr; ++member) {
      if (member->type == T_OBJECT || member->type == T_OBJECT_EX) set_field(object, id, member->offset);
    }
  }
  if (Py_TYPE(object)->tp_dictoffset == 0) return;
  const Ref dict = checked(PyObject_GenericGetDict(object, nullptr));
  if (PyDict_GET_SIZE(dict.get()) > 0 || Py_REFCNT(dict.get()) > 2) add(actions::set_dict, {id, value_of(dict.get())});
}

// The object is made empty and then filled, so that its parts can lead back to it.
ValueId Rebuilder::rebuild_instance(PyObject* object) {
  const ValueId id = remember(object, add(actions::allocate, {value_of(as_object(Py_TYPE(object)))}));
  if (PySet_Check(object)) {
    unfinished_.push_back(object);
    add(actions::call, call_to_fill(object, id));
    unfinished_.pop_back();
  } else if (PyTypeObject* container = container_type(object)) {
    unfinished_.push_back(object);
    const Ref contents = contents_of(object);
    if (container == as_type(LEGATO_HELPER("deque"))) {
      const Ref bound = checked(invoke(LEGATO_HELPER("deque_maxlen"), {&object, 1}, nullptr));
      add(actions::call,
          values_of({graph::kNoValue}, {{LEGATO_HELPER("deque_init"), object, make_tuple({}).get(), bound.get()}}));
    }
    if (container == &PyDict_Type && PyDict_GET_SIZE(object) != Py_SIZE(contents.get())) refuse(object);
    std::vector<ValueId> operands{id};
    for (PyObject* item : items_of(contents.get())) {
      operands.push_back(value_of(item));
      if (container == &PyDict_Type) operands.push_back(value_of(PyDict_GetItem(object, item)));
      if (operands.back() == graph::kNoValue) refuse(object);  // an OrderedDict that was changed as a plain dict
    }
    if (operands.size() > 1) add(actions::fill, std::move(operands));
    unfinished_.pop_back();
  } else if (PyExceptionInstance_Check(object)) {
    const auto& exception = *reinterpret_cast<PyBaseExceptionObject*>(object);
    for (const size_t offset : {offsetof(PyBaseExceptionObject, args), offsetof(PyBaseExceptionObject, context)}) {
      set_field(object, id, static_cast<Py_ssize_t>(offset));
    }
    if (exception.suppress_context != 0) add(actions::set_cause, {id, value_of(exception.cause)});
  }
  set_attributes(object, id);
  return id;
}

// The operands of the call that gives `target` the set's items, in a layout that has the same order and keeps it.
std::vector<ValueId> Rebuilder::call_to_fill(PyObject* set, ValueId target) {
  std::vector<ValueId> operands{graph::kNoValue, value_of(LEGATO_HELPER("fill_set")), target};
  if (const std::vector<Ref>* additions = additions_to(set)) {
    operands.push_back(value_of(Py_None));
    for (const Ref& item : *additions) operands.push_back(value_of(item.get()));
    return operands;
  }
  operands.push_back(value_of(compat::layout_of(set).get()));
  return values_of(std::move(operands), items_of(contents_of(set).get()));
}

ValueId Rebuilder::number_in(PyObject* iterator, Py_ssize_t index) {
  return value_of(compat::iterator_field(iterator, index).get());
}

ValueId Rebuilder::rebuild_iterator(PyObject* object) {
  // `re.finditer` gives one that calls a method of a scanner, which nothing can make again.
  if (PyCallIter_Check(object) && call(LEGATO_HELPER("scans_text"), {object}).get() == Py_True) refuse(object);
  std::vector<ValueId> operands =
      values_of({graph::kNoValue}, {{LEGATO_HELPER("make_iterator"), as_object(Py_TYPE(object))}});
  for (Py_ssize_t i = 0; i < compat::field_count(object); ++i) {
    operands.push_back(compat::is_number_field(Py_TYPE(object), i) ? number_in(object, i)
                                                                   : value_of(compat::iterator_field(object, i).get()));
  }
  return add_whole(object, actions::call, std::move(operands));
}

ValueId Rebuilder::rebuild_function(PyObject* object) {
  const auto& function = *reinterpret_cast<PyFunctionObject*>(object);
  const ValueId id =
      remember(object, add(actions::new_function, {value_of(function.func_code), value_of(function.func_globals)}));
  for (const size_t offset : {offsetof(PyFunctionObject, func_closure), offsetof(PyFunctionObject, func_defaults),
                              offsetof(PyFunctionObject, func_kwdefaults), offsetof(PyFunctionObject, func_annotations),
                              offsetof(PyFunctionObject, func_dict), offsetof(PyFunctionObject, func_name),
                              offsetof(PyFunctionObject, func_qualname), offsetof(PyFunctionObject, func_doc),
                              offsetof(PyFunctionObject, func_module)}) {
    set_field(object, id, static_cast<Py_ssize_t>(offset));
  }
  for (const size_t offset : compat::newer_function_fields()) set_field(object, id, static_cast<Py_ssize_t>(offset));
  return id;
}

ValueId Rebuilder::rebuild_frame(PyObject* object) {
  const interp::Frame& frame = interp::as_frame(object);
  // It stands in for an iterator of CPython's, which the caller may want to pickle or to copy.
  if (frame.code->hidden && ends_call_) refuse(object);
  const ValueId id =
      add_whole(object, actions::new_frame, {value_of(frame.slots[bytecode::kCodeSlot]), value_of(frame.function())});
  add(actions::set_state, {id}, std::bit_cast<uint64_t>(frame.state));
  set_slots(frame, id, [&](int slot) { return slot < frame.state.top; });
  return id;
}

// The prelude knows how to make iterators, views, bound methods and the like: (callee, args, follow-up, its
// argument).
ValueId Rebuilder::rebuild_by_call(PyObject* object) {
  // An iterator takes its place in a container as that is when it is made.
  if (PyIter_Check(object) != 0 && is_unfinished(call(LEGATO_HELPER("held_by"), {object}).get())) refuse(object);
  const Ref constructor_call = call(LEGATO_HELPER("constructor_call_for"), {object});
  if (constructor_call.get() == Py_None) refuse(object);
  held_.push_back(constructor_call);
  const Args parts = items_of(constructor_call.get());
  const ValueId id =
      add_whole(object, actions::call, values_of({graph::kNoValue, value_of(parts[0])}, items_of(parts[1])));
  if (parts.size() > 2) add(actions::call, {graph::kNoValue, value_of(parts[2]), id, value_of(parts[3])});
  return id;
}

}  // namespace legato::record
