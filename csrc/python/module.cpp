#include <nanobind/nanobind.h>

NB_MODULE(_core, module) { module.doc() = "Legato's core."; }
