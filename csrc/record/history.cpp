// Which values have been seen to change.
#include <bit>

#include "base/hash.h"
#include "record/recording.h"

namespace legato::record {
namespace {

constexpr uint64_t kVaries = 0;  // in a history, in place of a value's hash

}  // namespace

bool History::varies(uint64_t key, PyObject* scalar) {
  const uint64_t hash = PyFloat_CheckExact(scalar)  ? std::bit_cast<uint64_t>(PyFloat_AS_DOUBLE(scalar))
                        : PyLong_CheckExact(scalar) ? PyLong_AsUnsignedLongLongMask(scalar)
                                                    : PyObject_Hash(scalar);
  key = mix(key, Py_TYPE(scalar));
  if (const auto known = values.find(key); known != values.end() && known->second == kVaries) return true;
  const bool turns = varies(key, hash);
  turned += turns ? 1 : 0;
  return turns;
}

bool History::varies(uint64_t key, uint64_t word) {
  const uint64_t seen = mix(1, word) | 1U;
  uint64_t& last = values.try_emplace(key, seen).first->second;
  if (last != seen) last = kVaries;
  return last == kVaries;
}

}  // namespace legato::record
