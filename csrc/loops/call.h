// A call in a loop's code, with its arguments as values.
#pragma once

#include <optional>

#include "loops/emitter.h"

namespace legato::loops {

struct Call {
  Values positional() const { return Values(args).first(args.size() - (keywords != nullptr ? Py_SIZE(keywords) : 0)); }

  // The argument for each of these parameters: null if it is missing or None. Empty if there is any other argument.
  std::optional<std::vector<const Value*>> bind(std::initializer_list<const char*> parameters) const {
    const size_t given = positional().size();
    if (given > parameters.size()) return std::nullopt;
    std::vector<const Value*> bound(args.begin(), args.begin() + static_cast<ptrdiff_t>(given));
    bound.resize(parameters.size());
    for (size_t i = given; i < args.size(); ++i) {
      size_t place = given;
      PyObject* const keyword = items_of(keywords)[i - given];
      while (place < bound.size() && PyUnicode_CompareWithASCIIString(keyword, parameters.begin()[place]) != 0) ++place;
      if (place == bound.size()) return std::nullopt;
      bound[place] = args[i];
    }
    for (const Value*& value : bound) value = value != nullptr && !value->is(Py_None) ? value : nullptr;
    return bound;
  }

  const Value* callee;
  std::vector<const Value*> args;  // the last ones are those of `keywords`
  PyObject* keywords = nullptr;
};

}  // namespace legato::loops
