// What is known of a tensor without its framework. No Python is needed here.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

// One row gives a dtype's enumerator, its name in Python, its name in listings, its size in bytes, and its kind.
// clang-format off
#define LEGATO_DTYPES(DTYPE)                        \
  DTYPE(Other,    "",         "?",    0, kOther)    \
  DTYPE(Bool,     "bool",     "bool", 1, kBool)     \
  DTYPE(Int8,     "int8",     "i8",   1, kSigned)   \
  DTYPE(Int16,    "int16",    "i16",  2, kSigned)   \
  DTYPE(Int32,    "int32",    "i32",  4, kSigned)   \
  DTYPE(Int64,    "int64",    "i64",  8, kSigned)   \
  DTYPE(UInt8,    "uint8",    "u8",   1, kUnsigned) \
  DTYPE(UInt16,   "uint16",   "u16",  2, kUnsigned) \
  DTYPE(UInt32,   "uint32",   "u32",  4, kUnsigned) \
  DTYPE(UInt64,   "uint64",   "u64",  8, kUnsigned) \
  DTYPE(Float16,  "float16",  "f16",  2, kHalf)     \
  DTYPE(BFloat16, "bfloat16", "bf16", 2, kHalf)     \
  DTYPE(Float32,  "float32",  "f32",  4, kFloat)    \
  DTYPE(Float64,  "float64",  "f64",  8, kFloat)
// clang-format on

namespace legato::ir {

enum class DType : uint8_t {
#define LEGATO_ENUMERATOR(id, name, short_name, bytes, kind) k##id,
  LEGATO_DTYPES(LEGATO_ENUMERATOR)
#undef LEGATO_ENUMERATOR
};

// A half is a floating-point type that is only stored. What is computed from it is computed in float32.
enum class DTypeKind : uint8_t { kOther, kBool, kSigned, kUnsigned, kHalf, kFloat };

constexpr const char* kind_name(DTypeKind kind) {
  constexpr const char* kNames[] = {"", "bool", "signed", "unsigned", "half", "float"};
  return kNames[static_cast<int>(kind)];
}

struct DTypeInfo {
  DType dtype;
  const char* name;
  const char* short_name;
  int64_t bytes;
  DTypeKind kind;
};

inline constexpr DTypeInfo kDTypes[] = {
#define LEGATO_INFO(id, name, short_name, bytes, kind) {DType::k##id, name, short_name, bytes, DTypeKind::kind},
    LEGATO_DTYPES(LEGATO_INFO)
#undef LEGATO_INFO
};

constexpr const DTypeInfo& info(DType dtype) { return kDTypes[static_cast<int>(dtype)]; }
constexpr const char* dtype_name(DType dtype) { return info(dtype).short_name; }

struct TensorType {
  DType dtype = DType::kOther;
  bool on_cpu = false;  // dense, and in memory that native kernels can address
  std::vector<int64_t> sizes;
  bool is_stale = false;  // the sizes are an earlier recording's: the tensor had died before a catch-up could see it
};

}  // namespace legato::ir
