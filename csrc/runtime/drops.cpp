#include "runtime/drops.h"

#include <algorithm>
#include <optional>
#include <tuple>

#include "adapter/memory.h"
#include "base/helpers.h"
#include "base/values.h"
#include "compat/objects.h"
#include "interp/ownership.h"
#include "record/actions.h"
#include "record/dying.h"

namespace legato::runtime {
namespace {

namespace actions = record::actions;
using actions::kCallee;
using actions::kFirstArgument;
using graph::ValueId;

using Objects = SmallVector<PyObject*, 32>;

void add_overflow(PyObject* deque, Py_ssize_t added, bool is_left, Objects& objects) {
  const Ref bound = checked(invoke(LEGATO_HELPER("deque_maxlen"), {&deque, 1}, nullptr));
  if (bound.get() == Py_None) return;
  const Py_ssize_t size = Py_SIZE(deque);
  const ssizeargfunc item_at = as_type(LEGATO_HELPER("deque"))->tp_as_sequence->sq_item;
  for (Py_ssize_t i = 0; i < std::min(size, size + added - PyLong_AsSsize_t(bound.get())); ++i)
    objects.push_back(checked(item_at(deque, is_left ? i : size - 1 - i)).get());
}

// Counts a replay's references to an object. A model's guards hold thousands, which it indexes if it is asked often.
class OwnReferences {
 public:
  explicit OwnReferences(Args loaded) : loaded_(loaded) {}

  void add(PyObject* object) { others_.push_back(object); }
  Py_ssize_t operator()(PyObject* object) {
    constexpr int kQuestionsBeforeAnIndex = 16;
    if (++questions_ < kQuestionsBeforeAnIndex)
      return std::ranges::count(loaded_, object) + std::ranges::count(others_, object);
    if (!index_) {
      index_.emplace();
      for (const Args held : {loaded_, Args(others_)}) {
        for (PyObject* one : held) {
          if (one != nullptr && Py_REFCNT(one) <= interp::kMostReferencesCounted)
            index_->set(one, index_->get(one) + 1);
        }
      }
    }
    return index_->get(object);
  }

 private:
  Args loaded_;
  Objects others_;
  int questions_ = 0;
  std::optional<AddressMap<Py_ssize_t>> index_;
};

}  // namespace

Drops::Drops(const record::Recording& recording) {
  const graph::Graph& graph = recording.graph;
  std::vector<bool> is_input(graph.values.size());
  for (const ValueId id : graph.inputs) is_input[graph::index_of(id)] = true;
  std::vector<bool> is_passing = is_input;
  const auto keep = [&](ValueId id) {
    if (!graph::is_constant(id)) is_passing[graph::index_of(id)] = false;
  };
  for (const record::Action& action : recording.exit.actions) {
    const std::vector<ValueId>& operands = action.operands;
    const size_t holder = action.run == actions::call ? kFirstArgument : 0;
    const size_t first_kept = action.run == actions::call && !action.is_effect ? holder : holder + 1;
    for (size_t i = first_kept; i < operands.size(); ++i) keep(operands[i]);
    if (action.run == actions::set_field && action.is_effect) {
      places_.push_back({Place::Kind::kField, operands[0], graph::kNoValue, static_cast<Py_ssize_t>(action.word)});
    } else if (action.run == actions::set_class_attribute) {
      places_.push_back({Place::Kind::kKey, operands[0], operands[1]});
    } else if (action.run == actions::set_slots) {
      for (size_t i = 1; i < operands.size(); ++i) {
        const Py_ssize_t offset = interp::Frame::offset_of(static_cast<int>(action.word + i - 1));
        places_.push_back({Place::Kind::kField, operands[0], graph::kNoValue, offset});
      }
    } else if (action.run == actions::call && action.is_effect) {
      add_call(recording, action);
    }
  }
  keep(recording.exit.returned);
  std::ranges::for_each(recording.dying, keep);
  std::ranges::copy_if(graph.inputs, std::back_inserter(passing_),
                       [&](ValueId id) { return is_passing[graph::index_of(id)]; });

  const auto is_at_entry = [&](ValueId id) { return graph::is_constant(id) || is_input[graph::index_of(id)]; };
  std::erase_if(places_, [&](const Place& place) {
    return !is_at_entry(place.holder) || !is_at_entry(place.key) || place.holder == recording.emptied;
  });
  std::ranges::sort(places_, {}, [](const Place& one) { return std::tuple(one.holder, one.key, one.kind, one.word); });
  places_.erase(std::ranges::unique(places_).begin(), places_.end());
}

// Handles a store or a removal of one key, and a deque's growth. For any other change the recorder has read the whole
// container, and has listed what is removed.
void Drops::add_call(const record::Recording& recording, const record::Action& action) {
  const std::vector<ValueId>& operands = action.operands;
  if (operands.size() <= kFirstArgument + 1 || !graph::is_constant(operands[kCallee])) return;
  PyObject* callee = recording.graph.constant(operands[kCallee]);
  if (!Py_IS_TYPE(callee, &PyMethodDescr_Type) && !Py_IS_TYPE(callee, &PyWrapperDescr_Type)) return;
  const auto is_named = [&](const char* name) {
    return PyUnicode_CompareWithASCIIString(PyDescr_NAME(callee), name) == 0;
  };
  const ValueId holder = operands[kFirstArgument];
  if (derives_from(PyDescr_TYPE(callee), &PyDict_Type)) {
    if (is_named("__setitem__") || is_named("__delitem__") || is_named("pop"))
      places_.push_back({Place::Kind::kKey, holder, operands[kFirstArgument + 1]});
  } else if (as_object(PyDescr_TYPE(callee)) == LEGATO_HELPER("deque")) {
    const bool grows_right = is_named("append") || is_named("extend");
    if (!grows_right && !is_named("appendleft") && !is_named("extendleft")) return;
    const Place::Kind end = grows_right ? Place::Kind::kLeftEnd : Place::Kind::kRightEnd;
    const auto known =
        std::ranges::find_if(places_, [&](const Place& one) { return one.kind == end && one.holder == holder; });
    ++(known != places_.end() ? *known : places_.emplace_back(Place{end, holder})).word;
  }
}

bool Drops::check(const record::Recording& recording, const interp::Machine& machine, bool has_variables,
                  const guard::Loaded& loaded, const Registers& registers) const {
  Objects dropped;
  const auto drop = [&](PyObject* object) {
    if (object != nullptr && !is_scalar(object) && object != Py_None) dropped.push_back(object);
  };
  for (const Place& place : places_) {
    PyObject* holder = registers[place.holder];
    if (place.kind == Place::Kind::kField) {
      if (has_variables || !Py_IS_TYPE(holder, &interp::frame_type)) drop(field_at(holder, place.word));
    } else if (place.kind == Place::Kind::kKey) {
      drop(PyDict_GetItem(PyType_Check(holder) ? compat::dict_of_type(as_type(holder)) : holder, registers[place.key]));
    } else {
      add_overflow(holder, place.word, place.kind == Place::Kind::kLeftEnd, dropped);
    }
  }
  for (const ValueId id : recording.removed) drop(registers[id]);
  for (const interp::Activation& ended : machine.stack().subspan(has_variables ? recording.exit.kept_frames : 1)) {
    const interp::Frame& frame = *ended.frame;
    if (frame.code->is_generator) continue;  // its slots are written like those of a frame that stays
    for (int i = bytecode::kHandledSlot; i < frame.state.top; ++i) drop(frame.slots[i]);
  }
  if (dropped.empty()) return true;

  const size_t most_bytes = 2 * std::max(record::kMostDeadBytes, recording.dead_bytes);
  if (std::ranges::all_of(dropped, interp::is_unwatched_tensor)) {
    size_t bytes = 0;
    for (size_t i = 0; recording.has_tensor_work && i < dropped.size(); ++i) bytes += adapter::bytes_of(dropped[i]);
    if (bytes < most_bytes) return true;
  }
  OwnReferences own(loaded.values());
  for (const ValueId id : passing_) own.add(registers[id]);
  interp::Ownership ownership(std::ref(own));
  for (PyObject* object : dropped) ownership.drop(object);
  const interp::Deaths deaths(ownership);
  return !deaths.can_be_seen && (deaths.bytes < most_bytes || !recording.has_tensor_work);
}

}  // namespace legato::runtime
