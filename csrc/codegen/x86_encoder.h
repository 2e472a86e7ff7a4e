// The bytes of x86-64 instructions, in the two forms that the translation uses.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <vector>

namespace legato::codegen::x86 {

enum Gpr : uint8_t { kRax, kRcx, kRdx, kRbx, kRsp, kRbp, kRsi, kRdi, kR8, kR9, kR10, kR11, kR12, kR13, kR14, kR15 };

// Flipping the lowest bit negates one.
enum Flag : uint8_t {
  kOverflow = 0x0,
  kBelow = 0x2,
  kAboveEqual = 0x3,
  kEqual = 0x4,
  kNotEqual = 0x5,
  kAbove = 0x7,
  kParity = 0xA,
  kLess = 0xC,
  kLessEqual = 0xE,
  kAlways = 0x10,
};
inline Flag negated(Flag flag) { return static_cast<Flag>(flag ^ 1U); }

// A register, or the memory at `base + index * scale + offset`.
struct Operand {
  bool is(int reg) const { return !is_memory && base == reg; }

  int base;
  bool is_memory = false;
  int32_t offset = 0;
  int index = -1;
  int scale = 1;
};

// An instruction with a VEX prefix.
struct Vex {
  enum Prefix : uint8_t { kNoPrefix, k66, kF3, kF2 };
  enum Map : uint8_t { k0F = 1, k0F38, k0F3A };

  Prefix prefix;
  Map map;
  uint8_t opcode;
  bool is_64 = false;
};

class Encoder {
 public:
  explicit Encoder(std::vector<uint8_t>& bytes) : bytes_(bytes) {}

  void bytes(std::initializer_list<int> values) {
    for (const int value : values) bytes_.push_back(static_cast<uint8_t>(value));
  }
  void immediate(int64_t value, int size) {
    for (int i = 0; i < size; ++i) bytes_.push_back(static_cast<uint8_t>(value >> (8 * i)));
  }

  // `reg` is a register, or the digit that extends the opcode. The REX prefix is always there, so that the low byte of
  // every register can be named.
  void plain(std::initializer_list<int> opcode, int reg, const Operand& operand, bool is_64 = true) {
    bytes({0x40 | (is_64 ? 8 : 0) | high_bits(reg, operand)});
    bytes(opcode);
    operands(reg, operand);
  }

  // `second` is the first source; zero where there is none.
  void vex(const Vex& op, bool is_wide, int reg, int second, const Operand& operand) {
    const int high = high_bits(reg, operand);
    const int last = (~second & 15) << 3 | (is_wide ? 4 : 0) | op.prefix;
    if ((high & 3) == 0 && op.map == Vex::k0F && !op.is_64) {
      bytes({0xC5, (~high & 4) << 5 | last, op.opcode});
    } else {
      bytes({0xC4, (~high & 7) << 5 | op.map, (op.is_64 ? 0x80 : 0) | last, op.opcode});
    }
    operands(reg, operand);
  }

 private:
  static int high_bits(int reg, const Operand& operand) {
    return (reg >> 3) << 2 | (operand.index >= 8 ? 2 : 0) | operand.base >> 3;
  }

  void operands(int reg, const Operand& operand) {
    const int base = operand.base & 7;
    if (!operand.is_memory) return bytes({0xC0 | (reg & 7) << 3 | base});
    const bool is_near = operand.offset == static_cast<int8_t>(operand.offset);
    const bool has_index_byte = operand.index >= 0 || base == kRsp;
    bytes({(is_near ? 0x40 : 0x80) | (reg & 7) << 3 | (has_index_byte ? kRsp : base)});
    if (has_index_byte)
      bytes({__builtin_ctz(operand.scale) << 6 | (operand.index >= 0 ? operand.index & 7 : kRsp) << 3 | base});
    immediate(operand.offset, is_near ? 1 : 4);
  }

  std::vector<uint8_t>& bytes_;
};

}  // namespace legato::codegen::x86
