// Preloaded by test_faults.py, so that a chosen allocation in C++ fails.
#include <cstdlib>
#include <new>

extern "C" {
long allocations_until_failure = 0;  // zero for never
}

void* operator new(std::size_t bytes) {
  const bool fails = allocations_until_failure > 0 && --allocations_until_failure == 0;
  void* memory = fails ? nullptr : std::malloc(bytes + 1);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*bytes*/) noexcept { std::free(memory); }
