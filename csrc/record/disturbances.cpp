#include "record/disturbances.h"

#include <algorithm>

#include "base/helpers.h"

namespace legato::record {
namespace {

// So that a look at a long container costs no more than one at a short one.
constexpr Py_ssize_t kMostItemsCompared = 64;

// Never zero.
uint64_t fingerprint_of(PyObject* container, const AccessLog& access_log) {
  const Py_ssize_t size = PyList_Check(container)     ? PyList_GET_SIZE(container)
                          : PyDict_Check(container)   ? PyDict_GET_SIZE(container)
                          : PyAnySet_Check(container) ? PySet_GET_SIZE(container)
                                                      : Py_SIZE(container);
  uint64_t hash = mix(1, size);
  const Py_ssize_t count = access_log.expanded ? std::min(size, kMostItemsCompared) : 0;
  if (PyList_Check(container)) {
    for (PyObject* item : items_of(container).last(count)) hash = mix(hash, item);
  } else if (PyDict_Check(container)) {
    PyObject* value = nullptr;
    for (Py_ssize_t i = 0, place = 0; i < count && PyDict_Next(container, &place, nullptr, &value) != 0; ++i)
      hash = mix(hash, value);
  }
  return hash | 1U;
}

void look_at(PyObject* container, AccessLog& access_log) {
  if (access_log.fingerprint != 0 && access_log.fingerprint != fingerprint_of(container, access_log))
    access_log.is_disturbed = true;
}

}  // namespace

void Disturbances::will_change(PyObject* container, AccessLog& access_log) {
  look_at(container, access_log);
  access_log.fingerprint = 0;
  changing_.emplace_back(container, &access_log);
}

void Disturbances::settle() {
  for (const auto& [container, access_log] : changing_)
    access_log->fingerprint = fingerprint_of(container, *access_log);
  changing_.clear();
}

void Disturbances::rely_on(PyObject* container, AccessLog& access_log) {
  look_at(container, access_log);
  has_mattered_ = has_mattered_ || access_log.is_disturbed;
}

}  // namespace legato::record
