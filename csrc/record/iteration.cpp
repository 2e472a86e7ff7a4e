// Iterators and generators.
#include <algorithm>

#include "compat/iterators.h"
#include "compat/objects.h"
#include "interp/generator.h"
#include "interp/handover.h"
#include "interp/intrinsics.h"
#include "record/emulators.h"

namespace legato::record {
namespace {

// It walks over a builtin container, and runs nothing.
bool is_simple(PyObject* iterator) {
  return is_one_of(Py_TYPE(iterator), LEGATO_HELPER("SIMPLE_ITERATORS")) && !is_stepped(iterator);
}

// Near the end of its C counter, an `enumerate` goes over to another.
constexpr Py_ssize_t kLargestCount = PY_SSIZE_T_MAX / 2;

// The field that holds the sequence, in an iterator that goes by index.
constexpr Py_ssize_t kSequenceField = 1;

// The function of the prelude that takes one step for it, or null.
PyObject* step_for(Recorder& recorder, PyObject* iterator) {
  if (!is_immutable(Py_TYPE(iterator)) || is_simple(iterator)) return nullptr;
  if (Py_IS_TYPE(iterator, &PyEnum_Type) && compat::enumerate_count(iterator) > kLargestCount) return nullptr;
  if (PySeqIter_Check(iterator) && adapter::is_tensor(field_of(recorder, iterator, kSequenceField).get()))
    return LEGATO_HELPER("advance_rows");
  return PyDict_GetItem(LEGATO_HELPER("ITERATOR_STEPS"), as_object(Py_TYPE(iterator)));
}

// The effect that stores to this field of an outside iterator, or null.
Effect* store_to(Heap& heap, const AccessLog& access_log, Py_ssize_t index) {
  const auto written = std::ranges::find(access_log.written_fields, index, &std::pair<Py_ssize_t, size_t>::first);
  return written != access_log.written_fields.end() ? &heap.effects[written->second] : nullptr;
}

// A C integer has no address, so the token that it was set to is kept beside it.
void note_number(Recorder& recorder, PyObject* iterator, Py_ssize_t index, PyObject* value) {
  if (compat::is_number_field(Py_TYPE(iterator), index))
    recorder.iterator_numbers[{iterator, index}] = Ref::borrow(value);
}

Ref make_iterator(Recorder& recorder, const Call& call) {
  Ref iterator = call.make();
  for (size_t i = 1; i < call.size(); ++i)
    note_number(recorder, iterator.get(), static_cast<Py_ssize_t>(i - 1), call[i]);
  return iterator;
}

Py_ssize_t field_index(Recorder& recorder, const Call& call) {
  recorder.adopter.pin(call[1]);
  return checked_status(PyLong_AsSsize_t(call[1]));
}

Ref iterator_field(Recorder& recorder, const Call& call) {
  return field_of(recorder, call[0], field_index(recorder, call));
}

Ref set_iterator_field(Recorder& recorder, const Call& call) {
  const Py_ssize_t index = field_index(recorder, call);
  Heap& heap = recorder.heap;
  if (!heap.prepare_write(call[0])) {
    note_number(recorder, call[0], index, call[2]);
  } else if (Effect* earlier = store_to(heap, *heap.touch(call[0]), index)) {
    earlier->operands.back() = Ref::borrow(call[2]);
  } else {
    heap.touch(call[0])->written_fields.emplace_back(index, heap.effects.size());
    heap.add_call(call.callee, call.args);
  }
  call.make();
  return none();
}

Ref resume(Recorder& recorder, PyObject* generator, PyObject* value, bool throwing) {
  OutsideFrame* outside = recorder.frames.watch(generator);
  if (throwing && recorder.origins.find(value) != nullptr) throw Stop{Stop::Kind::kQuiet};
  if (outside != nullptr) recorder.ordering.before_write(*recorder.origins.find(generator));
  if (!interp::check_resumable(generator, value, throwing)) return Ref::borrow(done());
  interp::Frame& frame = interp::as_frame(generator);
  recorder.frames.read_stack(frame);
  if (throwing) recorder.frames.slot(frame, bytecode::kHandledSlot);
  recorder.machine().resume(generator, value, throwing);
  if (outside != nullptr) recorder.machine().stack().back().unread = outside->unread.data();
  return {};
}

// The items that the segment takes from an outside iterator are sources, and taking them is one effect.
Ref advance_outside(Recorder& recorder, PyObject* iterator) {
  Heap& heap = recorder.heap;
  AccessLog& access_log = *heap.touch(iterator);
  if (access_log.is_spent) return Ref::borrow(done());
  // Each guard would walk over all the items before its own.
  constexpr Py_ssize_t kMostSteps = 32;
  if (access_log.advanced >= kMostSteps && !recorder.reads.is_catching_up() && interp::walks_in_steps(iterator))
    throw Stop{Stop::Kind::kCut};
  if (access_log.advanced == 0)
    access_log.entry_items = read_through(recorder, LEGATO_HELPER("held_by"), iterator, Adopt::kConstant);
  const AccessLog* container =
      container_type(access_log.entry_items.get()) != nullptr ? heap.touch(access_log.entry_items.get()) : nullptr;
  const Ref zero = integer(0);
  PyObject* const now[] = {iterator, zero.get()};
  const Ref item = Ref::steal(invoke(LEGATO_HELPER("peek"), now, nullptr));
  PyErr_Clear();
  if (!item || (container != nullptr && container->written)) throw Stop{Stop::Kind::kQuiet};
  const Ref count = integer(access_log.advanced);
  PyObject* const ahead[] = {iterator, count.get()};
  Ref adopted = recorder.adopter.adopt(recorder.sources.apply(LEGATO_HELPER("peek"), ahead), item.get());
  heap.prepare_write(iterator);
  call(LEGATO_HELPER("advance"), {iterator});
  access_log.is_spent = item.get() == done();
  if (access_log.advanced++ == 0) {
    access_log.written_fields.emplace_back(0, heap.effects.size());
    heap.add_call(LEGATO_HELPER("skip"), ahead);
  }
  heap.effects[access_log.written_fields.front().second].operands.back() = integer(access_log.advanced);
  return adopted;
}

// Whether the iterator was built here, from iterators that run no Python.
bool advances_by_itself(Recorder& recorder, PyObject* iterator) {
  if (recorder.origins.find(iterator) != nullptr) return false;
  if (is_simple(iterator)) return true;
  const bool counts = Py_IS_TYPE(iterator, &PyEnum_Type);
  if (!counts && !Py_IS_TYPE(iterator, &PyZip_Type)) return false;
  const Ref state = call(LEGATO_HELPER("reduced"), {iterator});
  const Args inner = items_of(items_of(state.get())[0]);
  return std::ranges::all_of(counts ? inner.first(1) : inner,
                             [&](PyObject* part) { return advances_by_itself(recorder, part); });
}

Ref advance(Recorder& recorder, const Call& call) {
  PyObject* iterator = call[0];
  if (interp::is_generator(iterator)) return resume(recorder, iterator, Py_None, false);
  if (advances_by_itself(recorder, iterator)) return call.make();
  if (is_simple(iterator)) return advance_outside(recorder, iterator);
  if (PyObject* step = step_for(recorder, iterator)) return recorder.dispatch(step, call.args);
  const Ref method = recorder.heap.lookup(Py_TYPE(iterator), LEGATO_NAME("__next__"));
  if (!method) return call.make();  // a TypeError
  if (!is_written_in_c(method.get()))
    return recorder.dispatch(LEGATO_HELPER("advance_by_method"), {method.get(), iterator});
  if (interp::may_be_handed_over(iterator)) throw Stop{Stop::Kind::kQuiet};
  throw Stop{.reason = "an item is taken from a " + std::string(Py_TYPE(iterator)->tp_name) + " that was made outside",
             .hint = "pass a list instead"};
}

// `__next__` of a builtin iterator. Unlike `advance`, it lets the StopIteration of a source or a callback through.
Ref next_in_c(Recorder& recorder, const Call& call) {
  if (!is_immutable(Py_TYPE(call[0]))) stop_at_unknown(call);
  PyObject* step = advances_by_itself(recorder, call[0]) ? nullptr : step_for(recorder, call[0]);
  return step != nullptr ? recorder.dispatch(LEGATO_HELPER("next_by_step"), {step, call[0]})
                         : recorder.dispatch(LEGATO_HELPER("next_or_raise"), call.args);
}

Ref bump(Recorder& recorder, const Call& call) {
  AccessLog* access_log = recorder.heap.touch(call[0]);
  if (access_log == nullptr) return call.make();
  recorder.heap.prepare_write(call[0]);
  const Ref state = read_through(recorder, LEGATO_HELPER("reduced"), call[0]);
  const Ref taken = integer(access_log->advanced++);
  Ref count = recorder.dispatch(LEGATO_HELPER("add"), {items_of(items_of(state.get())[0])[1], taken.get()});
  const Ref largest = integer(kLargestCount + 1);
  recorder.adopter.pin(recorder.dispatch(LEGATO_HELPER("le"), {count.get(), largest.get()}).get());
  recorder.heap.add_call(call.callee, call.args);
  call.make();
  return count;
}

// The iterator of a dynamic range would pin it. Each of its bounds is dynamic only once it has been seen to change.
Ref iterate_range(Recorder& recorder, PyObject* range) {
  Ref bounds[3];
  size_t count = 0;
  for (PyObject* name : {LEGATO_NAME("start"), LEGATO_NAME("stop"), LEGATO_NAME("step")}) {
    PyObject* read = _PyType_Lookup(&PyRange_Type, name);
    const Call call{read, {&range, 1}};
    bounds[count++] = recorder.adopter.derive(read, call.args, nullptr, call.make().get(), Adopt::kFresh);
  }
  if (std::ranges::none_of(bounds, [&](const Ref& bound) { return recorder.origins.token(bound.get()); })) {
    return checked(PyObject_GetIter(range));
  }
  return recorder.dispatch(LEGATO_HELPER("count_range"), {bounds[0].get(), bounds[1].get(), bounds[2].get()});
}

Ref iterate(Recorder& recorder, const Call& call) {
  if (call.size() == 2) return recorder.dispatch(LEGATO_HELPER("call_until"), call.args);
  // A program that calls `iter` itself may look at what it gets, so that must be no generator of the prelude's.
  const bytecode::Instruction& instruction = recorder.machine().top().instruction();
  const bool is_unseen = instruction.op == bytecode::Op::kInvoke ? instruction.object == call.callee
                                                                 : recorder.machine().top().code->hidden;
  if (is_unseen && PyRange_Check(call[0]) && recorder.origins.token(call[0]) != nullptr)
    return iterate_range(recorder, call[0]);
  const adapter::TypeInfo info = adapter::type_info(Py_TYPE(call[0]));
  if (adapter::is_tensor(call[0]) && info.adapter->iterate) {
    PyObject* own = _PyType_Lookup(Py_TYPE(call[0]), LEGATO_NAME("__iter__"));
    const bool goes_by_index = own == nullptr || is_written_in_c(own);
    return recorder.dispatch(
        !is_unseen && goes_by_index ? LEGATO_HELPER("iterate_by_row") : info.adapter->iterate.get(), call.args);
  }
  const Ref method = recorder.heap.lookup(Py_TYPE(call[0]), LEGATO_NAME("__iter__"));
  if (method && is_written_in_c(method.get())) return call_special(recorder, method.get(), call[0], {});
  return recorder.dispatch(LEGATO_HELPER("iterate_by_protocol"), call.args);
}

Ref next(Recorder& recorder, const Call& call) {
  if (call.size() == 2) return recorder.dispatch(LEGATO_HELPER("next_or_default"), call.args);
  const Ref method = recorder.heap.lookup(Py_TYPE(call[0]), LEGATO_NAME("__next__"));
  return method ? call_special(recorder, method.get(), call[0], {}) : call.make();
}

// `zip`, `enumerate`, `map` and `filter`, once the prelude has made iterators of their iterables.
Ref combine(Recorder& recorder, const Call& call) {
  const bool counts = call.callee == as_object(&PyEnum_Type);
  const size_t first = counts || call.callee == as_object(&PyZip_Type) ? 0 : 1;
  const size_t last = counts ? 1 : call.positional();
  if (call.positional() < std::max(first, counts ? last : 0)) stop_at_unknown(call);
  for (PyObject* option : call.args.subspan(last)) {
    if (!admit(recorder, option, 'v')) stop_at_unknown(call);
  }
  for (size_t i = first; i < last; ++i) {
    if (Py_TYPE(call[i])->tp_iter == PyObject_SelfIter) continue;
    const Ref from = integer(static_cast<Py_ssize_t>(first));
    const Ref to = integer(static_cast<Py_ssize_t>(last));
    return recorder.dispatch(LEGATO_HELPER("call_on_iterators"), {call.callee, from.get(), to.get()}, call.args,
                             call.keywords);
  }
  return call.make();
}

// `reversed` is really called only on a builtin sequence, since it would call the methods of any other.
Ref reverse(Recorder& recorder, const Call& call) {
  if (PyTuple_CheckExact(call[0]) || (is_atom(call[0]) && admit(recorder, call[0], 'v'))) return call.make();
  return recorder.dispatch(LEGATO_HELPER("reverse_by_protocol"), call.args);
}

Ref emulate_resume(Recorder& recorder, const Call& call) {
  return resume(recorder, call[0], call[1], call[2] == Py_True);
}

Ref inspect_generator(Recorder& recorder, const Call& call) {
  recorder.frames.watch(call[0]);
  recorder.frames.slot(interp::as_frame(call[0]), bytecode::kReturnedSlot);
  return call.make();
}

}  // namespace

const Emulators kIterationEmulators = {
    {"advance", advance, 1, 1},
    {"bump", bump, 1, 1},
    {"iterate", iterate, 1, 2},
    {"next", next, 1, 2},
    {"next_in_c", next_in_c, 1, 1},
    {"make_iterator", make_iterator, 1, kMany},
    {"iterator_field", iterator_field, 2, 2},
    {"set_iterator_field", set_iterator_field, 3, 3},
    {"combine", combine, 0, kMany, true},
    {"reverse", reverse, 1, 1},
    {"resume", emulate_resume, 3, 3},
    {"inspect_generator", inspect_generator, 1, 1},
};

bool is_stepped(PyObject* iterator) {
  if (!Py_IS_TYPE(iterator, &PyReversed_Type)) return compat::field_count(iterator) > 0;
  const Ref sequence = compat::iterator_field(iterator, kSequenceField);
  return !PyTuple_CheckExact(sequence.get()) && (!is_atom(sequence.get()) || sequence.get() == done());
}

Ref field_of(Recorder& recorder, PyObject* iterator, Py_ssize_t index) {
  Ref value = compat::iterator_field(iterator, index);
  const AccessLog* access_log = recorder.heap.touch(iterator);
  if (access_log == nullptr) {
    const auto noted = recorder.iterator_numbers.find({iterator, index});
    // The note may be of an iterator that has died, and left its address to this one.
    const bool fits = noted != recorder.iterator_numbers.end() && compat::is_number_field(Py_TYPE(iterator), index) &&
                      same_value(noted->second.get(), value.get());
    return fits ? noted->second : value;
  }
  if (const Effect* store = store_to(recorder.heap, *access_log, index)) return store->operands.back();
  const Source source = recorder.guards.load_call(
      LEGATO_HELPER("iterator_field"),
      {recorder.sources.source_of(iterator), recorder.guards.constant_source(integer(index).get())});
  return recorder.adopter.adopt(source, value.get());
}

}  // namespace legato::record
