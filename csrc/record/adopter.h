// Adoption: the guards and checks that let a recording rely on a value that it did not make.
#pragma once

#include "guard/reread.h"
#include "record/reads.h"
#include "record/statements.h"

namespace legato::record {

enum class Adopt : uint8_t {
  kOutside,   // an object that exists already
  kConstant,  // likewise, and none of its parts may turn dynamic
  kChanging,  // likewise, and it is a number that is dynamic at once
  kFresh,     // the result of a read: a list in it is new
  kSizes,     // likewise, of a tensor's sizes
  kDerived,   // likewise, computed from tokens
};

class Adopter {
 public:
  Adopter(interp::Machine& machine, History& history, Dynamic dynamic, Recording& recording, Origins& origins,
          Guards& guards, PlainObjects& plain, Sources& sources, Statements& statements, Reads& reads)
      : machine_(machine),
        history_(history),
        dynamic_(dynamic),
        recording_(recording),
        origins_(origins),
        guards_(guards),
        plain_(plain),
        sources_(sources),
        statements_(statements),
        reads_(reads) {}

  // Guards `value`, which replay will find at `source`, and gives what the program should go on with: the value
  // itself, a token, or a copy that holds tokens. A null value is guarded as absent.
  Ref adopt(Source source, PyObject* value, Adopt how = Adopt::kOutside);
  // Adopts `load()`, which is not called again for a source that nobody else can change.
  template <class Load>
  Ref adopt_once(Source source, Load load, Adopt how = Adopt::kOutside) {
    const bool is_settled = sources_.is_adopted(source) && !guard::reads_heap(recording_.steps, source);
    return is_settled ? adopted_again(source) : adopt(source, load().get(), how);
  }
  // Adopts callee(args), which a guard will call. Its result must depend on nothing that the segment changes.
  Ref adopt_call(PyObject* callee, Args args, Adopt how = Adopt::kOutside) {
    return adopt_once(sources_.apply(callee, args), [&] { return checked(invoke(callee, args, nullptr)); }, how);
  }
  // Adopts a statement's result, with checks in place of guards.
  Ref adopt_result(ValueId id, PyObject* value, uint64_t key, Adopt how, bool known);
  // A token for a result that has no equal copy, such as a bool. The segment must end before the program looks at it.
  Ref adopt_unseen(ValueId id, PyObject* value);
  // Adopts `result`, which was callee(args), as a function of the tokens in `args`.
  Ref derive(PyObject* callee, Args args, PyObject* keywords, PyObject* result, Adopt how = Adopt::kDerived);

  // Makes the tokens in a value constants. The first goes through tuples, lists and slices that were built here.
  void pin(PyObject* value);
  void pin(Origin& token);

  // Adds the guards that need the whole segment to be known.
  void finish();

  // The types of tensors that a catch-up is adopting, the next one last.
  std::vector<graph::TensorType> journal_tensors;

 private:
  Ref adopted_again(Source source) const { return origins_.fresh_copy(sources_.adopted(source)); }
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
  void require_constant(Place place, PyObject* value, Adopt how, bool may_turn_dynamic);
  void require_type(Place place, PyObject* value);
  void require_identity(Source source, PyObject* value);

  interp::Machine& machine_;
  History& history_;
  Dynamic dynamic_;
  Recording& recording_;
  Origins& origins_;
  Guards& guards_;
  PlainObjects& plain_;
  Sources& sources_;
  Statements& statements_;
  Reads& reads_;
  AddressMap<Origin*> copies_;  // by `Origin::copy_of`
  uint64_t parts_seen_ = 0;     // of the value that is being adopted
  bool adopting_known_ = false;
  bool has_possible_address_ = false;            // some plain number is large enough to be an object's address
  std::vector<std::pair<Source, Ref>> resized_;  // outside tensors whose sizes have changed, with their unit axes
};

}  // namespace legato::record
