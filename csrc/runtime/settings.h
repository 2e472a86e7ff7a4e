// The process's switches, and the calls from the core back to Legato's Python. None is made on a cache hit.
#pragma once

#include <string>

#include "base/object.h"

namespace legato::runtime {

struct Settings {
  bool record_all = false;
  bool verify = false;
  PyObject* capture_error = nullptr;
  PyObject* load_adapters = nullptr;  // for the frameworks that have been imported since it last ran
  PyObject* topics = nullptr;         // a set: what to log
  PyObject* log = nullptr;            // log(topic, text)
};

inline Settings settings;

// For tests: makes a replay fail at a chosen statement.
struct Fault {
  bool strikes() { return --countdown == 0; }

  // How many statements will be replayed up to the one that fails. Zero when none will.
  uint64_t countdown = 0;
  // What that statement raises in place of running, if it is an op. With null, it runs and then fails its check.
  PyObject* exception = nullptr;
};

inline Fault fault;

// `text` is only called if the topic is wanted.
template <class Text>
void log(const char* topic, Text text) {
  if (PySet_GET_SIZE(settings.topics) == 0) return;
  const Ref name = checked(PyUnicode_FromString(topic));
  if (checked_status(PySet_Contains(settings.topics, name.get())) == 0) return;
  const std::string message = text();
  call(settings.log,
       {name.get(),
        checked(PyUnicode_DecodeUTF8(message.data(), static_cast<Py_ssize_t>(message.size()), "replace")).get()});
}

}  // namespace legato::runtime
