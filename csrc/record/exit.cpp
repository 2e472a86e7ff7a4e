// A segment's exit: its effects, the objects that it built and that live on, and the state of its frames.
#include <algorithm>
#include <bit>

#include "compat/objects.h"
#include "record/actions.h"
#include "record/rules.h"

namespace legato::record {
namespace {

constexpr int kDeepest = 500;

class ExitBuilder {
 public:
  explicit ExitBuilder(Recorder& recorder)
      : recorder_(recorder), trace_(recorder.trace), graph_(trace_.recording.graph), exit_(trace_.recording.exit) {}

  void build() {
    trace_.sweep(true);
    for (const Effect& effect : recorder_.heap.effects) {
      if (effect.run == nullptr) continue;
      std::vector<ValueId> operands;
      operands.reserve(effect.operands.size());
      for (const Ref& operand : effect.operands) operands.push_back(value_of(operand.get()));
      const ValueId id = add(effect.run, std::move(operands), effect.word);
      if (effect.result) remember(effect.result.get(), id);
    }
    effects_are_done_ = true;
    interp::Machine& machine = recorder_.machine();
    exit_.kept_frames = recorder_.frames.kept();
    for (const OutsideFrame& outside : recorder_.frames.outside()) update(outside);
    for (const interp::Activation& activation : machine.stack().subspan(exit_.kept_frames)) {
      exit_.pushed_frames.push_back(value_of(as_object(activation.frame)));
    }
    if (machine.depth() == 0) exit_.returned = value_of(machine.result.get());
    release_the_rest();
  }

 private:
  ValueId add(Ref (*run)(Args, uint64_t), std::vector<ValueId> operands, uint64_t word = 0) {
    return exit_.actions.emplace_back(Action{run, word, graph_.add_value(), std::move(operands)}).result;
  }

  ValueId remember(PyObject* object, ValueId id) {
    trace_.hold(object);
    built_.set(object, static_cast<uint32_t>(id) + 1);
    return id;
  }

  std::vector<ValueId> values_of(std::vector<ValueId> first, Args objects) {
    for (PyObject* object : objects) first.push_back(value_of(object));
    return first;
  }

  [[noreturn]] void refuse(PyObject* object) {
    throw Unrebuildable{recorder_.birthplace(object), PyType_Check(object) ? "class" : Py_TYPE(object)->tp_name};
  }

  ValueId value_of(PyObject* object) {
    if (object == nullptr) return ir::kNoValue;
    if (const uint32_t known = built_.get(object)) return ValueId{known - 1};
    if (Origin* origin = trace_.outside(object)) {
      if (origin->is_nowhere()) refuse(object);
      const ValueId id = trace_.value_of(*origin);
      if (!origin->place.at_entry() && !ir::is_constant(id)) graph_.body.results.push_back(id);
      return remember(object, id);
    }
    if (trace_.is_constant(object, true)) return remember(object, trace_.operand(object));
    if (++depth_ > kDeepest) refuse(object);
    const ValueId id = rebuild(object);
    --depth_;
    return id;
  }

  // Made in one go from parts, which may have led back to it.
  ValueId add_whole(PyObject* object, Ref (*run)(Args, uint64_t), std::vector<ValueId> operands) {
    const uint32_t known = built_.get(object);
    return known != 0 ? ValueId{known - 1} : remember(object, add(run, std::move(operands)));
  }

  ValueId rebuild(PyObject* object) {
    PyTypeObject* type = Py_TYPE(object);
    if (type == &interp::frame_type || type == &interp::generator_type) return rebuild_frame(object);
    if (type == &PyFunction_Type) return rebuild_function(object);
    if (PyTuple_Check(object) || PySlice_Check(object)) {
      const bool is_new = built_.get(object) == 0;
      const ValueId id = add_whole(object, actions::pack, values_of({value_of(as_object(type))}, parts_of(object)));
      if (is_new && !is_immutable(type)) set_attributes(object, id);
      return id;
    }
    if (type == &PyCell_Type) {
      const ValueId id = remember(object, add(actions::call, {ir::kNoValue, trace_.constant(as_object(type))}));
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
    return rebuild_by_recipe(object);
  }

  static bool is_simple_exception(PyObject* object, PyTypeObject* base) {
    if (!PyExceptionInstance_Check(object) || Ref::steal(PyException_GetTraceback(object))) return false;
    return base->tp_new == as_type(PyExc_BaseException)->tp_new &&
           PyErr_GivenExceptionMatches(object, PyExc_UnicodeError) == 0;
  }

  void set_field(PyObject* object, ValueId id, Py_ssize_t offset) {
    if (PyObject* value = field_at(object, offset)) add(actions::set_field, {id, value_of(value)}, offset);
  }

  void set_attributes(PyObject* object, ValueId id) {
    for (PyTypeObject* type = Py_TYPE(object); type != nullptr; type = type->tp_base) {
      for (const PyMemberDef* member = type->tp_members; member != nullptr && member->name != nullptr; ++member) {
        if (member->type == T_OBJECT || member->type == T_OBJECT_EX) set_field(object, id, member->offset);
      }
    }
    if (Py_TYPE(object)->tp_dictoffset == 0) return;
    const Ref dict = checked(PyObject_GenericGetDict(object, nullptr));
    if (PyDict_GET_SIZE(dict.get()) > 0 || Py_REFCNT(dict.get()) > 2)
      add(actions::set_dict, {id, value_of(dict.get())});
  }

  // Empty first and filled afterwards, so that its parts can lead back to it.
  ValueId rebuild_instance(PyObject* object) {
    const ValueId id = remember(object, add(actions::allocate, {value_of(as_object(Py_TYPE(object)))}));
    if (PyTypeObject* container = container_type(object)) {
      unfinished_.push_back(object);
      const Ref contents = call(LEGATO_HELPER("contents_of"), {object});
      if (container == as_type(LEGATO_HELPER("deque"))) {
        const Ref bound = checked(invoke(LEGATO_HELPER("deque_maxlen"), {&object, 1}, nullptr));
        add(actions::call,
            values_of({ir::kNoValue}, {{LEGATO_HELPER("deque_init"), object, make_tuple({}).get(), bound.get()}}));
      }
      if (container == &PyDict_Type && PyDict_GET_SIZE(object) != Py_SIZE(contents.get())) refuse(object);
      std::vector<ValueId> operands{id};
      for (PyObject* item : items_of(contents.get())) {
        operands.push_back(value_of(item));
        if (container == &PyDict_Type) operands.push_back(value_of(PyDict_GetItem(object, item)));
        if (operands.back() == ir::kNoValue) refuse(object);  // an OrderedDict that was changed as a plain dict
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

  ValueId rebuild_function(PyObject* object) {
    const auto& function = *reinterpret_cast<PyFunctionObject*>(object);
    const ValueId id =
        remember(object, add(actions::new_function, {value_of(function.func_code), value_of(function.func_globals)}));
    for (const size_t offset : {offsetof(PyFunctionObject, func_closure), offsetof(PyFunctionObject, func_defaults),
                                offsetof(PyFunctionObject, func_kwdefaults),
                                offsetof(PyFunctionObject, func_annotations), offsetof(PyFunctionObject, func_dict),
                                offsetof(PyFunctionObject, func_name), offsetof(PyFunctionObject, func_qualname),
                                offsetof(PyFunctionObject, func_doc), offsetof(PyFunctionObject, func_module)}) {
      set_field(object, id, static_cast<Py_ssize_t>(offset));
    }
    for (const size_t offset : compat::newer_function_fields()) set_field(object, id, static_cast<Py_ssize_t>(offset));
    return id;
  }

  // Writes each run of slots for which `changed` is true.
  template <class Changed>
  void set_slots(const interp::Frame& frame, ValueId id, Changed changed) {
    for (int first = bytecode::kHandledSlot; first < frame.code->slot_count; ++first) {
      std::vector<ValueId> operands{id};
      int slot = first;
      for (; slot < frame.code->slot_count && changed(slot); ++slot) operands.push_back(value_of(frame.slots[slot]));
      if (slot > first) add(actions::set_slots, std::move(operands), first);
      first = slot;
    }
  }

  ValueId rebuild_frame(PyObject* object) {
    const interp::Frame& frame = interp::as_frame(object);
    // It stands in for an iterator of CPython's, which the caller may want to pickle or to copy.
    if (frame.code->hidden && recorder_.machine().depth() == 0) refuse(object);
    const ValueId id =
        add_whole(object, actions::new_frame, {value_of(frame.slots[bytecode::kCodeSlot]), value_of(frame.function())});
    add(actions::set_state, {id}, std::bit_cast<uint64_t>(frame.state));
    set_slots(frame, id, [&](int slot) { return slot < frame.state.top; });
    return id;
  }

  void update(const OutsideFrame& outside) {
    const interp::Frame& frame = *outside.frame;
    if (frame.state.status == interp::Status::kFinished && !frame.code->is_generator) return;
    const auto changed = [&](int slot) { return outside.unread[slot] == 0 && frame.slots[slot] != outside.read[slot]; };
    const auto state = std::bit_cast<uint64_t>(frame.state);
    bool any = state != std::bit_cast<uint64_t>(outside.state);
    for (int slot = 0; slot < frame.code->slot_count && !any; ++slot) any = changed(slot);
    if (!any) return;
    const ValueId id = trace_.input(outside.source);
    set_slots(frame, id, changed);
    add(actions::set_state, {id}, state);
  }

  bool is_unfinished(PyObject* container) const {
    const Origin* origin = trace_.origin_of(container);
    if (origin == nullptr) return std::ranges::count(unfinished_, container) > 0;
    return !effects_are_done_ && origin->shadow && origin->shadow->written && container_type(container) != nullptr;
  }

  // The prelude knows how to make iterators, views, bound methods and the like: (callee, args, follow-up, its
  // argument).
  ValueId rebuild_by_recipe(PyObject* object) {
    // An iterator takes its place in a container as that is when it is made.
    if (PyIter_Check(object) != 0 && is_unfinished(call(LEGATO_HELPER("held_by"), {object}).get())) refuse(object);
    const Ref recipe = call(LEGATO_HELPER("recipe_for"), {object});
    if (recipe.get() == Py_None) refuse(object);
    trace_.hold(recipe.get());
    const Args parts = items_of(recipe.get());
    const ValueId id =
        add_whole(object, actions::call, values_of({ir::kNoValue, value_of(parts[0])}, items_of(parts[1])));
    if (parts.size() > 2) add(actions::call, {ir::kNoValue, value_of(parts[2]), id, value_of(parts[3])});
    return id;
  }

  // Results that only garbage holds, or a view, end with the graph.
  void release_the_rest() {
    for (const Origin& origin : trace_.all_origins()) {
      if (origin.place.at_entry() || origin.is_address ||
          built_.get(origin.object) == static_cast<uint32_t>(origin.place.value) + 1)
        continue;
      const ir::Value& value = graph_.value(origin.place.value);
      if (value.is_tensor && value.released_by == ir::kNoStatement) trace_.release(origin.place.value);
    }
  }

  Recorder& recorder_;
  Trace& trace_;
  ir::Graph& graph_;
  Exit& exit_;
  AddressMap<uint32_t> built_;  // one more than the value
  std::vector<PyObject*> unfinished_;
  int depth_ = 0;
  bool effects_are_done_ = false;
};

}  // namespace

void build_exit(Recorder& recorder) { ExitBuilder(recorder).build(); }

}  // namespace legato::record
