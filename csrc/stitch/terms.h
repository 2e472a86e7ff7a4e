// The values that a stitched segment deals in, and the guards that it gathers from its parts.
#pragma once

#include <deque>
#include <string>
#include <unordered_map>

#include "base/hash.h"
#include "graph/graph.h"
#include "guard/step.h"

namespace legato::stitch {

// A node's index. It takes the place of a value in statements and actions until the graph is assembled.
using Term = graph::ValueId;

// The parts stay separate segments, which is only slower.
struct Refusal {
  std::string reason;
};

// A guard of the part in question cannot pass here.
struct Unfit {};

struct Node {
  enum class Kind : uint8_t {
    kConstant,
    kSource,      // known at the entry
    kRegister,    // a statement defines it
    kComputed,    // `statement`, which a part had as a guard; it gets a register wherever it is needed
    kAttributes,  // the `__dict__` of the register `statement.operands[0]`
  };

  bool is_static() const { return kind == Kind::kConstant || kind == Kind::kSource; }

  Kind kind;
  Ref object;  // a static one's value, in the call at hand
  guard::Source source = guard::kNoSource;
  graph::Value value;
  graph::Statement statement;
  bool is_merged = false;     // it is one of several values, by the path taken
  std::vector<Term> sources;  // the outside tensors among those
  bool is_data = false;       // a number or a bool that depends on the path, or on a tensor's data
  Ref symbol;                 // what a model holds for it
  Ref copy;                   // what a model's iterators walk over, for an outside container
};

// Each guard runs as it is added, on the frames of a real call. An outside object has one term, however it is reached.
class Terms {
 public:
  explicit Terms(Args roots) : loaded_(roots) {}

  Node& operator[](Term term) { return nodes_[graph::index_of(term)]; }
  // Terms are numbered in the order of their making.
  Term next() const { return Term{static_cast<uint32_t>(nodes_.size())}; }

  Term constant(PyObject* object);
  Term add_register(graph::Value value);
  // The same term for the same statement.
  Term computed(graph::Statement statement, Node::Kind kind = Node::Kind::kComputed);
  Term call(graph::Kind kind, PyObject* callee, std::vector<Term> operands);

  // Adds a step unless it is there already, and gives what it loads, or `kNoValue` for nothing, which is then
  // guarded too. Throws Unfit.
  Term guard(guard::Step step);
  guard::Source source_of(Term term);
  // Guards a static term's value, or its type.
  void pin(Term term);
  PyTypeObject* type_of(Term term);

  // Null for `kNoValue`.
  PyObject* symbol(Term term);
  // A list, a tuple or a dict of symbols, whose length or keys are guarded.
  PyObject* copy_of(Term container);
  // The reverse of both. `kNoValue` for an object that was built in a model.
  Term term_of(PyObject* object);

  // Different terms are different objects in the call at hand. `finish` guards that the noted ones stay different.
  void note_write(Term target);
  void note_read_after_write(Term container);
  guard::Steps finish();

  const guard::Steps& steps() const { return steps_; }

 private:
  Term add(Node node);
  guard::Source run(guard::Step step);
  void test(guard::Step step);
  bool is_plain(PyObject* object, int depth = 0) const;
  Ref new_symbol(Term term);

  std::deque<Node> nodes_;
  guard::Steps steps_;
  guard::Loaded loaded_;
  std::unordered_multimap<uint64_t, std::pair<guard::Source, Term>> loads_;
  std::unordered_multimap<uint64_t, guard::Source> tests_;
  std::unordered_multimap<uint64_t, Term> interned_;
  AddressMap<uint32_t> by_address_;  // one more than the term
  std::vector<Term> written_;
  std::vector<Term> read_;
};

}  // namespace legato::stitch
