// What is known of a tensor without its framework. No Python is needed here.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace legato::ir {

enum class DType : uint8_t {
  kOther,
  kBool,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kUInt8,
  kUInt16,
  kUInt32,
  kUInt64,
  kFloat16,
  kBFloat16,
  kFloat32,
  kFloat64,
};

constexpr const char* dtype_name(DType dtype) {
  constexpr const char* kNames[] = {"?",   "bool", "i8",  "i16", "i32",  "i64", "u8",
                                    "u16", "u32",  "u64", "f16", "bf16", "f32", "f64"};
  return kNames[static_cast<int>(dtype)];
}

struct TensorType {
  DType dtype = DType::kOther;
  bool on_cpu = false;  // dense, and in memory that native kernels can address
  std::vector<int64_t> sizes;
  bool is_stale = false;  // the sizes are an earlier recording's: the tensor had died before a catch-up could see it
};

}  // namespace legato::ir
