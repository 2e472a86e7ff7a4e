// Reads the descriptions that the frameworks' tables give to the core.
#pragma once

#include "base/object.h"

namespace legato {

inline Py_ssize_t integer_attribute(PyObject* object, const char* name) {
  return checked_status(PyLong_AsSsize_t(attribute(object, name).get()));
}

}  // namespace legato
