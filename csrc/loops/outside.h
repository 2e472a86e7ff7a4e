// What a loop reads from outside: variables, globals, cells, attributes and the items of tuples and dicts.
//
// No compiled loop writes any of these. So each is read once, by the guards at its entry.
#pragma once

#include <map>

#include "interp/frame.h"
#include "loops/emitter.h"

namespace legato::loops {

class Outside {
 public:
  Outside(Emitter& emitter, interp::Frame& frame);

  // Any value but an unread slot is given back.
  const Value* resolve(const Value* value);
  // That of the loop itself, which is the only one that it may change.
  const Value* iterator_in(int32_t slot);
  const Value* global(const Value& function, PyObject* name);
  // Null where the object keeps none.
  const Value* field(const Value& object, Py_ssize_t offset);
  // Each throws if the read is not a plain one.
  const Value* attribute(const Value& object, PyObject* name);
  const Value* dict_item(const Value& dict, PyObject* key);

 private:
  using Source = guard::Source;

  Source load(guard::Load load, Source from, Py_ssize_t word, PyObject* key = nullptr,
              Source operand = guard::kNoSource);
  void test(Source source, guard::Test test, PyObject* expected = nullptr, uint64_t number = 0);
  void test_type(Source source);
  Source apply(PyObject* function, Source operand);
  Source field(Source source, Py_ssize_t offset) { return load(guard::Load::kField, source, offset); }
  PyObject* example(Source source) const { return examples_[source].get(); }

  const Value* adopt(Source source);
  const Value* take_apart(Source source);
  const Value* input(Source source, const Pattern& pattern);
  const Value* adopt_sequence(Source source);
  const Value* adopt_tuple(Source source);
  const Value* adopt_method(Source source);
  const Value* adopt_iterator(Source source, Py_ssize_t references);
  Reg adopt_int(Source source, bool fixes_unit = false);

  Emitter& emitter_;
  guard::Steps& steps_;
  std::vector<Ref> examples_;
  std::map<std::tuple<guard::Load, Source, Py_ssize_t, PyObject*, Source>, Source> loads_;
  std::map<Source, const Value*> adopted_;
};

// Whether a Python function is translated along with the loop that calls it.
bool is_inlined(PyObject* function);

}  // namespace legato::loops
