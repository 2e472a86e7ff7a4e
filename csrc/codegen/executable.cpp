#include "codegen/executable.h"

#include <sys/mman.h>

#include <cstring>
#include <span>

#include "codegen/register_machine.h"
#include "codegen/translation.h"
#include "tensor/unsupported.h"

namespace legato::codegen {
namespace {

// The memory is never writable and executable at once. Null if the system refuses.
std::shared_ptr<void> install(std::span<const uint8_t> bytes) {
  const size_t size = bytes.size();
  void* const memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) return nullptr;
  const std::shared_ptr<void> code(memory, [size](void* address) { munmap(address, size); });
  std::memcpy(memory, bytes.data(), size);
  __builtin___clear_cache(static_cast<char*>(memory), static_cast<char*>(memory) + size);
  return mprotect(memory, size, PROT_READ | PROT_EXEC) == 0 ? code : nullptr;
}

}  // namespace

bool can_run_machine_code() {
#if defined(__x86_64__)
  const bool is_known = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2");
#elif defined(__aarch64__)
  const bool is_known = true;
#else
  const bool is_known = false;
#endif
  static const bool can = is_known && install({{0}});
  return can;
}

Executable::Executable(Program program, bool as_machine_code) : program_(std::move(program)) {
  if (as_machine_code) {
#ifdef __aarch64__
    MachineCode made = translate_to_arm(program_);
#else
    MachineCode made = translate_to_x86(program_);
#endif
    code_ = install(made.bytes);
    tensor::require(code_ != nullptr, "the system gives no more memory for code");
    slots_ = std::move(made.slots);
    homes_ = std::move(made.homes);
    return;
  }
  slots_ = program_.slots;
  for (const Register& reg : program_.registers) {
    homes_.push_back(static_cast<int32_t>(slots_.size()));
    slots_.push_back(reg.bits);
  }
}

int32_t Executable::run(Word* slots) const {
  if (code_) return reinterpret_cast<int32_t (*)(Word*)>(code_.get())(slots);
  return interpret(program_, slots, slots + program_.slots.size());
}

}  // namespace legato::codegen
