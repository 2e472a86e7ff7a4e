#include "codegen/program.h"

#include <bit>
#include <sstream>

namespace legato::codegen {
namespace {

class Printer {
 public:
  explicit Printer(const Program& program) : program_(program) {}

  std::string print() {
    for (size_t i = 0; i < program_.blocks.size(); ++i) {
      const Block& block = program_.blocks[i];
      text_ << "b" << i << ":\n";
      for (const Instruction& at : block.instructions) print(at);
      if (block.taken != kNone) {
        text_ << "  if";
        print_condition(block.condition);
        text_ << " go to b" << block.taken << "\n";
      }
      if (block.next == kNone) text_ << "  exit " << block.exit << "\n";
      if (block.next != kNone && block.next != static_cast<int32_t>(i) + 1) text_ << "  go to b" << block.next << "\n";
    }
    return text_.str();
  }

 private:
  void print(Reg reg) {
    const Register& known = program_.registers[reg];
    if (reg == kNoReg) return;
    text_ << " ";
    if (!known.is_constant) {
      text_ << "r" << reg;
    } else if (known.type.lane == Lane::kF64) {
      text_ << std::bit_cast<double>(known.bits);
    } else if (known.type.lane == Lane::kF32) {
      text_ << std::bit_cast<float>(static_cast<uint32_t>(known.bits));
    } else {
      text_ << known.bits;
    }
  }

  void print_condition(const Condition& condition) {
    constexpr const char* kTests[] = {"==", "<", "<=", "below", "unordered"};
    text_ << (condition.is_negated ? " not" : "");
    print(condition.a);
    text_ << " " << kTests[static_cast<int>(condition.test)];
    print(condition.b);
  }

  void print(const Instruction& at) {
#define LEGATO_TEXT(id, name) name,
    constexpr const char* kOps[] = {LEGATO_CODEGEN_OPS(LEGATO_TEXT)};
#undef LEGATO_TEXT
    constexpr const char* kLanes[] = {"", ".i32", ".u32", ".i16", ".u16", ".i8", ".u8", ".f32", ".f64"};
    text_ << "  ";
    if (at.result != kNoReg) text_ << "r" << at.result << " = ";
    text_ << kOps[static_cast<int>(at.op)] << kLanes[static_cast<int>(at.type.lane)];
    if (at.type.is_wide) text_ << "x" << kVectorBytes / bytes_of(at.type.lane);
    if (at.op == Op::kSelect || at.op == Op::kExitIf) {
      print_condition(at);
    } else {
      print(at.a);
      print(at.b);
    }
    if (at.b != kNoReg && (at.op == Op::kLoad || at.op == Op::kStore)) text_ << "*" << at.target;
    if (at.number != 0 && at.op != Op::kCall && at.op != Op::kCallPure) text_ << " #" << at.number;
    print(at.c);
    print(at.d);
    if (at.has_exit()) text_ << " (exit " << at.target << ")";
    text_ << "\n";
  }

  const Program& program_;
  std::ostringstream text_;
};

}  // namespace

std::string print(const Program& program) { return Printer(program).print(); }

}  // namespace legato::codegen
