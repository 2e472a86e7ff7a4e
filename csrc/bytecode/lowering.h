// What the decoders share: reading bytecode, emitting instructions, and the constructs that every version has.
#pragma once

#include <initializer_list>
#include <utility>
#include <vector>

#include "bytecode/code.h"

namespace legato::bytecode {

class Lowering {
 public:
  explicit Lowering(Code& code);
  void run();

 private:
  // False for an opcode that it does not know.
  bool lower(int opcode, int argument);
  // Each knows the opcodes that got their meaning in that version, for as long as they keep it.
  bool lower_311(int opcode, int argument);
  bool lower_312(int opcode, int argument);
  bool lower_313(int opcode, int argument);
  bool lower_314(int opcode, int argument);
  bool lower_315(int opcode, int argument);
  bool lower_common(int opcode, int argument);

  // Operands of the bytecode. Offsets are in bytes; `next_` is past the instruction's caches.
  const uint8_t* bytes() const { return reinterpret_cast<const uint8_t*>(PyBytes_AS_STRING(bytes_.get())); }
  PyObject* constant_at(int index) const { return PyTuple_GET_ITEM(code_.object->co_consts, index); }
  PyObject* name_at(int index) const { return PyTuple_GET_ITEM(code_.object->co_names, index); }
  PyObject* variable_at(int index) const { return PyList_GET_ITEM(code_.names.get(), index); }
  int forward(int units) const { return next_ + 2 * units; }
  int backward(int units) const { return next_ - 2 * units; }

  // Single instructions.
  void emit(Op op, int number = 0, PyObject* object = nullptr);
  void push(PyObject* constant) { emit(Op::kConstant, 0, constant); }
  void push_number(int number);
  void push_function() { emit(Op::kLoadRaw, kFunctionSlot); }
  void pop(int count = 1);
  void copy(int depth) { emit(Op::kCopy, depth); }
  void swap(int depth) { emit(Op::kSwap, depth); }
  void pop_second();
  void invoke(const char* helper_name, int count);
  // As `invoke`, and drops the result.
  void perform(const char* helper_name, int count);
  void jump(int target, Op op = Op::kJump, PyObject* object = nullptr);
  // A jump within the current bytecode's instructions, to where `land` is called.
  size_t skip(Op op, PyObject* object = nullptr);
  void land(size_t jump);
  int here() const { return static_cast<int>(code_.instructions.size()); }

  // Constructs. Each takes its operands from the stack, as the opcode of the like name does.
  void load_local(int index) { emit(Op::kLoad, kFirstLocal + index, variable_at(index)); }
  void store_local(int index) { emit(Op::kStore, kFirstLocal + index); }
  void load_global(PyObject* name);
  void load_attribute(PyObject* name);
  // With a callable on top: adds the null for "no self" where CPython has it, so that CPython can take the stack over.
  void push_no_self();
  // These two look in the namespace on the stack first.
  void load_name(PyObject* name);
  void load_name_or_cell(int index);
  void load_cell(int index);
  void make_cell(int index);
  void copy_free_variables(int count);
  void truth();
  void jump_on_truth(bool truth, int target);
  void binary(int index);
  void compare(int index);
  // `!s`, `!r` or `!a`, counting from one.
  void convert(int conversion);
  // Pushes the next item of the iterator at `depth`, or `done()`, twice.
  void advance(int depth);
  // Adds the top `count` values to the container that lies `depth` below them.
  void add_to(const char* helper_name, int depth, int count);
  // `function` is how far below the dict the callable lies.
  void merge_keywords(int depth, int function);
  // With a callable, a null, and `count` values: the positional arguments and perhaps the keywords.
  void apply(int count);
  void make_function();
  void set_function_part(int flag);
  // The whole loop of a `yield from`, with [receiver, value] on the stack. It leaves [receiver, result].
  void yield_from();
  // `depth` is that of the `__exit__` method.
  void exit_with_exception(int depth);
  void import_name(PyObject* name);
  // For the intrinsics that make type parameters and aliases, which take `count` operands.
  void leave_to_cpython(int intrinsic, int count);
  void reraise();

  // Since 3.12 a handler spans each generator, to do what the machine does by itself.
  bool only_converts_stop_iteration(int target) const;
  void read_handlers();
  void resolve();

  struct Covered {
    int start;
    int end;
  };

  Code& code_;
  Ref bytes_;
  int offset_ = 0;
  int next_ = 0;
  int32_t handler_ = kNoHandler;
  PyObject* keywords_ = nullptr;  // of the next call
  std::vector<Covered> covered_;  // one for each of the code's own handlers
  std::vector<int32_t> starts_;   // the first instruction of each code unit
  std::vector<size_t> jumps_;     // those whose target is still an offset
};

}  // namespace legato::bytecode
