// The memory of the arrays in one run of a compiled loop.
//
// An array that the loop makes is only memory until Python needs to see it. Nothing counts references: whenever the
// loop needs a buffer, it names those that it still uses, and any other is free.
#pragma once

#include <array>
#include <memory>

#include "base/limits.h"
#include "loops/value.h"

namespace legato::loops {

struct Buffer : NonCopyable {
  ~Buffer() { clear(); }

  void clear();
  // The array, which is made when it is first asked for.
  PyObject* object();

  // The code reads these two.
  char* low = nullptr;
  char* high = nullptr;  // past the last byte

  Ref array;
  size_t capacity = 0;  // of the memory, while no array owns it
  uint64_t mark = 0;
  Element element;
  int rank = 0;
  std::array<Py_ssize_t, kMostAxes> sizes{};
};

class Buffers {
 public:
  // For an array or a sequence that the loop may use until its end.
  Buffer& hold_for_good(PyObject* array, const adapter::Strided& view);
  // Frees all the others that `hold` or `allocate` has given.
  void keep_only(std::span<const Word> buffers);
  Buffer& hold(PyObject* array, const adapter::Strided& view);
  Buffer& allocate(Element element, std::span<const Word> sizes);

 private:
  Buffer& claim(size_t capacity);

  std::vector<std::unique_ptr<Buffer>> lasting_;
  std::vector<std::unique_ptr<Buffer>> pool_;
  uint64_t mark_ = 1;
};

// For the values of one assignment, on their way to an array that they may overlap. It is in use only while the GIL is
// held and no Python runs, so one serves the process.
inline constexpr auto kScratchElements = static_cast<Word>(Limits{}.loop_elements);
char* scratch();

}  // namespace legato::loops
