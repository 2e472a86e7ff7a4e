// Python's objects as words, and back.
#pragma once

#include <functional>
#include <limits>
#include <optional>

#include "loops/buffers.h"

namespace legato::loops {

// What a compiled loop expects of an object that it is given: a number, an array, a sequence, None or a short tuple.
struct Pattern : Form {
  static constexpr Word kAny = std::numeric_limits<Word>::min();

  // If they differ in nothing but words, it also accepts what the other does from now on. Otherwise this gives false.
  bool loosen_for(const Pattern& other);
  size_t word_count() const;

  std::vector<Word> words;  // what each leaf must be
  std::vector<Pattern> parts;
};

// With `fixes_small_sizes`, the pattern of a small array accepts no other sizes, so that its loops can be unrolled.
std::optional<Pattern> pattern_of(PyObject* object, bool fixes_small_sizes);

// Writes the object's leaves and moves `words` past them. False if it does not fit.
bool unbox(PyObject* object, const Pattern& pattern, Word*& words, Buffers& buffers, bool lasts);

// Makes the object that a value stands for.
struct Boxer {
  // Null for `kNull`. It reads each leaf once, in the order of `for_each_built`.
  Ref box(const Value& value);

  std::function<Word(Reg)> read;
  Args loaded;                  // by the guards
  PyObject* const* unread;      // the slots of the loop's own frame
  bool keeps_identity = false;  // the same value gives the same view, and its leaves are then not read again
  std::vector<std::pair<const Value*, Ref>> views;
};

Ref box_number(const Form& form, const Word* words);
PyTypeObject* type_of_number(const Form& form);

}  // namespace legato::loops
