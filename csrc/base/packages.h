// Tells the files of installed packages from a program's own.
#pragma once

#include "base/object.h"

namespace legato {

// Where a file's path goes on after the folder that packages are installed in. 0 if it lies in no such folder.
Py_ssize_t start_of_package(PyObject* path);

inline bool is_installed(PyObject* path) { return start_of_package(path) > 0; }

}  // namespace legato
