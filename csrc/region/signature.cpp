#include "region/signature.h"

#include <bit>

#include "base/hash.h"
#include "base/values.h"

namespace legato::region {
namespace {

bool describe(PyObject* object, bool by_value, Signature& signature, int depth) {
  constexpr int kMostDepth = 4;
  constexpr size_t kMostParts = 4096;
  constexpr int64_t kExactInDouble = int64_t{1} << 53;
  signature.kinds.push_back(word_of(PyBool_Check(object) ? object : as_object(Py_TYPE(object))));
  if (PyFloat_CheckExact(object)) {
    signature.sizes.push_back(by_value ? std::bit_cast<int64_t>(PyFloat_AS_DOUBLE(object)) : 0);
    return true;
  }
  if (PyLong_CheckExact(object)) {
    int overflow = 0;
    const int64_t value = PyLong_AsLongLongAndOverflow(object, &overflow);
    signature.sizes.push_back(by_value ? value : 0);
    return overflow == 0 && (by_value || (value < kExactInDouble && value > -kExactInDouble));
  }
  if (!has_parts(object)) return PyBool_Check(object) || object == Py_None || object == Py_Ellipsis;
  if (depth == kMostDepth || parts_of(object).size() > kMostParts >> (3 * depth)) return false;
  signature.kinds.push_back(std::ssize(parts_of(object)));
  return std::ranges::all_of(parts_of(object),
                             [&](PyObject* part) { return describe(part, true, signature, depth + 1); });
}

}  // namespace

bool Signature::add_data(PyObject* object, bool by_value) {
  const size_t kinds_before = kinds.size();
  const size_t sizes_before = sizes.size();
  if (describe(object, by_value, *this, 0)) return true;
  kinds.resize(kinds_before);
  sizes.resize(sizes_before);
  return false;
}

std::vector<int64_t> Signature::words() const {
  std::vector<int64_t> all(kinds.size() + sizes.size());
  std::ranges::copy(sizes, std::ranges::copy(kinds, all.begin()).out);
  return all;
}

uint64_t Signature::hash() const {
  uint64_t result = 0;
  for (const int64_t word : kinds) result = mix(result, word);
  for (const int64_t word : sizes) result = mix(result, word);
  return result;
}

}  // namespace legato::region
