// The table of dtypes.
#pragma once

#include <cstdint>

// A row gives a dtype's enumerator, its name in Python, its name in listings, its size in bytes, its kind, and DLPack's
// code for it.
// clang-format off
#define LEGATO_DTYPES(DTYPE)                                         \
  DTYPE(Other,    "",         "?",    0, kOther,    kDLOpaqueHandle) \
  DTYPE(Bool,     "bool",     "bool", 1, kBool,     kDLBool)         \
  DTYPE(Int8,     "int8",     "i8",   1, kSigned,   kDLInt)          \
  DTYPE(Int16,    "int16",    "i16",  2, kSigned,   kDLInt)          \
  DTYPE(Int32,    "int32",    "i32",  4, kSigned,   kDLInt)          \
  DTYPE(Int64,    "int64",    "i64",  8, kSigned,   kDLInt)          \
  DTYPE(UInt8,    "uint8",    "u8",   1, kUnsigned, kDLUInt)         \
  DTYPE(UInt16,   "uint16",   "u16",  2, kUnsigned, kDLUInt)         \
  DTYPE(UInt32,   "uint32",   "u32",  4, kUnsigned, kDLUInt)         \
  DTYPE(UInt64,   "uint64",   "u64",  8, kUnsigned, kDLUInt)         \
  DTYPE(Float16,  "float16",  "f16",  2, kHalf,     kDLFloat)        \
  DTYPE(BFloat16, "bfloat16", "bf16", 2, kHalf,     kDLBfloat)       \
  DTYPE(Float32,  "float32",  "f32",  4, kFloat,    kDLFloat)        \
  DTYPE(Float64,  "float64",  "f64",  8, kFloat,    kDLFloat)        \
  DTYPE(Complex64, "complex64", "c64", 8, kComplex, kDLComplex)
// clang-format on

namespace legato::tensor {

enum class DType : uint8_t {
#define LEGATO_ENUMERATOR(id, ...) k##id,
  LEGATO_DTYPES(LEGATO_ENUMERATOR)
#undef LEGATO_ENUMERATOR
};

// A half is a floating-point type that is only stored. What is computed from it is computed in float32.
// No value is complex: a complex tensor is a view of float32 pairs, which only the builder knows.
enum class DTypeKind : uint8_t { kOther, kBool, kSigned, kUnsigned, kHalf, kFloat, kComplex };

constexpr const char* kind_name(DTypeKind kind) {
  constexpr const char* kNames[] = {"", "bool", "signed", "unsigned", "half", "float", "complex"};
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
#define LEGATO_INFO(id, name, short_name, bytes, kind, code) {DType::k##id, name, short_name, bytes, DTypeKind::kind},
    LEGATO_DTYPES(LEGATO_INFO)
#undef LEGATO_INFO
};

constexpr const DTypeInfo& info(DType dtype) { return kDTypes[static_cast<int>(dtype)]; }
constexpr const char* dtype_name(DType dtype) { return info(dtype).short_name; }
constexpr int64_t size_of(DType dtype) { return info(dtype).bytes; }
constexpr bool is_float(DType dtype) { return info(dtype).kind == DTypeKind::kFloat; }
constexpr bool is_half(DType dtype) { return info(dtype).kind == DTypeKind::kHalf; }
constexpr bool is_complex(DType dtype) { return info(dtype).kind == DTypeKind::kComplex; }
constexpr bool is_unsigned(DType dtype) { return info(dtype).kind == DTypeKind::kUnsigned; }
constexpr bool is_integer(DType dtype) { return is_unsigned(dtype) || info(dtype).kind == DTypeKind::kSigned; }

class DTypeSet {
 public:
  void add(DType dtype) { bits_ |= 1U << static_cast<unsigned>(dtype); }
  bool has(DType dtype) const { return (bits_ >> static_cast<unsigned>(dtype) & 1U) != 0; }

 private:
  unsigned bits_ = 0;
};

}  // namespace legato::tensor
