// No token may stay behind when a recording ends: it is not the object that the eager program would hold. A token of
// `np.True_` is not even true, since NumPy tells by the address.
#include "base/helpers.h"
#include "compat/sets.h"
#include "record/recorder.h"

namespace legato::record {
namespace {

class Restorer {
 public:
  explicit Restorer(const Origins& origins) : origins_(origins) {}

  // What the segment has built is searched through. An outside object can hold a token only if it was written.
  void add(PyObject* object) {
    if (object == nullptr || is_atom(object) || seen_.get(object) || origins_.is_fixed(object) ||
        PyFrame_Check(object) || PyContext_CheckExact(object)) {
      return;
    }
    const Origin* origin = origins_.find(object);
    const bool is_outside = origin != nullptr ? !PyTuple_Check(object) : origins_.holds(object);
    if (is_outside && !origins_.is_built_class(object)) return;
    seen_.set(object, true);
    if (PyFunction_Check(object)) seen_.set(reinterpret_cast<PyFunctionObject*>(object)->func_builtins, true);
    objects_.push_back(Ref::borrow(object));
  }

  void add_parts_of(PyObject* object) {
    std::vector<Ref> parts;
    const auto note = [](PyObject* part, void* all) {
      static_cast<std::vector<Ref>*>(all)->push_back(Ref::borrow(part));
      return 0;
    };
    if (traverseproc traverse = Py_TYPE(object)->tp_traverse) traverse(object, note, &parts);
    for (const Ref& part : parts) add(part.get());
  }

  void run() {
    // NOLINTNEXTLINE(modernize-loop-convert): it grows meanwhile
    for (size_t i = 0; i < objects_.size(); ++i) {
      PyObject* object = objects_[i].get();
      mend(object);
      add_parts_of(object);
    }
  }

  void mend(PyObject* object) const {
    const PyTypeObject& type = *Py_TYPE(object);
    if (type.tp_dictoffset != 0 && !PyType_Check(object) && !PyFunction_Check(object))
      mend(checked(PyObject_GenericGetDict(object, nullptr)).get());
    if (PyType_Check(object)) return mend_class(object);
    if (type.tp_traverse == nullptr) return;
    // Cells, slots, tuples and frames hold their parts in their own memory.
    const bool has_items = PyTuple_Check(object) || interp::is_generator(object) || &type == &interp::frame_type;
    const Py_ssize_t size = type.tp_basicsize + (has_items ? Py_SIZE(object) * type.tp_itemsize : 0);
    // A set that has outgrown its own memory leaves pointers behind that it does not own.
    const Py_ssize_t start = PyAnySet_Check(object) ? sizeof(PySetObject) : sizeof(PyObject);
    for (Py_ssize_t at = start; at < size; at += sizeof(PyObject*)) mend_place(field_at(object, at));
    if (PyList_Check(object)) {
      for (PyObject*& item : std::span(PySequence_Fast_ITEMS(object), Py_SIZE(object))) mend_place(item);
    } else if (PyDict_Check(object)) {
      mend_dict(object);
    } else if (PyAnySet_Check(object)) {
      compat::replace_items(object, [&](PyObject* item) { return origins_.real(item); });
    } else if (PyTypeObject* deque = as_type(LEGATO_HELPER("deque")); container_type(object) == deque) {
      const Ref items = contents_of(object);
      for (Py_ssize_t i = 0; PyObject* item : items_of(items.get())) {
        if (is_token(item)) checked_status(deque->tp_as_sequence->sq_ass_item(object, i, origins_.real(item)));
        ++i;
      }
    }
  }

 private:
  bool is_token(PyObject* object) const { return object != nullptr && origins_.real(object) != object; }

  void mend_place(PyObject*& place) const {
    if (is_token(place)) Py_SETREF(place, Py_NewRef(origins_.real(place)));
  }

  void mend_dict(PyObject* dict) const {
    bool has_token_key = false;
    PyObject* key = nullptr;
    PyObject* value = nullptr;
    for (Py_ssize_t place = 0; PyDict_Next(dict, &place, &key, &value) != 0;) {
      if (is_token(value)) checked_status(PyDict_SetItem(dict, key, origins_.real(value)));
      has_token_key = has_token_key || is_token(key);
    }
    if (!has_token_key) return;
    // A store keeps the key that is there, so all the items are stored anew.
    const Ref keys = contents_of(dict);
    std::vector<Ref> held;
    std::vector<PyObject*> operands{dict};
    for (PyObject* one : items_of(keys.get())) {
      operands.push_back(origins_.real(one));
      operands.push_back(held.emplace_back(call(LEGATO_HELPER("dict_get"), {dict, one})).get());
    }
    call(_PyType_Lookup(PyODict_Check(dict) ? &PyODict_Type : &PyDict_Type, LEGATO_NAME("clear")), {dict});
    actions::fill(operands, 0);
  }

  void mend_class(PyObject* type) const {
    if (is_immutable(as_type(type))) return;
    mend(as_type(type)->tp_dict);
    PyType_Modified(as_type(type));
  }

  const Origins& origins_;
  AddressMap<bool> seen_;
  std::vector<Ref> objects_;
};

}  // namespace

void restore_originals(Recorder& recorder, Args outcomes) {
  if (!recorder.origins.has_tokens()) return;
  Restorer restorer(recorder.origins);
  for (PyObject* outcome : outcomes) restorer.add(outcome);
  restorer.add(recorder.machine().result.get());
  for (const interp::Activation& activation : recorder.machine().stack()) restorer.add(as_object(activation.frame));
  for (const OutsideFrame& outside : recorder.frames.outside()) {
    restorer.mend(as_object(outside.frame));
    for (PyObject* value : std::span(outside.frame->slots, outside.frame->state.top)) restorer.add(value);
  }
  AddressMap<bool> mended;
  const auto mend_once = [&](PyObject* object) {
    if (!mended.get(object)) restorer.mend(object);
    mended.set(object, true);
  };
  for (const Effect& effect : recorder.heap.effects) {
    for (const Ref& operand : effect.operands) restorer.add(operand.get());
    if (effect.run != actions::call && !effect.operands.empty()) mend_once(effect.operands[0].get());
  }
  for (const Origin& origin : recorder.origins.all()) {
    if (origin.access_log && (origin.access_log->written || origin.access_log->expanded)) mend_once(origin.object);
  }
  restorer.run();
}

}  // namespace legato::record
