// A segment's exit: its effects, the objects that it built and that live on, and the state of its frames.
#include <bit>

#include "record/emulators.h"

namespace legato::record {
namespace {

class ExitBuilder final : private Rebuilder {
 public:
  explicit ExitBuilder(Recorder& recorder)
      : Rebuilder(recorder.recording.exit.actions),
        recorder_(recorder),
        graph_(recorder_.recording.graph),
        exit_(recorder_.recording.exit) {}

  void build() {
    interp::Machine& machine = recorder_.machine();
    ends_call_ = machine.depth() == 0;
    recorder_.statements.sweep(true);
    recorder_.dying.finish();
    add_effects(recorder_.heap.effects);
    effects_are_done_ = true;
    exit_.kept_frames = recorder_.frames.kept();
    for (const OutsideFrame& outside : recorder_.frames.outside()) update(outside);
    for (const interp::Activation& activation : machine.stack().subspan(exit_.kept_frames)) {
      exit_.pushed_frames.push_back(value_of(as_object(activation.frame)));
    }
    if (ends_call_) exit_.returned = value_of(machine.result.get());
    release_the_rest();
  }

 private:
  ValueId given(PyObject* object) override {
    Origin* origin = recorder_.sources.outside(object);
    if (origin == nullptr || origin->pinned) return given_data(recorder_.origins.original(object));
    if (origin->is_nowhere()) refuse(object);
    const ValueId id = recorder_.statements.value_of(*origin);
    if (!origin->place.at_entry() && !graph::is_constant(id)) graph_.body.results.push_back(id);
    return id;
  }

  ValueId given_data(PyObject* object) {
    if (!recorder_.origins.is_constant(object, true)) return graph::kNoValue;
    if (!recorder_.plain.varies(object)) return recorder_.statements.operand(object);
    const Source source = recorder_.plain.locate_at_exit(object);
    return source != guard::kNoSource ? recorder_.statements.input(source) : graph::kNoValue;
  }

  ValueId number_in(PyObject* iterator, Py_ssize_t index) override {
    return value_of(field_of(recorder_, iterator, index).get());
  }

  const std::vector<Ref>* additions_to(PyObject* set) override {
    const Sets::Rebuilding way = recorder_.sets.prepare_exit(set);
    if (way == Sets::Rebuilding::kImpossible) refuse(set);
    return way == Sets::Rebuilding::kByAdding ? &recorder_.sets.additions(set) : nullptr;
  }

  ValueId new_value() override { return graph_.add_value(); }

  [[noreturn]] void refuse(PyObject* object) override {
    throw Unrebuildable{recorder_.birthplace(object), PyType_Check(object) ? "class" : Py_TYPE(object)->tp_name};
  }

  bool is_unfinished(PyObject* container) const override {
    const Origin* origin = recorder_.origins.find(container);
    if (origin == nullptr) return Rebuilder::is_unfinished(container);
    return !effects_are_done_ && origin->access_log && origin->access_log->written &&
           container_type(container) != nullptr;
  }

  void update(const OutsideFrame& outside) {
    const interp::Frame& frame = *outside.frame;
    if (frame.state.status == interp::Status::kFinished && !frame.code->is_generator) return;
    const auto changed = [&](int slot) {
      return outside.unread[slot] != interp::kUnread && frame.slots[slot] != outside.read[slot];
    };
    // A slot may have got the object that it held before from another source, which a replay must find the same.
    for (int slot = 0; slot < frame.state.top; ++slot) {
      const bool may_be_stored = outside.unread[slot] == interp::kStored || slot >= frame.code->stack_start;
      if (may_be_stored && frame.slots[slot] == outside.read[slot] && frame.slots[slot] != nullptr)
        recorder_.plain.locate_at_exit(frame.slots[slot]);
    }
    const auto state = std::bit_cast<uint64_t>(frame.state);
    bool any = state != std::bit_cast<uint64_t>(outside.state);
    for (int slot = 0; slot < frame.code->slot_count && !any; ++slot) any = changed(slot);
    if (!any) return;
    const ValueId id = recorder_.statements.input(outside.source);
    set_slots(frame, id, changed);
    add(actions::set_state, {id}, state);
  }

  // Results that only garbage holds, or a view, end with the graph.
  void release_the_rest() {
    for (const Origin& origin : recorder_.origins.all()) {
      if (origin.place.at_entry() || origin.is_address || known(origin.object) == origin.place.value) continue;
      const graph::Value& value = graph_.value(origin.place.value);
      if (value.is_tensor && value.released_by == graph::kNoStatement) recorder_.statements.release(origin.place.value);
    }
  }

  Recorder& recorder_;
  graph::Graph& graph_;
  Exit& exit_;
  bool effects_are_done_ = false;
};

}  // namespace

void build_exit(Recorder& recorder) { ExitBuilder(recorder).build(); }

}  // namespace legato::record
