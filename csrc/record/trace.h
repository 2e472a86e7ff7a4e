// The recording as it grows, and the origin of each value in it.
//
// Origins go by address. An outside object, a statement's result and a dynamic scalar have one; whatever has none
// was built in this segment or is a constant. A dynamic number, string or range is a *token*: an equal copy at an
// address of its own, which the program then handles as it would the original.
#pragma once

#include <deque>
#include <memory>

#include "base/hash.h"
#include "base/values.h"
#include "guard/reread.h"
#include "interp/machine.h"
#include "record/plain_objects.h"
#include "record/reads.h"
#include "record/recording.h"

namespace legato::record {

using guard::Source;
using ir::ValueId;

// Where replay will find a value: among the guards' registers, or else among the graph's.
struct Place {
  Source source = guard::kNoSource;
  ValueId value = ir::kNoValue;

  bool at_entry() const { return source != guard::kNoSource; }
};

// What the segment has done to an outside object.
struct AccessLog {
  bool expanded = false;  // all its items have been adopted, so the real container can be read freely
  bool written = false;
  bool in_use = false;  // touched after the segment's first write to anything
  bool is_class_dict = false;
  bool is_spent = false;           // an iterator that has run out
  bool is_disturbed = false;       // see `Disturbances`
  bool are_items_watched = false;  // see `Dying`
  uint32_t whole_read = 0;         // of an expanded container: its index in the recording's list
  uint64_t fingerprint = 0;
  Py_ssize_t entry_size = 0;  // of a list that has grown
  Py_ssize_t advanced = 0;    // of an iterator
  Ref entry_items;            // a dict's keys, or a set's or a deque's items, before the first write
  Ref entry_layout;           // and a set's layout
  Ref written_keys;           // a dict from key to the index of the store that may still be overwritten, or None
  std::vector<std::pair<Py_ssize_t, size_t>> written_fields;  // offset and effect
};

struct Origin {
  PyObject* object;
  Place place;
  PyObject* original = nullptr;  // of a token
  PyObject* copy_of = nullptr;   // the tuple or the slice that this one stands for, with tokens in it
  bool pinned = false;           // a token whose value has been guarded or checked
  bool known = false;            // a tensor that holds no data of the user's: it was made from sizes and constants
  bool is_address = false;       // a token for an `id`, which needs no pin to be a key
  bool compared = false;         // its identity has mattered
  std::unique_ptr<AccessLog> access_log;

  // The address of an object that a replay does not make: it is good as a key, and for nothing else.
  bool is_nowhere() const { return is_address && !place.at_entry(); }
};

enum class Adopt : uint8_t {
  kOutside,   // an object that exists already
  kConstant,  // likewise, and none of its parts may turn dynamic
  kFresh,     // the result of a read: a list in it is new
  kSizes,     // likewise, of a tensor's sizes
  kDerived,   // likewise, computed from tokens
};

class Trace {
 public:
  Trace(interp::Machine& machine, History& history, Dynamic dynamic);
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;
  ~Trace();

  // Origins.
  Origin* origin_of(PyObject* object) const { return origins_.get(object); }
  Origin* token(PyObject* object) const {
    Origin* origin = token_count_ > 0 ? origins_.get(object) : nullptr;
    return origin != nullptr && origin->original != nullptr && !origin->pinned ? origin : nullptr;
  }
  PyObject* original(PyObject* object) const;
  // The same, and for a tuple that holds tokens the one that the eager program would have.
  PyObject* real(PyObject* object) const;
  bool has_tokens() const { return token_count_ > 0; }
  // Null for what was built here. Classes, modules and C functions get an origin when they first need one.
  Origin* outside(PyObject* object);
  // Guarded by identity, whatever path leads to it.
  bool is_fixed(PyObject* object) const;
  bool is_built_class(PyObject* object) const { return built_classes_.get(object); }
  void add_built_class(PyObject* type);
  // An instance of a subclass of int that was built here from a token, as Paddle's `Tensor.size` is. Only arithmetic
  // sees through it. Whatever else reads its value must `pin` it.
  void add_wrapper(PyObject* instance, PyObject* token);
  PyObject* wrapped_token(PyObject* instance) const { return token_count_ > 0 ? wrappers_.get(instance) : nullptr; }
  // `number`, which must be unshared, is the address of an object that a replay does not make.
  void add_address(PyObject* number);
  // Addresses as keys are told apart by the guards on their objects. That is not enough if a plain number may be one.
  void pin_addresses_if_needed();
  // Code tends to take another path for a size of 0 or 1. So where a check depends on dynamic values, inputs with such
  // an axis get a variant of their own, which is cheaper than the split that the check's failure would cause.
  void guard_unit_axes();
  Origin& track(PyObject* object, Place place);
  // Keeps it alive until the recording ends, with one reference however often it is asked.
  void hold(PyObject* object);
  bool holds(const PyObject* object) const { return is_held_.get(object); }
  // Likewise, and the recording ends where the program lets go of it.
  void hold_finalizable(PyObject* object);
  std::span<PyObject* const> finalizables() const { return finalizables_; }
  std::deque<Origin>& all_origins() { return storage_; }

  // From now until the first write to anything, each guard is run as it is made, and must pass.
  void verify_guards();
  void stop_verifying() { verified_.reset(); }

  // Sources and guards.
  Source load(guard::Step step);
  Source constant_source(PyObject* object);
  Source apply(PyObject* callee, Args args, PyObject* keywords = nullptr, bool is_exact = false);
  void test(Source source, guard::Test test, PyObject* expected = nullptr, uint64_t number = 0);
  void test_word(Source source, PyObject* object, Py_ssize_t offset, PyObject* keep = nullptr);
  void test_distinct(std::vector<Source> sources, size_t leading);
  bool is_at_entry(PyObject* object);
  // Plain data becomes a constant, unless it holds a NaN or `is_exact` asks for the very object.
  Source source_of(PyObject* object, bool is_exact = false);
  Place item_of(Place place, PyObject* sequence, size_t index);

  // Guards or checks `value`, which replay will find at `place`, and gives what the program should go on with: the
  // value itself, a token, or a copy that holds tokens. A null value is guarded as absent.
  Ref adopt(Source source, PyObject* value, Adopt how = Adopt::kOutside);
  Ref adopt_result(ValueId id, PyObject* value, uint64_t key, Adopt how, bool known);
  // The same for `load()`, which is not called again for a source that nobody else can change.
  template <class Load>
  Ref adopt_once(Source source, Load load, Adopt how = Adopt::kOutside) {
    const bool is_settled = adopted_[source].done && !guard::reads_heap(recording.steps, source);
    return is_settled ? adopted_again(source) : adopt(source, load().get(), how);
  }

  // A token for a result that has no equal copy, such as a bool. The segment must end before the program looks at it.
  Ref adopt_unseen(ValueId id, PyObject* value);

  // Makes the tokens in a value constants. The first goes through tuples, lists and slices that were built here.
  void pin(PyObject* value);
  void pin(Origin& token);
  // Plain data with no token in it. If `frozen`, with no list or set either.
  bool is_constant(PyObject* value, bool frozen, int depth = 0) const;
  // With every list and set in it anew, but for outside ones: what a read gives belongs to the program.
  Ref fresh_copy(PyObject* value) const;
  // `result`, which was callee(args), as a function of the tokens in `args`.
  Ref derive(PyObject* callee, Args args, PyObject* keywords, PyObject* result, Adopt how = Adopt::kDerived);

  // Statements.
  ValueId constant(PyObject* object);
  ValueId input(Source source);
  ValueId value_of(Origin& origin);
  // For a tensor, a token, plain data, or a list, a tuple or a slice of those.
  ValueId operand(PyObject* object);
  // Adds a call, with a result unless it must return None.
  ValueId emit_call(ir::Kind kind, PyObject* callee, Args args, PyObject* keywords, bool has_result = true);
  void check(ValueId id, PyObject* expected, bool may_turn_dynamic);
  // Guards or checks whether the objects at two places are one.
  void require_same(Place left, Place right, bool same);
  void release(ValueId id);
  // Ends the lives of results that cannot tell of their own death, if nothing else holds them.
  void sweep(bool all);
  size_t size() const { return recording.steps.size() + recording.graph.body.statements.size(); }

  // The frame that an op's warnings name, or null: the innermost that is not hidden, after passing over
  // `frames_skipped` of those.
  interp::Frame* blamed_frame() const;

  Recording recording;
  Reads reads;
  PlainObjects plain{*this};
  size_t frames_skipped = 0;
  // The types of tensors that a catch-up is adopting, the next one last.
  std::vector<ir::TensorType> journal_tensors;

 private:
  struct Adopted {
    bool done = false;
    PyObject* value = nullptr;  // held
  };

  Ref adopted_again(Source source) const;
  Ref adopt_at(Place place, PyObject* value, uint64_t key, Adopt how, int depth);
  Ref adopt_scalar(Place place, PyObject* value, uint64_t key, Adopt how);
  Ref adopt_sequence(Place place, PyObject* value, uint64_t key, Adopt how, int depth);
  Ref adopt_object(Place place, PyObject* value);
  void note_holders(Source source);
  void note_sizes(Source source, PyObject* tensor);
  Ref adopt_tensor(ValueId id, PyObject* value);
  bool is_steady(PyObject* value, uint64_t key, Adopt how, int depth);
  bool turns_dynamic(PyObject* scalar, uint64_t key, Adopt how);
  Ref make_token(Place place, Ref copy, PyObject* value);
  void require_equal(Place place, PyObject* value, bool may_turn_dynamic);
  void require_constant(Place place, PyObject* value, Adopt how, bool may_turn_dynamic);
  void require_type(Place place, PyObject* value);
  void require_identity(Source source, PyObject* value);
  Ref frozen_copy(PyObject* value) const;
  Source add_step(guard::Step step);
  template <class Same>
  Source find_or_add(guard::Step& step, uint64_t hash, Same same);
  ValueId emit(ir::Statement statement, bool has_result);
  Location location();
  void verify();
  static PyObject* on_death(PyObject* capsule, PyObject* weak);

  interp::Machine& machine_;
  History& history_;
  Dynamic dynamic_;
  std::deque<Origin> storage_;
  AddressMap<Origin*> origins_;
  AddressMap<Origin*> by_weak_reference_;
  AddressMap<bool> is_held_;
  AddressMap<bool> built_classes_;
  AddressMap<PyObject*> wrappers_;
  AddressMap<Origin*> copies_;      // by `Origin::copy_of`
  AddressMap<uint32_t> constants_;  // one more than the index
  std::vector<Ref> held_;
  std::vector<PyObject*> finalizables_;               // held objects whose death may run Python
  std::vector<std::pair<Ref, Origin*>> unwatchable_;  // results that have no weak references
  std::vector<Ref> weak_references_;
  Ref death_callback_;
  size_t token_count_ = 0;
  uint64_t parts_seen_ = 0;  // of the value that is being adopted
  bool adopting_known_ = false;
  bool has_possible_address_ = false;
  bool has_dynamic_check_ = false;
  std::vector<std::pair<Source, Ref>> resized_;  // outside tensors whose sizes have changed, with their unit axes

  SmallVector<PyObject*, 8> roots_;
  std::unique_ptr<guard::Loaded> verified_;

  // For each step.
  AddressMap<uint32_t> loads_;  // by hash: one more than the source
  std::vector<Adopted> adopted_;
  std::vector<ValueId> inputs_;
};

// For `Recording::examples`.
Ref example_of(PyObject* input);
}  // namespace legato::record
