#include "base/packages.h"

#include <algorithm>

namespace legato {

Py_ssize_t start_of_package(PyObject* path) {
  const auto end_of = [&](PyObject* folder) {
    const Py_ssize_t start = PyUnicode_Find(path, folder, 0, PY_SSIZE_T_MAX, -1);
    return start < 0 ? 0 : start + PyUnicode_GET_LENGTH(folder);
  };
  return std::max(end_of(LEGATO_NAME("site-packages/")), end_of(LEGATO_NAME("dist-packages/")));
}

}  // namespace legato
